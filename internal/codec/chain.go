// Package codec turns stored chunks into decoded ones and back, on the CPU. It
// is the reference: every faster path is tested against it, and only it may
// declare a chunk corrupt.
//
// A decoded chunk is always its full stored shape, in C order, little-endian.
// Encoded bytes are untrusted: nothing is sized from them unchecked.
package codec

import (
	"encoding/json"

	"github.com/zarrfs/zarrfs/internal/dtype"
)

// MaxChunkSize is the largest decoded chunk, in bytes.
const MaxChunkSize = 2 << 30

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
type Chain struct{}

// NewV2 binds a v2 array's order, filters and compressor, which may be nil. A
// Spec's Name is the codec's id.
func NewV2(e Element, fortran bool, filters []Spec, compressor *Spec) (*Chain, error) {
	panic("unwritten")
}

// NewV3 binds a v3 array's codecs.
func NewV3(e Element, codecs []Spec) (*Chain, error) { panic("unwritten") }

// Decode fills dst, which has exactly the chunk's decoded size, or fails. It
// leaves src unchanged.
func (c *Chain) Decode(dst, src []byte, shape []int64) error { panic("unwritten") }

// DecodeValues returns the elements of a variable-length chunk in C order, each
// as one line of JSON text without the line end. Blobs are base64 strings.
func (c *Chain) DecodeValues(src []byte, shape []int64) ([][]byte, error) { panic("unwritten") }

// Encode appends the stored form of src to dst and leaves src unchanged.
func (c *Chain) Encode(dst, src []byte, shape []int64) ([]byte, error) { panic("unwritten") }

// Compressor compresses independent streams into zstd frames or raw LZ4 blocks.
type Compressor func(format Format, streams [][]byte) ([][]byte, error)

// Offloadable reports whether EncodeWith would call its Compressor, and with
// which format: the chain compresses with zstd or LZ4, bare or inside Blosc.
func (c *Chain) Offloadable() (Format, bool) { panic("unwritten") }

// EncodeWith is Encode with compression delegated. The Compressor is not
// trusted: the result is decoded again here, and a difference is an error.
func (c *Chain) EncodeWith(dst, src []byte, shape []int64, compress Compressor) ([]byte, error) {
	panic("unwritten")
}

// EncodedLimit returns a generous bound on the stored size of a sound chunk.
func (c *Chain) EncodedLimit(shape []int64) int64 { panic("unwritten") }

// ReadOnly returns why the chain cannot encode, or nil.
func (c *Chain) ReadOnly() error { panic("unwritten") }

// Lossy returns the name of a codec that would alter values, or "".
func (c *Chain) Lossy() string { panic("unwritten") }

// Checksummed reports whether damage to this stored chunk would be detected by
// a checksum, in the chain or inside its compressor's frames.
func (c *Chain) Checksummed(src []byte) bool { panic("unwritten") }

// Names describes the codecs for people, in encoding order.
func (c *Chain) Names() []string { panic("unwritten") }

// Sharding returns the chain's outermost sharding codec, or nil.
func (c *Chain) Sharding() *Sharding { panic("unwritten") }

// Sharding describes shards in the array's own axes: any transposition ahead of
// the sharding codec is folded into ChunkShape, Inner and Slot.
type Sharding struct {
	ChunkShape []int64
	// Inner decodes one inner chunk. It is nil if other codecs transform the
	// shard as a whole, which then cannot be read in ranges.
	Inner        *Chain
	IndexAtStart bool
}

// Extent is where an inner chunk lies in its shard.
type Extent struct {
	Offset, Length int64
}

// Missing is the Extent of an inner chunk that is not stored.
var Missing = Extent{Offset: -1, Length: -1}

// Slot returns the place in the index of the inner chunk at coords, in a shard
// that has counts inner chunks along each axis.
func (s *Sharding) Slot(coords, counts []int64) int { panic("unwritten") }

// IndexSize returns the stored size of a shard's index.
func (s *Sharding) IndexSize(counts []int64) int64 { panic("unwritten") }

// DecodeIndex returns the Extent of each slot, all inside a shard of shardSize bytes.
func (s *Sharding) DecodeIndex(src []byte, counts []int64, shardSize int64) ([]Extent, error) {
	panic("unwritten")
}

// Assemble returns the parts of a shard, index included, that holds the given
// encoded chunk in each slot. A nil chunk is missing.
func (s *Sharding) Assemble(chunks [][]byte, counts []int64) ([][]byte, error) { panic("unwritten") }

// Plan checks the framing of a stored chunk, and any checksum over its stored
// bytes, and returns how a GPU can decode it. It returns false for anything
// that is damaged, unusual or beyond a Plan: Decode then has the last word.
func (c *Chain) Plan(src []byte, shape []int64) (Plan, bool) { panic("unwritten") }

// Plannable reports whether Plan can succeed for any chunk of this chain.
func (c *Chain) Plannable() bool { panic("unwritten") }
