package compress

import (
	"bytes"
	"encoding/binary"
	"math"
	"math/bits"

	"github.com/ulikunitz/xz/lzma"
)

// maxEncodingDictionary bounds an encoder's memory, which is several times this.
const maxEncodingDictionary = 1 << 20

// LZMA is a chain of LZMA filters. Decoding takes no dictionary size from it or
// from a header: a dictionary as large as the output serves any stream.
type LZMA struct {
	Deltas     []int // the distances of the delta filters, in encoding order
	Version1   bool  // rather than LZMA2
	LC, LP, PB int
	Dictionary int // the most that readers expect an encoder to use
}

// decodingDictionary is no larger than what the stored bytes could decode to.
func decodingDictionary(dst []byte, stored int) int {
	// The longest match, of 273 bytes, takes 14 decisions of at least 0.022 bits.
	const maxRatio = 1 << 13
	return min(max(min(len(dst), stored*maxRatio), lzma.MinDictCap), math.MaxInt32)
}

func (c LZMA) encodingDictionary(src []byte) int {
	return max(min(c.Dictionary, len(src), maxEncodingDictionary), lzma.MinDictCap)
}

func (c LZMA) properties() *lzma.Properties {
	return &lzma.Properties{LC: c.LC, LP: c.LP, PB: c.PB}
}

// DecodeAlone decodes the legacy .lzma format.
func DecodeAlone(dst, src []byte) (int, error) {
	if len(src) < lzma.HeaderLen {
		return 0, errTruncated
	}
	return decodeVersion1(dst, src[lzma.HeaderLen:], src[0], binary.LittleEndian.Uint64(src[5:]))
}

func decodeVersion1(dst, src []byte, properties byte, size uint64) (int, error) {
	header := binary.LittleEndian.AppendUint32([]byte{properties}, uint32(decodingDictionary(dst, len(src))))
	header = binary.LittleEndian.AppendUint64(header, size)
	r, err := lzma.NewReader(bytes.NewReader(append(header, src...)))
	if err != nil {
		return 0, truncated(err)
	}
	return readAll(dst, r)
}

// EncodeAlone appends the legacy .lzma format, which has no delta filters.
func (c LZMA) EncodeAlone(dst, src []byte) ([]byte, error) {
	output := appender{dst}
	// Readers expect a dictionary size that is a power of two.
	dictionary := 1 << (bits.Len(uint(c.encodingDictionary(src))) - 1)
	w, err := lzma.WriterConfig{Properties: c.properties(), DictCap: dictionary, EOSMarker: true}.NewWriter(&output)
	if err != nil {
		return nil, err
	}
	return output.finish(w, src)
}

// DecodeRaw decodes a stream that has no header.
func (c LZMA) DecodeRaw(dst, src []byte) (int, error) {
	if !c.Version1 {
		return c.decodeVersion2(dst, bytes.NewReader(src))
	}
	n, err := decodeVersion1(dst, src, c.properties().Code(), math.MaxUint64)
	c.undoDeltas(dst[:n])
	return n, err
}

// decodeVersion2 leaves input just past the end of the stream.
func (c LZMA) decodeVersion2(dst []byte, input *bytes.Reader) (int, error) {
	r, err := lzma.Reader2Config{DictCap: decodingDictionary(dst, input.Len())}.NewReader2(input)
	if err != nil {
		return 0, truncated(err)
	}
	n, err := readAll(dst, r)
	if err == nil && !r.EOS() {
		return 0, errTruncated
	}
	c.undoDeltas(dst[:n])
	return n, err
}

func (c LZMA) undoDeltas(data []byte) {
	for _, distance := range c.Deltas { // they commute
		for i := distance; i < len(data); i++ {
			data[i] += data[i-distance]
		}
	}
}

// EncodeRaw appends a stream that has no header.
func (c LZMA) EncodeRaw(dst, src []byte) ([]byte, error) {
	for _, distance := range c.Deltas {
		src = bytes.Clone(src)
		for i := len(src) - 1; i >= distance; i-- {
			src[i] -= src[i-distance]
		}
	}
	if c.Version1 {
		alone, err := c.EncodeAlone(nil, src)
		if err != nil {
			return nil, err
		}
		return append(dst, alone[lzma.HeaderLen:]...), nil
	}
	output := appender{dst}
	w, err := lzma.Writer2Config{Properties: c.properties(), DictCap: c.encodingDictionary(src)}.NewWriter2(&output)
	if err != nil {
		return nil, err
	}
	return output.finish(w, src)
}
