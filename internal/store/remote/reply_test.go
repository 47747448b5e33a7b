package remote

import (
	"bytes"
	"errors"
	"io"
	"net/http"
	"testing"
	"testing/iotest"
	"testing/synctest"
	"time"

	"github.com/zarrfs/zarrfs/internal/store"
)

// FuzzRead checks that no headers make a reply give the wrong number of bytes,
// and that a whole object gives the right ones.
func FuzzRead(f *testing.F) {
	f.Add("", "", int64(10), []byte("0123456789"), int64(2), int64(3), false)
	f.Add("", "", int64(-1), []byte("0123456789"), int64(0), int64(3), true)
	f.Add("bytes 2-4/10", "", int64(3), []byte("234"), int64(2), int64(3), false)
	f.Add("bytes 0-9223372036854775806/9223372036854775807", "", int64(-1), []byte("x"), int64(0), int64(0), false)
	f.Add("", "gzip", int64(2), []byte("\x1f\x8b"), int64(0), int64(0), false)
	f.Fuzz(func(t *testing.T, contentRange, encoding string, declared int64, body []byte, offset, length int64, fromEnd bool) {
		r := store.Request{Offset: offset, Length: length, FromEnd: fromEnd, Limit: 1 << 16}
		if r.Check() != nil {
			return
		}
		data, info, err := read(&http.Response{
			StatusCode: http.StatusOK, ContentLength: declared, Body: io.NopCloser(iotest.OneByteReader(bytes.NewReader(body))),
			Header: http.Header{"Content-Range": {contentRange}, "Content-Encoding": {encoding}},
		}, r)
		if err != nil {
			return
		}
		start, n, err := r.Span(info)
		if err != nil || int64(len(data)) != n || contentRange+encoding == "" && !bytes.Equal(data, body[start:start+n]) {
			t.Errorf("got %q of %+v: %v", data, info, err)
		}
	})
}

// TestPauses runs on a fake clock.
func TestPauses(t *testing.T) {
	for retryAfter, bounds := range map[string][2]time.Duration{
		"":      {5 * time.Second, 11 * time.Second},
		"5":     {40 * time.Second, 40 * time.Second},
		"50000": {time.Minute, time.Minute},
	} {
		synctest.Test(t, func(t *testing.T) {
			start := time.Now()
			err := DefaultPolicy().Do(t.Context(), func() error {
				return Refusal(&http.Response{StatusCode: http.StatusTooManyRequests, Header: http.Header{"Retry-After": {retryAfter}}}, "")
			})
			if took := time.Since(start); Status(err) != http.StatusTooManyRequests || took < bounds[0] || took > bounds[1] {
				t.Errorf("Retry-After %q: %v after %v", retryAfter, err, took)
			}
			if _, again := errors.AsType[*transientError](err); again {
				t.Error("an outer loop would retry a final error")
			}
		})
	}
}
