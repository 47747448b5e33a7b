// Package filter holds the codecs that turn elements into as many other
// elements: those of numcodecs, with numpy's arithmetic to the last bit, and the
// registered scale_offset and cast_value.
//
// Types carry their byte order. A Filter is immutable and safe for concurrent use.
package filter

import (
	"fmt"

	"github.com/zarrfs/zarrfs/internal/dtype"
)

// Filter converts between elements of two types. In both of its functions, dst
// has room for exactly the elements of src.
type Filter struct {
	Decoded, Encoded dtype.Type
	// Lossy is set if some value of the decoded type does not come back.
	Lossy          bool
	Encode, Decode func(dst, src []byte) error
}

// each lifts a function of one number to a function of arrays.
func each(to, from number, f func(value) (value, error)) func(dst, src []byte) error {
	return func(dst, src []byte) error {
		for i := range len(src) / from.size {
			v, err := f(from.load(src, i))
			if err != nil {
				return fmt.Errorf("element %d: %w", i, err)
			}
			to.store(dst, i, v)
		}
		return nil
	}
}

// casting is each for a function that cannot fail, followed by numpy's cast.
func casting(to, from number, f func(value) value) func(dst, src []byte) error {
	return func(dst, src []byte) error {
		for i := range len(src) / from.size {
			to.store(dst, i, to.cast(f(from.load(src, i))))
		}
		return nil
	}
}

func same(v value) value { return v }

func verbatim(dst, src []byte) error {
	copy(dst, src)
	return nil
}
