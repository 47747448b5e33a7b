package remote

import (
	"bufio"
	"bytes"
	"errors"
	"fmt"
	"io"
	"net/http"
	"strconv"
	"strings"

	"github.com/zarrfs/zarrfs/internal/store"
)

const (
	// maxDiscard unwanted bytes are worth reading to keep a connection.
	maxDiscard = 64 << 10
	// sniffLength is all that http.DetectContentType looks at.
	sniffLength = 512
)

var errWebPage = errors.New("the server sent a web page instead of data")

// discard closes a reply, keeping its connection if that is cheap.
func discard(reply *http.Response) {
	if reply.ContentLength >= 0 && reply.ContentLength <= maxDiscard {
		_, _ = io.CopyN(io.Discard, reply.Body, maxDiscard)
	}
	_ = reply.Body.Close()
}

// read takes what r asks for from a successful reply, whether that holds the
// range or the whole object.
func read(reply *http.Response, r store.Request) ([]byte, store.Info, error) {
	if isPartial(reply) {
		return readPartial(reply, r)
	}
	if reply.StatusCode != http.StatusOK {
		return nil, store.Info{}, &StatusError{Status: reply.StatusCode}
	}
	body, size, err := content(reply)
	if err != nil {
		return nil, store.Info{}, err
	}
	if size < 0 {
		return readUnsized(reply.Header, body, r)
	}
	info := describe(reply.Header, size)
	offset, length, err := r.Span(info)
	if err != nil {
		return nil, info, err
	}
	if _, err := io.CopyN(io.Discard, body, offset); err != nil {
		return nil, info, cutShort(err)
	}
	data := r.Destination(length)
	_, err = io.ReadFull(body, data)
	return data, info, cutShort(err)
}

func isPartial(reply *http.Response) bool {
	return reply.StatusCode == http.StatusPartialContent || reply.Header.Get("Content-Range") != ""
}

func readPartial(reply *http.Response, r store.Request) ([]byte, store.Info, error) {
	header := reply.Header.Get("Content-Range")
	// The middle of a gzip stream or of a web page cannot be recognised.
	if encoding(reply) != "" || labelledHTML(reply) || strings.HasSuffix(header, "/*") || reply.ContentLength == 0 {
		return nil, store.Info{}, errUnranged
	}
	first, last, size, ok := parseContentRange(header)
	if !ok {
		return nil, store.Info{}, fmt.Errorf("the server sent a bad Content-Range, %.64q", header)
	}
	info := describe(reply.Header, size)
	offset, length, err := r.Span(info)
	if err != nil {
		return nil, info, err
	}
	if first != offset || last != offset+length-1 {
		return nil, info, fmt.Errorf("the server sent bytes %d-%d instead of %d-%d", first, last, offset, offset+length-1)
	}
	data := r.Destination(length)
	if _, err := io.ReadFull(reply.Body, data); err != nil {
		return nil, info, cutShort(err)
	}
	if extra, _ := io.CopyN(io.Discard, reply.Body, 1); extra > 0 {
		return nil, info, fmt.Errorf("the server sent more than its Content-Range, %q", header)
	}
	return data, info, nil
}

// parseContentRange reads "bytes FIRST-LAST/SIZE".
func parseContentRange(header string) (first, last, size int64, ok bool) {
	rest, ok := strings.CutPrefix(header, "bytes ")
	firstText, rest, _ := strings.Cut(rest, "-")
	lastText, sizeText, _ := strings.Cut(rest, "/")
	number := func(text string) int64 {
		n, err := strconv.ParseUint(text, 10, 63)
		ok = ok && err == nil
		return int64(n)
	}
	first, last, size = number(firstText), number(lastText), number(sizeText)
	return first, last, size, ok && first <= last && last < size
}

// content returns a whole object and its size, or -1. It undoes the compression
// that some servers apply unasked.
func content(reply *http.Response) (body io.Reader, size int64, err error) {
	body, size = reply.Body, reply.ContentLength
	switch name := encoding(reply); name {
	case "":
	case "gzip", "x-gzip":
		if body, size, err = gunzip(body, size); err != nil {
			return nil, 0, fmt.Errorf("undoing Content-Encoding: %w", err)
		}
	default:
		return nil, 0, fmt.Errorf("the server used the unsupported Content-Encoding %.64q", name)
	}
	if !labelledHTML(reply) {
		return body, size, nil
	}
	// The label alone proves nothing: some servers give it to every unknown file.
	buffered := bufio.NewReaderSize(body, sniffLength)
	start, err := buffered.Peek(sniffLength)
	if err != nil && !errors.Is(err, io.EOF) {
		return nil, 0, err
	}
	if bytes.HasPrefix(bytes.TrimLeft(start, "\ufeff \t\r\n"), []byte("<")) &&
		strings.HasPrefix(http.DetectContentType(start), "text/") {
		return nil, 0, errWebPage
	}
	return buffered, size, nil
}

func labelledHTML(reply *http.Response) bool {
	return strings.Contains(strings.ToLower(reply.Header.Get("Content-Type")), "html")
}

// readUnsized reads to the end to learn the size, keeping only what r selects.
func readUnsized(header http.Header, body io.Reader, r store.Request) ([]byte, store.Info, error) {
	kept, limit := window{request: r, data: r.Buffer[:0]}, int64(store.MaxResult)
	if r.Length == 0 {
		limit = r.MaxLength()
	}
	if _, err := io.Copy(&kept, io.LimitReader(body, limit+1)); err != nil {
		return nil, store.Info{}, err
	}
	if kept.seen > limit {
		return nil, store.Info{}, fmt.Errorf("%w: over %d bytes", store.ErrTooLarge, limit)
	}
	info := describe(header, kept.seen)
	_, length, err := r.Span(info)
	if err != nil {
		return nil, info, err
	}
	return append(r.Buffer[:0], kept.data[int64(len(kept.data))-length:]...), info, nil
}

// window is a writer whose data ends with the bytes that a request selects.
type window struct {
	request store.Request
	data    []byte
	seen    int64
}

func (w *window) Write(p []byte) (int, error) {
	switch r, n := w.request, int64(len(p)); {
	case r.Length == 0:
		w.data = append(w.data, p...)
	case r.FromEnd:
		if excess := int64(len(w.data)) - r.Length; excess > r.Length {
			w.data = append(w.data[:0], w.data[excess:]...)
		}
		w.data = append(w.data, p...)
	default:
		clamp := func(position int64) int64 { return min(max(position-w.seen, 0), n) }
		w.data = append(w.data, p[clamp(r.Offset):clamp(r.Offset+r.Length)]...)
	}
	w.seen += int64(len(p))
	return len(p), nil
}

func cutShort(err error) error {
	if errors.Is(err, io.EOF) || errors.Is(err, io.ErrUnexpectedEOF) {
		return Transient(errors.New("the reply was cut short"))
	}
	return err
}
