// Package codec encodes and decodes single Zarr chunks, on the CPU.
//
// A Chain is an array's list of codecs, as its metadata spells them:
//
//	chain, err := codec.Parse([]byte(`[{"name": "bytes"}, {"name": "zstd"}]`), "uint16", []int64{64, 64})
//	stored, err := chain.Encode(nil, chunk)
//	chunk, err = chain.Decode(nil, stored)
//
// A decoded chunk has its full shape, in C order and little-endian. Stored bytes are
// untrusted: damage is an error, and never makes a Chain use more memory than the
// chunk's shape allows.
//
// Blosc2, zfp and the image formats are only decoded, and most need a C library, whose
// absence Parse reports. It runs in another process: your program started again, which
// this package takes over before main. So main needs no line for it.
//
// Register adds a codec of your own, which every Chain and every store in the program
// then knows.
package codec

import (
	"encoding/json"
	"errors"
	"fmt"
	"slices"

	"github.com/zarrfs/zarrfs/internal/chain"
	"github.com/zarrfs/zarrfs/internal/dtype"
	"github.com/zarrfs/zarrfs/internal/grid"
)

// Chain is a list of codecs, bound to one type and chunk shape. It is safe for
// concurrent use.
type Chain struct {
	bound *chain.Chain
	shape []int64
	size  int
}

// Parse binds a JSON list of codecs, in encoding order, to chunks of a shape and of a
// fixed-size type such as "float32" or "<i2".
//
// The list is a Zarr v3 array's "codecs". If its entries have an "id", or it is empty,
// it is a v2 array's filters and then its compressor, and the type's byte order is the
// stored one. Inner chunks that a shard lacks decode to zeros.
func Parse(codecs []byte, elementType string, shape []int64) (*Chain, error) {
	specs, v2, err := parseList(codecs)
	if err != nil {
		return nil, fmt.Errorf("codec: %w", err)
	}
	t, err := dtype.Parse(elementType)
	if err != nil {
		return nil, fmt.Errorf("codec: %w", err)
	}
	size, err := grid.Product(append([]int64{t.Size}, shape...)...)
	if err != nil || size == 0 || size > chain.MaxChunkSize || t.IsVariable() {
		return nil, fmt.Errorf("codec: a chunk of %s and shape %v does not have from 1 to %d bytes", t, shape, chain.MaxChunkSize)
	}
	c, element := &Chain{shape: slices.Clone(shape), size: int(size)}, chain.Element{Type: t, Fill: make([]byte, t.Size), Rank: len(shape)}
	if v2 {
		c.bound, err = chain.NewV2(element, false, specs, nil)
	} else {
		c.bound, err = chain.NewV3(element, specs)
	}
	if err == nil {
		err = c.bound.Check(shape)
	}
	if err != nil {
		return nil, fmt.Errorf("codec: %w", err)
	}
	return c, nil
}

func parseList(text []byte) (specs []chain.Spec, v2 bool, err error) {
	var list []json.RawMessage
	if err := json.Unmarshal(text, &list); err != nil {
		return nil, false, err
	}
	if list == nil {
		return nil, false, errors.New("the codecs are not a list")
	}
	var ids int
	for _, item := range list {
		var entry struct {
			ID, Name      string
			Configuration json.RawMessage
		}
		if json.Unmarshal(item, &entry.Name) != nil { // A bare name is allowed.
			if err := json.Unmarshal(item, &entry); err != nil {
				return nil, false, err
			}
		}
		if entry.ID != "" {
			ids, entry.Name, entry.Configuration = ids+1, entry.ID, item
		}
		specs = append(specs, chain.Spec{Name: entry.Name, Config: entry.Configuration})
	}
	if ids != 0 && ids != len(list) {
		return nil, false, errors.New(`some codecs have an "id", as in Zarr v2, and some do not`)
	}
	return specs, ids == len(list), nil
}

// Decode appends the decoded chunk to dst, which may be nil.
func (c *Chain) Decode(dst, stored []byte) ([]byte, error) {
	all := slices.Grow(dst, c.size)[:len(dst)+c.size]
	if err := c.bound.Decode(all[len(dst):], stored, c.shape); err != nil {
		return nil, fmt.Errorf("codec: %w", err)
	}
	return all, nil
}

// Encode appends the stored form of a whole chunk to dst, which may be nil.
func (c *Chain) Encode(dst, chunk []byte) ([]byte, error) {
	stored, err := c.bound.Encode(dst, chunk, c.shape)
	if err != nil {
		return nil, fmt.Errorf("codec: %w", err)
	}
	return stored, nil
}

// Codec turns bytes into bytes, as a compressor does. Its methods are called
// concurrently, and must neither change src nor keep either slice.
//
// It must be lossless: each encoding is decoded again before it is stored. One that
// differs, is empty or exceeds the bound is an error, as is a panic.
type Codec interface {
	// Encode appends the encoding of src to dst.
	Encode(dst, src []byte) ([]byte, error)
	// Decode writes what src encodes to the start of dst, and returns its length. If
	// that does not fit, the error is io.ErrShortBuffer. src is untrusted.
	Decode(dst, src []byte) (int, error)
	// MaxEncodedSize bounds the encoding of so many bytes. Beyond 16 times that and
	// 1 MiB, it counts as that much.
	MaxEncodedSize(size int64) int64
}

// Register makes a name in metadata mean a codec, in both Zarr formats. configure is
// given the JSON object of each use: v3's "configuration", or all of v2's entry.
//
// Call it before opening a store that uses the name. It fails if the name is taken.
func Register(name string, configure func(config json.RawMessage) (Codec, error)) error {
	if configure == nil {
		return errors.New("codec: Register needs a function")
	}
	err := chain.Register(name, func(config json.RawMessage) (chain.Custom, error) { return configure(config) })
	if err != nil {
		return fmt.Errorf("codec: %w", err)
	}
	return nil
}
