package chain

import (
	"errors"
	"fmt"
	"slices"

	"github.com/zarrfs/zarrfs/internal/chain/buffers"
	"github.com/zarrfs/zarrfs/internal/chain/compress"
)

// Metadata does not give the size of a variable-length chunk. It may inflate to
// inflationFloor bytes, or to inflationRatio times its stored size if that is more.
const (
	inflationFloor = 128 << 20
	inflationRatio = 32
)

func inflationLimit(stored []byte) int64 {
	return max(inflationFloor, inflationRatio*int64(len(stored)))
}

var errEmpty = errors.New("is empty")

func sizeError(got int, want int64) error {
	return fmt.Errorf("decoded to %d bytes where %d were expected", got, want)
}

// Decode fills dst, which has exactly the chunk's decoded size, or fails. It
// leaves src unchanged.
func (c *Chain) Decode(dst, src []byte, shape []int64) error {
	forms, err := c.formsFor(dst, shape)
	if err != nil {
		return err
	}
	return c.decodeStages(dst[:len(dst):len(dst)], src, forms, func(data []byte) error {
		if len(data) != len(dst) {
			return sizeError(len(data), int64(len(dst)))
		}
		if len(dst) > 0 && &dst[0] != &data[0] {
			copy(dst, data)
		}
		return nil
	})
}

// decodeStages lends use the result of undoing every stage. The last stage that
// copies writes straight into dst if that is its size.
func (c *Chain) decodeStages(dst, data []byte, forms []form, use func([]byte) error) error {
	if len(data) == 0 && forms[len(c.stages)].size > 0 {
		return errEmpty
	}
	final := slices.IndexFunc(c.stages, func(s namedStage) bool {
		_, copies := s.stage.(decoder)
		return copies
	})
	limit := inflationLimit(data)
	var held *buffers.Buffer
	defer func() { held.Release() }()
	for i, s := range slices.Backward(c.stages) {
		if want := forms[i+1]; want.exact && int64(len(data)) != want.size {
			return sizeError(len(data), want.size)
		}
		var err error
		switch f := forms[i]; stage := s.stage.(type) {
		case unwrapper:
			data, err = stage.unwrap(data)
		case decoder:
			if c.values != nil {
				f.size = min(f.size, limit)
			}
			previous := held
			if i == final && f.exact && f.size == int64(len(dst)) {
				held = nil
				data, err = decodeInto(stage, dst, data, f)
			} else {
				held, data, err = decodeAside(stage, data, f)
			}
			previous.Release()
		}
		if err != nil {
			return s.wrap(err)
		}
	}
	return use(data)
}

func decodeInto(d decoder, dst, src []byte, f form) ([]byte, error) {
	n, err := d.decode(dst, src, f)
	if err != nil {
		return nil, explainExcess(err, f)
	}
	return dst[:n], nil
}

// decodeAside decodes into a buffer that the caller releases. Where only a bound
// is known it starts small and tries again, because the bound may be gigabytes.
func decodeAside(d decoder, src []byte, f form) (*buffers.Buffer, []byte, error) {
	const growth, least = 4, 64 << 10
	size := f.size
	for !f.exact && size/growth > max(least, growth*int64(len(src))) {
		size /= growth
	}
	for {
		room := buffers.Get(int(size))
		n, err := d.decode(room.Bytes, src, f)
		if err == nil {
			return room, room.Bytes[:n], nil
		}
		room.Release()
		if !errors.Is(err, compress.ErrTooLong) || size == f.size {
			return nil, nil, explainExcess(err, f)
		}
		if size *= growth; size > f.size/2 {
			size = f.size
		}
	}
}

// excessError is an ErrTooLong from a header that states the size.
type excessError struct{ stated int }

func (excessError) Error() string { return compress.ErrTooLong.Error() }
func (excessError) Unwrap() error { return compress.ErrTooLong }

func explainExcess(err error, f form) error {
	var excess excessError
	switch {
	case !errors.Is(err, compress.ErrTooLong):
		return err
	case !f.exact:
		return fmt.Errorf("decodes to more than the limit of %d bytes", f.size)
	case errors.As(err, &excess):
		return fmt.Errorf("claims %d bytes where %d were expected", excess.stated, f.size)
	default:
		return fmt.Errorf("decodes to more than the %d bytes that were expected", f.size)
	}
}
