package zarr

import (
	"context"
	"unsafe"

	"github.com/zarrfs/zarrfs/internal/dtype"
)

// Element is a Go type that stands for a Zarr one. An int64 stands for a time or a
// duration too, in the array's unit.
type Element interface {
	bool | int8 | int16 | int32 | int64 | uint8 | uint16 | uint32 | uint64 | float32 | float64 | complex64 | complex128
}

// Read is Array.ReadBox into a slice of the array's own type. It converts nothing:
// another type is ErrInvalid.
func Read[T Element](ctx context.Context, a *Array, buf []T, origin, shape []int64) error {
	raw, err := bytesOf(a, buf)
	if err != nil {
		return err
	}
	err = a.ReadBox(ctx, raw, origin, shape)
	if a.node.Array.Type.Kind == dtype.Bool {
		for i, b := range raw {
			raw[i] = min(b, 1) // Any other byte is no bool to Go.
		}
	}
	return err
}

// Write is Array.WriteBox from a slice of the array's own type.
func Write[T Element](ctx context.Context, a *Array, buf []T, origin, shape []int64) error {
	raw, err := bytesOf(a, buf)
	if err != nil {
		return err
	}
	return a.WriteBox(ctx, raw, origin, shape)
}

// Append is Array.Append from a slice of the array's own type.
func Append[T Element](ctx context.Context, a *Array, buf []T) (*Array, error) {
	raw, err := bytesOf(a, buf)
	if err != nil {
		return nil, err
	}
	return a.Append(ctx, raw)
}

// bytesOf relies on a little-endian machine, as all of zarrfs does.
func bytesOf[T Element](a *Array, buf []T) ([]byte, error) {
	var element T
	t, size := a.node.Array.Type, int(unsafe.Sizeof(element))
	var fits bool
	switch any(element).(type) {
	case bool:
		fits = t.Kind == dtype.Bool
	case int8, int16, int32, int64:
		fits = t.Kind == dtype.Int || t.Kind == dtype.Datetime || t.Kind == dtype.Timedelta
	case uint8, uint16, uint32, uint64:
		fits = t.Kind == dtype.Uint
	case float32, float64:
		fits = t.Kind == dtype.Float
	case complex64, complex128:
		fits = t.Kind == dtype.Complex
	}
	if !fits || t.Size != int64(size) {
		return nil, a.invalid("its elements are %s, not %T", t, element)
	}
	return unsafe.Slice((*byte)(unsafe.Pointer(unsafe.SliceData(buf))), len(buf)*size), nil
}
