package zipstore

import (
	"archive/zip"
	"bytes"
	"context"
	"encoding/binary"
	"errors"
	"hash"
	"hash/crc32"
	"io"
)

const (
	// An entry starts with a header, which ends in the lengths of the name and the extra
	// fields that follow it. Those fields may be longer than the directory's.
	headerSize, headerLengthsAt = 30, 26
	extraGuess                  = 64
)

// locate returns where an entry's data starts, and up to ahead bytes of it that came in
// the same request.
func (a *rangedArchive) locate(ctx context.Context, o object, ahead int64) (start int64, data []byte, err error) {
	if known, ok := a.starts.Load(o.File); ok {
		return known.(int64), nil, nil
	}
	_, err = o.DataOffset()
	at, ok := errors.AsType[offsetError](err)
	if !ok || at < 0 || int64(at) > a.info.Size-headerSize {
		return 0, nil, zip.ErrFormat
	}
	guess := int64(headerSize + len(o.Name) + len(o.Extra) + extraGuess)
	header, err := a.fetch(ctx, int64(at), min(guess+ahead, a.info.Size-int64(at)), nil)
	if err != nil {
		return 0, nil, err
	}
	if !bytes.HasPrefix(header, []byte("PK\x03\x04")) {
		return 0, nil, zip.ErrFormat
	}
	lengths := header[headerLengthsAt:]
	length := headerSize + int(binary.LittleEndian.Uint16(lengths)) + int(binary.LittleEndian.Uint16(lengths[2:]))
	start, data = int64(at)+int64(length), header[min(length, len(header)):]
	if ahead == 0 { // Parts of it are read, and more will be.
		a.starts.Store(o.File, start)
	}
	return start, data[:min(int64(len(data)), ahead)], nil
}

// open returns an entry's content. One of up to windowSize takes a single request.
func (a *rangedArchive) open(ctx context.Context, o object) (io.ReadCloser, error) {
	size := int64(o.CompressedSize64)
	start, first, err := a.locate(ctx, o, min(max(size, 1), windowSize))
	if err != nil {
		return nil, err
	}
	first = first[:min(int64(len(first)), size)]
	raw := &window{held: first, next: start + int64(len(first)), end: start + size, fetch: func(offset, length int64) ([]byte, error) {
		return a.fetch(ctx, offset, length, nil)
	}}
	return &checked{ReadCloser: methods[o.Method].open(raw), left: o.info().Size, crc: crc32.NewIEEE(), want: o.CRC32}, nil
}

// checked fails, instead of ending, unless an entry has the length and CRC that the
// directory gives.
type checked struct {
	io.ReadCloser
	left int64
	crc  hash.Hash32
	want uint32
}

func (c *checked) Read(p []byte) (int, error) {
	n, err := c.ReadCloser.Read(p)
	c.crc.Write(p[:n])
	c.left -= int64(n)
	switch ended := errors.Is(err, io.EOF); {
	case c.left < 0:
		return 0, zip.ErrFormat
	case ended && c.left > 0:
		return n, io.ErrUnexpectedEOF
	case ended && c.crc.Sum32() != c.want:
		return 0, zip.ErrChecksum
	}
	return n, err
}
