package view

import (
	"context"
	"encoding/binary"
	"math"

	"github.com/x448/float16"

	"github.com/zarrfs/zarrfs/internal/catalog"
	"github.com/zarrfs/zarrfs/internal/dtype"
)

func isHalf(t dtype.Type) bool {
	return t.Kind == dtype.Float && t.Size == 2 || t.Name == "bfloat16"
}

// WideType returns float32 for float16 and bfloat16, which few formats have,
// and any other type unchanged. No value changes on the way.
func WideType(t dtype.Type) dtype.Type {
	if isHalf(t) {
		return dtype.Type{Kind: dtype.Float, Size: 4}
	}
	return t
}

// Widen returns elements of type t as elements of its WideType.
func Widen(t dtype.Type, data []byte) []byte {
	if !isHalf(t) {
		return data
	}
	wide := make([]byte, 0, 2*len(data))
	for i := 0; i < len(data); i += 2 {
		half := binary.LittleEndian.Uint16(data[i:])
		bits := uint32(half) << 16
		if t.Kind == dtype.Float {
			bits = math.Float32bits(float16.Frombits(half).Float32())
		}
		wide = binary.LittleEndian.AppendUint32(wide, bits)
	}
	return wide
}

// WideElements is Elements in the array's WideType.
func WideElements(array *catalog.Node) File {
	t := array.Array.Type
	if !isHalf(t) {
		return Elements(array)
	}
	return Records{
		Count: array.Array.Size() / 2,
		Width: 4,
		Fill: func(ctx context.Context, src Source, p []byte, first int64) error {
			narrow := p[:len(p)/2]
			if err := src.ReadAt(ctx, array, narrow, 2*first); err != nil {
				return err
			}
			copy(p, Widen(t, narrow))
			return nil
		},
	}
}
