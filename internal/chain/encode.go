package chain

import (
	"bytes"
	"errors"
	"fmt"
	"slices"

	"github.com/zarrfs/zarrfs/internal/chain/buffers"
)

// Compressor compresses independent streams into zstd frames or raw LZ4 blocks.
// It returns one result for each, which is empty if the stream would not shrink.
// It keeps none of the streams, and its results are not used after EncodeWith.
type Compressor func(format Format, streams [][]byte) ([][]byte, error)

// offloader is a compressing stage that may have a Compressor do its work.
type offloader interface {
	decoder
	offloadFormat() (Format, bool)
	encodeWith(dst, src []byte, compressAll batch) ([]byte, error)
}

// batch is a Compressor bound to a format, and known to answer every stream.
type batch = func(streams [][]byte) ([][]byte, error)

// Encode appends the stored form of src to dst and leaves src unchanged.
func (c *Chain) Encode(dst, src []byte, shape []int64) ([]byte, error) {
	return c.EncodeWith(dst, src, shape, nil)
}

// Offloadable reports whether EncodeWith would call its Compressor, and with
// which format: the chain compresses with zstd or LZ4, bare or inside Blosc.
// Blosc still stores a chunk of a few bytes without a call.
func (c *Chain) Offloadable() (Format, bool) {
	at, format := c.offloaded()
	return format, at >= 0
}

// offloaded returns the first stage that a Compressor can serve, or -1.
func (c *Chain) offloaded() (at int, format Format) {
	at = slices.IndexFunc(c.stages, func(s namedStage) bool {
		o, ok := s.stage.(offloader)
		if ok {
			format, ok = o.offloadFormat()
		}
		return ok && c.readOnly == nil
	})
	return at, format
}

// EncodeWith is Encode with compression delegated. The Compressor is not
// trusted: the result is decoded again here, and a difference is an error.
func (c *Chain) EncodeWith(dst, src []byte, shape []int64, compress Compressor) ([]byte, error) {
	if c.readOnly != nil {
		return nil, c.readOnly
	}
	forms, err := c.formsFor(src, shape)
	if err != nil {
		return nil, err
	}
	if len(c.stages) == 0 {
		return append(dst, src...), nil
	}
	delegated, format := c.offloaded()
	var held *buffers.Buffer
	defer func() { held.Release() }()
	for i, s := range c.stages {
		out, previous := dst, held
		if held = nil; i < len(c.stages)-1 {
			held = buffers.Get(int(min(forms[i+1].size, compressedBound(int64(len(src))))))
			out = held.Bytes[:0]
		}
		if o, ok := s.stage.(offloader); ok && i == delegated && compress != nil {
			src, err = delegate(o, out, src, format, compress)
		} else {
			src, err = s.encode(out, src, forms[i])
		}
		previous.Release()
		if err != nil {
			return nil, s.wrap(err)
		}
	}
	return src, nil
}

func delegate(o offloader, dst, src []byte, format Format, compress Compressor) ([]byte, error) {
	out, err := o.encodeWith(dst, src, func(streams [][]byte) ([][]byte, error) {
		results, err := compress(format, streams)
		if err == nil && len(results) != len(streams) {
			err = fmt.Errorf("the compressor returned %d of %d streams", len(results), len(streams))
		}
		return results, err
	})
	if err != nil {
		return nil, err
	}
	if !decodesTo(src, o, out[len(dst):]) {
		return nil, errors.New("the compressor's output does not decode to its input")
	}
	return out, nil
}

// decodesTo reports whether d turns encoded into exactly want.
func decodesTo(want []byte, d decoder, encoded []byte) bool {
	room := buffers.Get(len(want))
	defer room.Release()
	n, err := d.decode(room.Bytes, encoded, form{size: int64(len(want)), exact: true})
	return err == nil && bytes.Equal(room.Bytes[:n], want)
}
