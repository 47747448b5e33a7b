package chain

import (
	"errors"
	"fmt"

	"github.com/zarrfs/zarrfs/internal/chain/buffers"
	"github.com/zarrfs/zarrfs/internal/chain/compress"
)

// packStage is numcodecs' packbits: the number of padding bits, then booleans
// from the most significant bit down.
type packStage struct{}

func (b *binder) packBits(*params) error {
	if b.Type.Size != 1 {
		return fmt.Errorf("is for booleans, but is given %s", b.Type)
	}
	b.add(packStage{})
	b.Element = Element{Type: byteType, Rank: 1}
	return nil
}

func (packStage) encodedForm(f form) (form, error) {
	size := 1 + (f.size+7)/8
	return form{shape: []int64{size}, size: size, exact: f.exact}, nil
}

func (packStage) decode(dst, src []byte, _ form) (int, error) {
	if len(src) == 0 || int(src[0]) > min(7, 8*(len(src)-1)) {
		return 0, errors.New("has an invalid count of padding bits")
	}
	n := 8*(len(src)-1) - int(src[0])
	if n > len(dst) {
		return 0, compress.ErrTooLong
	}
	for i := range dst[:n] {
		dst[i] = src[1+i>>3] >> (7 - i&7) & 1
	}
	return n, nil
}

func (packStage) encode(dst, src []byte, _ form) ([]byte, error) {
	dst, packed := buffers.Extend(append(dst, byte(-len(src)&7)), (len(src)+7)/8)
	clear(packed)
	for i, b := range src {
		if b > 1 {
			return nil, fmt.Errorf("element %d is %d, which is neither false nor true", i, b)
		}
		packed[i>>3] |= b << (7 - i&7)
	}
	return dst, nil
}
