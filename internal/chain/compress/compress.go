// Package compress holds the general-purpose compressors behind one convention.
//
// A Decode function writes into dst, never past its length, and returns how many
// bytes it wrote. If there are more it stops there with ErrTooLong, so what
// stored bytes claim sizes nothing. An Encode function appends to dst. All are
// safe for concurrent use: coders come from pools.
package compress

import (
	"errors"
	"io"
)

var (
	// ErrTooLong means that the decoded bytes do not fit in the space given.
	ErrTooLong = errors.New("decodes to more bytes than expected")

	errTruncated = errors.New("is cut short")
	errChecksum  = errors.New("checksum does not match")
)

// readAll reads r to its end, which is where checksums are verified.
func readAll(dst []byte, r io.Reader) (int, error) {
	var probe [1]byte
	for n := 0; ; {
		into := dst[n:]
		if len(into) == 0 {
			into = probe[:]
		}
		m, err := r.Read(into)
		switch n += m; {
		case n > len(dst):
			return 0, ErrTooLong
		case errors.Is(err, io.EOF):
			return n, nil
		case err != nil:
			return 0, truncated(err)
		}
	}
}

// truncated puts a reader's words for an early end into ours.
func truncated(err error) error {
	if errors.Is(err, io.EOF) || errors.Is(err, io.ErrUnexpectedEOF) {
		return errTruncated
	}
	return err
}

// copyMatch fills data from at on with what lies distance back. A match that
// overlaps itself doubles with each copy.
func copyMatch(data []byte, at, distance int) {
	for from := at - distance; at < len(data); {
		at += copy(data[at:], data[from:at])
	}
}

// appender is a Writer that appends to a slice.
type appender struct{ bytes []byte }

func (a *appender) Write(p []byte) (int, error) {
	a.bytes = append(a.bytes, p...)
	return len(p), nil
}

// finish sends src through w, which writes to a, and hands over a's bytes.
func (a *appender) finish(w io.WriteCloser, src []byte) ([]byte, error) {
	_, err := w.Write(src)
	err = errors.Join(err, w.Close())
	out := a.bytes
	a.bytes = nil
	return out, err
}
