package remote

import (
	"bytes"
	"io"
	"net/http"
	"testing"
	"testing/iotest"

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
