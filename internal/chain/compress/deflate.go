package compress

import (
	"bytes"
	"encoding/binary"
	"io"

	"github.com/klauspost/compress/flate"
	"github.com/klauspost/compress/gzip"
	"github.com/klauspost/compress/zlib"

	"github.com/zarrfs/zarrfs/internal/chain/buffers"
)

const (
	maxDeflateLevel     = 9
	defaultDeflateLevel = 6
	maxDeflateRatio     = 1032
)

type inflater struct {
	input bytes.Reader
	gzip  gzip.Reader
	zlib  io.Reader
}

type deflater struct {
	output appender
	writer interface {
		io.WriteCloser
		Reset(w io.Writer)
	}
}

var (
	inflaters                    buffers.Pool[inflater]
	gzipDeflaters, zlibDeflaters [maxDeflateLevel + 1]buffers.Pool[deflater]
)

func newInflater(src []byte) *inflater {
	f := inflaters.Get()
	f.input.Reset(src)
	return f
}

func (f *inflater) release() {
	f.input.Reset(nil)
	inflaters.Put(f)
}

// DecodeGzip decodes gzip members, each of which may be padded with zeros.
func DecodeGzip(dst, src []byte) (int, error) {
	f := newInflater(src)
	defer f.release()
	for n := 0; ; f.input.Reset(src) {
		if err := f.gzip.Reset(&f.input); err != nil {
			return 0, truncated(err)
		}
		f.gzip.Multistream(false)
		m, err := readAll(dst[n:], &f.gzip)
		n += m
		src = bytes.TrimLeft(src[len(src)-f.input.Len():], "\x00")
		if err != nil || len(src) == 0 {
			return n, err
		}
	}
}

// DecodeZlib decodes one zlib stream.
func DecodeZlib(dst, src []byte) (int, error) {
	f := newInflater(src)
	defer f.release()
	var err error
	if used, ok := f.zlib.(zlib.Resetter); ok {
		err = used.Reset(&f.input, nil)
	} else {
		f.zlib, err = zlib.NewReader(&f.input)
	}
	if err != nil {
		f.zlib = nil
		return 0, truncated(err)
	}
	return readAll(dst, f.zlib)
}

// DecodeDeflate decodes one stream that has neither header nor checksum.
func DecodeDeflate(dst, src []byte) (int, error) {
	return readAll(dst, flate.NewReader(bytes.NewReader(src)))
}

// EncodeGzip appends one gzip member. A negative level is the default.
func EncodeGzip(dst, src []byte, level int) ([]byte, error) {
	return deflate(dst, src, level, true)
}

// EncodeZlib appends one zlib stream. A negative level is the default.
func EncodeZlib(dst, src []byte, level int) ([]byte, error) {
	return deflate(dst, src, level, false)
}

func deflate(dst, src []byte, level int, isGzip bool) ([]byte, error) {
	if level = min(level, maxDeflateLevel); level < 0 {
		level = defaultDeflateLevel
	}
	pool := &zlibDeflaters[level]
	if isGzip {
		pool = &gzipDeflaters[level]
	}
	d := pool.Get()
	var err error
	switch {
	case d.writer != nil:
		d.writer.Reset(&d.output)
	case isGzip:
		d.writer, err = gzip.NewWriterLevel(&d.output, level)
	default:
		d.writer, err = zlib.NewWriterLevel(&d.output, level)
	}
	if err != nil {
		return nil, err
	}
	defer pool.Put(d)
	d.output.bytes = dst
	return d.output.finish(d.writer, src)
}

// Payload is the part of a stream that a decoder which trusts its input takes.
type Payload struct {
	Start, End int
	Blocks     int // of a zstd frame
	HasSum     bool
	Sum        uint32 // of the decoded bytes, by the stream's own algorithm
}

// InspectGzip finds the raw deflate stream in what seems to be a single gzip
// member of size decoded bytes. Only decoding can rule out further members.
func InspectGzip(src []byte, size int) (Payload, bool) {
	f := newInflater(src)
	defer f.release()
	end := len(src) - 8
	if f.gzip.Reset(&f.input) != nil || end < 0 || int(binary.LittleEndian.Uint32(src[end+4:])) != size {
		return Payload{}, false
	}
	return inspectDeflate(src, len(src)-f.input.Len(), end, size, binary.LittleEndian.Uint32(src[end:]))
}

// InspectZlib finds the raw deflate stream in a zlib stream of size decoded bytes.
func InspectZlib(src []byte, size int) (Payload, bool) {
	const methodDeflate, maxWindow, presetDictionary = 8, 7, 0x20
	end := len(src) - 4
	if end < 0 || src[0]&15 != methodDeflate || src[0]>>4 > maxWindow ||
		src[1]&presetDictionary != 0 || binary.BigEndian.Uint16(src)%31 != 0 {
		return Payload{}, false
	}
	return inspectDeflate(src, 2, end, size, binary.BigEndian.Uint32(src[end:]))
}

func inspectDeflate(src []byte, start, end, size int, sum uint32) (Payload, bool) {
	const reservedBlock = 3
	ok := start < end && size <= (end-start)*maxDeflateRatio && src[start]>>1&3 != reservedBlock
	return Payload{Start: start, End: end, HasSum: true, Sum: sum}, ok
}
