package remote

import (
	"bufio"
	"errors"
	"io"
	"net/http"
	"slices"
	"strings"

	"github.com/klauspost/compress/gzip"
)

const gzipMagic = "\x1f\x8b"

// mereLabels say nothing about a reply's bytes. Object stores repeat whatever
// Content-Encoding an upload had: its framing, or a character set put there by
// mistake.
var mereLabels = []string{"", "identity", "none", "aws-chunked", "binary", "8bit", "utf-8", "utf8"}

// encoding returns what a reply's Content-Encoding says was done to its bytes.
func encoding(reply *http.Response) string {
	var names []string
	for name := range strings.SplitSeq(strings.Join(reply.Header.Values("Content-Encoding"), ","), ",") {
		if name = strings.ToLower(strings.TrimSpace(name)); !slices.Contains(mereLabels, name) {
			names = append(names, name)
		}
	}
	return strings.Join(names, ",")
}

// gunzip undoes gzip, after which the size is unknown. A body that does not start
// as gzip does is falsely labelled, and stays as it is.
func gunzip(body io.Reader, size int64) (io.Reader, int64, error) {
	buffered := bufio.NewReader(body)
	start, err := buffered.Peek(len(gzipMagic))
	if err != nil && !errors.Is(err, io.EOF) {
		return nil, 0, err
	}
	if string(start) != gzipMagic {
		return buffered, size, nil
	}
	body, err = gzip.NewReader(buffered)
	return body, -1, err
}
