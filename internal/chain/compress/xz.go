package compress

import (
	"bytes"
	"crypto/sha256"
	"encoding/binary"
	"errors"
	"fmt"
	"hash/crc32"
	"hash/crc64"
	"math/bits"
	"slices"

	"github.com/ulikunitz/xz"
)

// The container is read here because the library's reader lacks the delta filter.
const (
	xzMagic      = "\xfd7zXZ\x00"
	xzEndMagic   = "YZ"
	xzHeaderSize = 12 // also of the footer
	xzCheckAt    = 7

	// FilterDelta and FilterLZMA2 are the numbers that xz gives these filters.
	FilterDelta = 0x03
	FilterLZMA2 = 0x21
)

var errXZ = errors.New("invalid xz container")

// XZChecksummed reports whether an .xz stream declares a checksum of its data.
func XZChecksummed(src []byte) bool { return len(src) > xzCheckAt && src[xzCheckAt] != xz.None }

// EncodeXZ appends an .xz stream with a check of the given number, or CRC-64 if
// that is negative. The stream describes itself, so it needs no delta filters.
func (c LZMA) EncodeXZ(dst, src []byte, check int) ([]byte, error) {
	config := xz.WriterConfig{
		Properties: c.properties(), DictCap: c.encodingDictionary(src),
		CheckSum: byte(max(check, 0)), NoCheckSum: check == 0,
	}
	output := appender{dst}
	w, err := config.NewWriter(&output)
	if err != nil {
		return nil, err
	}
	return output.finish(w, src)
}

// DecodeXZ decodes one or more .xz streams.
func DecodeXZ(dst, src []byte) (int, error) {
	for n := 0; ; {
		if len(src) < 2*xzHeaderSize {
			return 0, errTruncated
		}
		if !bytes.HasPrefix(src, []byte(xzMagic)) || !endsInCRC(src[len(xzMagic):xzHeaderSize]) {
			return 0, errXZ
		}
		s := xzStream{rest: src[xzHeaderSize:], check: src[xzCheckAt]}
		for len(s.rest) > 0 && s.rest[0] != 0 {
			m, err := s.decodeBlock(dst[n:])
			if err != nil {
				return 0, err
			}
			n += m
		}
		if err := s.finish(); err != nil {
			return 0, err
		}
		if src = bytes.TrimLeft(s.rest, "\x00"); len(src) == 0 {
			return n, nil
		}
	}
}

type xzStream struct {
	rest    []byte
	check   byte
	blocks  uint64
	records []byte // that the index must hold
}

func (s *xzStream) decodeBlock(dst []byte) (int, error) {
	headerSize := 4 * (int(s.rest[0]) + 1)
	if headerSize > len(s.rest) {
		return 0, errTruncated
	}
	filters, err := readBlockHeader(s.rest[:headerSize])
	if err != nil {
		return 0, err
	}
	input := bytes.NewReader(s.rest[headerSize:])
	n, err := filters.decodeVersion2(dst, input)
	if err != nil {
		return 0, err
	}
	used, sum := len(s.rest)-input.Len(), xzSum(s.check, dst[:n])
	var ok bool
	if s.rest, ok = bytes.CutPrefix(s.rest[used:], append(make([]byte, -used&3), sum...)); !ok {
		return 0, errChecksum
	}
	s.blocks++
	s.records = binary.AppendUvarint(binary.AppendUvarint(s.records, uint64(used+len(sum))), uint64(n))
	return n, nil
}

// finish requires the one index and footer that fit the blocks that were read.
func (s *xzStream) finish() error {
	index := append(binary.AppendUvarint([]byte{0}, s.blocks), s.records...)
	index = append(index, make([]byte, -len(index)&3)...)
	footer := append(binary.LittleEndian.AppendUint32(nil, uint32(len(index)/4)), 0, s.check)
	want := slices.Concat(index, xzSum(xz.CRC32, index), xzSum(xz.CRC32, footer), footer, []byte(xzEndMagic))
	var ok bool
	if s.rest, ok = bytes.CutPrefix(s.rest, want); !ok {
		return errXZ
	}
	return nil
}

func readBlockHeader(header []byte) (c LZMA, err error) {
	const reserved, sizeFields = 0x3c, 0xc0
	flags, fields := header[1], header[2:]
	if !endsInCRC(header) || flags&reserved != 0 {
		return c, errXZ
	}
	for range bits.OnesCount8(flags & sizeFields) { // the index repeats them
		_, n := binary.Uvarint(fields)
		if n <= 0 {
			return c, errXZ
		}
		fields = fields[n:]
	}
	// Both filters are their number, a length of 1, and that one byte.
	for left := flags & 3; len(fields) >= 3; left, fields = left-1, fields[3:] {
		switch id := fields[0]; {
		case id == FilterLZMA2 && left == 0:
			return c, nil
		case id == FilterDelta && left > 0:
			c.Deltas = append(c.Deltas, int(fields[2])+1)
		default:
			return c, fmt.Errorf("unsupported xz filter %d", id)
		}
	}
	return c, errXZ
}

func endsInCRC(b []byte) bool { return bytes.HasSuffix(b, xzSum(xz.CRC32, b[:len(b)-4])) }

func xzSum(check byte, data []byte) []byte {
	switch check {
	case xz.CRC32:
		return binary.LittleEndian.AppendUint32(nil, crc32.ChecksumIEEE(data))
	case xz.CRC64:
		return binary.LittleEndian.AppendUint64(nil, crc64.Checksum(data, crc64.MakeTable(crc64.ECMA)))
	case xz.SHA256:
		sum := sha256.Sum256(data)
		return sum[:]
	default:
		return nil
	}
}
