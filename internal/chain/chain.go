// Package chain turns stored chunks into decoded ones and back, on the CPU. It
// is the reference: every faster path is tested against it, and only it may
// declare a chunk corrupt.
//
// A decoded chunk is always its full stored shape, in C order, little-endian.
// Encoded bytes are untrusted: nothing is sized from them unchecked.
//
// Metadata of either version is bound once into a list of stages. A chunk's
// shape then gives the size, or a bound on it, of the data between any two, and
// no stage writes more. There are no locks and no goroutines.
package chain

import (
	"encoding/json"
	"errors"
	"fmt"
	"slices"

	"github.com/zarrfs/zarrfs/internal/dtype"
)

// The limits.
const (
	// MaxChunkSize is the largest decoded chunk, in bytes.
	MaxChunkSize = 2 << 30
	// MaxValues is the most elements in a variable-length chunk.
	MaxValues = 1 << 26
	// MaxShardChunks is the most inner chunks in a shard.
	MaxShardChunks = 1 << 22

	maxCodecs = 64 // in an array, counting those inside others
	// maxEncodedSize bounds the data between two codecs.
	maxEncodedSize = 2 * MaxChunkSize
)

// Spec is a codec as metadata names it. Config is a JSON object, or empty.
type Spec struct {
	Name   string
	Config json.RawMessage
}

// Element is what a chain must know about an array's elements.
type Element struct {
	Type dtype.Type // with the byte order that v2 metadata declares
	Fill []byte     // one little-endian element, or JSON text for a variable-length type
	Rank int
}

// Chain is an array's codecs, validated and bound to its type. It is immutable
// and safe for concurrent use.
type Chain struct {
	rank     int
	itemSize int64 // zero for a variable-length type
	// order is the transposition that precedes all else, or nil.
	order []int
	// values turns variable-length elements into bytes, ahead of the stages.
	values   valueCodec
	stages   []namedStage // in encoding order
	sharding *Sharding
	names    []string
	readOnly error
	lossy    string
}

// form is what is known of the data between two stages.
type form struct {
	shape []int64 // while it is still an array
	size  int64   // in bytes: exact, or else a bound
	exact bool
}

// stage is one step of a chain. Its methods take the form of its decoded side.
// It is also a decoder or an unwrapper.
type stage interface {
	encodedForm(f form) (form, error)
	// encode appends to dst.
	encode(dst, src []byte, f form) ([]byte, error)
}

// decoder writes to dst and returns how much, or compress.ErrTooLong.
type decoder interface {
	decode(dst, src []byte, f form) (int, error)
}

// unwrapper decodes without copying: the result is part of src.
type unwrapper interface {
	unwrap(src []byte) ([]byte, error)
}

// guard is a stage that can detect damage. src is nil if it is not at hand.
type guard interface {
	guards(src []byte) bool
}

type namedStage struct {
	stage
	name string
}

// wrap names the stage in an error, if there is one.
func (s namedStage) wrap(err error) error {
	if err == nil {
		return nil
	}
	return fmt.Errorf("%s: %w", s.name, err)
}

// product multiplies factor by every extent, and gives limit+1 for anything more.
func product(factor int64, shape []int64, limit int64) int64 {
	for _, n := range shape {
		if n < 0 || n > 0 && factor > limit/n {
			return limit + 1
		}
		factor *= n
	}
	return min(factor, limit+1)
}

// forms returns the form ahead of each stage, then the stored one.
func (c *Chain) forms(shape []int64) ([]form, error) {
	if len(shape) != c.rank {
		return nil, fmt.Errorf("chunk shape %v does not have %d axes", shape, c.rank)
	}
	f := form{shape: shape, size: product(c.itemSize, shape, MaxChunkSize), exact: true}
	if f.size > MaxChunkSize {
		return nil, fmt.Errorf("a chunk of shape %v is over the limit of %d bytes", shape, MaxChunkSize)
	}
	if c.values != nil {
		if product(1, shape, MaxValues) > MaxValues {
			return nil, fmt.Errorf("a chunk of shape %v is over the limit of %d values", shape, MaxValues)
		}
		f = form{size: MaxChunkSize}
	}
	forms := append(make([]form, 0, len(c.stages)+1), f)
	for _, s := range c.stages {
		var err error
		if f, err = s.encodedForm(f); err != nil {
			return nil, s.wrap(err)
		}
		if f.exact && f.size > maxEncodedSize {
			return nil, s.wrap(fmt.Errorf("would grow a chunk beyond %d bytes", maxEncodedSize))
		}
		f.size = min(f.size, maxEncodedSize)
		forms = append(forms, f)
	}
	return forms, nil
}

// formsFor is forms, having checked a buffer for the decoded chunk.
func (c *Chain) formsFor(decoded []byte, shape []int64) ([]form, error) {
	if c.values != nil {
		return nil, errors.New("variable-length elements have no fixed layout")
	}
	forms, err := c.forms(shape)
	if err == nil && forms[0].size != int64(len(decoded)) {
		err = fmt.Errorf("a chunk of shape %v has %d bytes, not %d", shape, forms[0].size, len(decoded))
	}
	return forms, err
}

// Check returns why chunks cannot have a shape, or nil.
func (c *Chain) Check(shape []int64) error {
	_, err := c.forms(shape)
	return err
}

// EncodedLimit returns a generous bound on the stored size of a sound chunk.
func (c *Chain) EncodedLimit(shape []int64) int64 {
	const slack = 64 << 10 // for long headers, and to let Decode explain a wrong size
	forms, err := c.forms(shape)
	if err != nil {
		return slack
	}
	return forms[len(c.stages)].size + slack
}

// ReadOnly returns why the chain cannot encode, or nil.
func (c *Chain) ReadOnly() error { return c.readOnly }

// Lossy returns the name of a codec that would alter values, or "".
func (c *Chain) Lossy() string { return c.lossy }

// Checksummed reports whether damage to this stored chunk would be detected by
// a checksum, in the chain or inside its compressor's frames.
func (c *Chain) Checksummed(src []byte) bool {
	for _, s := range slices.Backward(c.stages) {
		if g, ok := s.stage.(guard); ok && g.guards(src) {
			return true
		}
		src = nil
	}
	g, ok := c.values.(guard)
	return ok && g.guards(nil)
}

// Names describes the codecs for people, in encoding order.
func (c *Chain) Names() []string { return slices.Clone(c.names) }

// Sharding returns the chain's outermost sharding codec, or nil.
func (c *Chain) Sharding() *Sharding { return c.sharding }
