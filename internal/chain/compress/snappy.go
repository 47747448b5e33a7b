package compress

import (
	"github.com/klauspost/compress/snappy"

	"github.com/zarrfs/zarrfs/internal/chain/buffers"
)

// DecodeSnappy decodes a raw Snappy block.
func DecodeSnappy(dst, src []byte) (int, error) {
	n, err := snappy.DecodedLen(src)
	if err != nil {
		return 0, err
	}
	if n > len(dst) {
		return 0, ErrTooLong
	}
	_, err = snappy.DecodeStrict(dst[:n:n], src)
	return n, err
}

// EncodeSnappy appends a raw Snappy block.
func EncodeSnappy(dst, src []byte) []byte {
	whole, room := buffers.Extend(dst, snappy.MaxEncodedLen(len(src)))
	return whole[:len(dst)+len(snappy.Encode(room, src))]
}
