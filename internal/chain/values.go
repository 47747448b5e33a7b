package chain

import (
	"errors"
	"fmt"

	"github.com/zarrfs/zarrfs/internal/chain/filter"
	"github.com/zarrfs/zarrfs/internal/chain/vlen"
	"github.com/zarrfs/zarrfs/internal/dtype"
)

// valueCodec turns bytes into variable-length elements, as JSON text. The
// results do not point into src.
type valueCodec interface {
	decodeValues(src []byte, shape []int64) ([][]byte, error)
}

// flatValues is a valueCodec that needs only the number of elements.
type flatValues func(src []byte, count int) ([][]byte, error)

func (f flatValues) decodeValues(src []byte, shape []int64) ([][]byte, error) {
	return f(src, int(product(1, shape, MaxValues)))
}

// DecodeValues returns the elements of a variable-length chunk in C order, each
// as one line of JSON text without the line end. Blobs are base64 strings.
// Equal elements may share memory, so none may be altered.
func (c *Chain) DecodeValues(src []byte, shape []int64) ([][]byte, error) {
	if c.values == nil {
		return nil, errors.New("the elements have a fixed size")
	}
	forms, err := c.forms(shape)
	if err != nil {
		return nil, err
	}
	var stored [][]byte
	err = c.decodeStages(nil, src, forms, func(data []byte) (err error) {
		stored, err = c.values.decodeValues(data, permuted(shape, c.order))
		return err
	})
	if err != nil {
		return nil, err
	}
	if c.order == nil {
		return stored, nil
	}
	values := make([][]byte, len(stored))
	copyStrided(values, stored, shape, strides(shape), storedStrides(shape, c.order))
	return values, nil
}

func (b *binder) setValues(v valueCodec) error {
	if !b.Type.IsVariable() {
		return fmt.Errorf("is not supported for type %s", b.Type)
	}
	b.chain.values, b.Type = v, byteType
	b.forbidWrites(errors.New("variable-length elements cannot be written"))
	return nil
}

func (b *binder) vlenUTF8(*params) error  { return b.strings(dtype.Unicode, vlen.Texts) }
func (b *binder) vlenBytes(*params) error { return b.strings(dtype.Bytes, vlen.Blobs) }

func (b *binder) strings(fixed dtype.Kind, variable flatValues) error {
	if b.Type.Kind != fixed || b.Type.Size == 0 {
		return b.setValues(variable)
	}
	b.add(paddingStage{b.Type})
	b.Type = byteType
	return nil
}

func (b *binder) vlenArray(p *params) error {
	p.require("dtype")
	t := p.numpyType("dtype", byteType)
	if t.Size == 0 {
		return fmt.Errorf("is not supported for type %s", t)
	}
	return b.setValues(flatValues(func(src []byte, count int) ([][]byte, error) { return vlen.Arrays(src, count, t) }))
}

func (b *binder) json(p *params) error {
	choice(p, "encoding", true, map[string]bool{"utf-8": true, "utf8": true, "UTF-8": true, "ascii": true})
	if !b.v3 { // its nested lists are in C order, whatever the array's
		b.chain.setOrder(nil)
	}
	return b.setValues(flatValues(vlen.JSON))
}

// labelValues binds categorize for an array of objects.
func (b *binder) labelValues(labels []string, encoded dtype.Type) error {
	categories, err := filter.NewCategories(encoded, len(labels))
	if err != nil {
		return err
	}
	texts := [][]byte{vlen.AppendText(nil, nil)}
	for _, label := range labels {
		texts = append(texts, vlen.AppendText(nil, []byte(label)))
	}
	return b.setValues(flatValues(func(src []byte, count int) ([][]byte, error) {
		if want := int64(count) * encoded.Size; int64(len(src)) != want {
			return nil, sizeError(len(src), want)
		}
		values := make([][]byte, count)
		for i := range values {
			values[i] = texts[categories.At(src, i)]
		}
		return values, nil
	}))
}

// paddingStage stores fixed-width strings without their padding, as zarr-python
// 3.0 did by default in v2.
type paddingStage struct{ stored dtype.Type }

func (s paddingStage) encodedForm(f form) (form, error) {
	if !f.exact {
		return f, errors.New("must be given whole elements")
	}
	return form{size: f.size + vlen.Overhead(f.size/s.stored.Size)}, nil
}

func (s paddingStage) decode(dst, src []byte, _ form) (int, error) {
	return len(dst), vlen.Pad(dst, src, s.stored)
}

func (s paddingStage) encode(dst, src []byte, _ form) ([]byte, error) {
	return vlen.AppendUnpadded(dst, src, s.stored)
}
