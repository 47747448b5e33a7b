package chain

// Format is the encoding of one Stream.
type Format uint8

// The formats that a GPU decodes.
const (
	Stored  Format = iota // verbatim bytes
	Zstd                  // exactly one frame, with no dictionary
	LZ4                   // a raw block
	Deflate               // RFC 1951, without its gzip or zlib wrapping
)

// Checksum is the algorithm of a sum over a Stream's decoded bytes.
type Checksum uint8

// The checksums that compressors embed.
const (
	NoChecksum Checksum = iota
	CRC32               // IEEE, as in gzip
	Adler32             // as in zlib
	XXH64               // its low 32 bits, as in zstd
)

// Shuffle is one of Blosc's rearrangements of a block.
type Shuffle uint8

// The shuffles.
const (
	NoShuffle Shuffle = iota
	ByteShuffle
	BitShuffle
)

// Stream is an independently compressed part of a chunk. Src counts from the
// start of the stored chunk, and Dst from the start of the decompressed one.
type Stream struct {
	Format      Format
	Src, SrcLen int64
	Dst, DstLen int64
	Blocks      int64 // of a zstd frame, whose headers are sound
	Checksum    Checksum
	Sum         uint32
}

// Plan is a chunk's decoding as steps that a GPU can take, in field order.
type Plan struct {
	// Size is the decoded size. The streams, none of them empty, tile it in order.
	Size    int64
	Streams []Stream

	// Shuffle is undone within each BlockSize bytes, by Blosc's rules for a
	// short last block and for bytes that do not fill a group.
	Shuffle             Shuffle
	TypeSize, BlockSize int64

	// SwapUnit, if 2, 4 or 8, reverses every so many bytes.
	SwapUnit int

	// Strides, unless nil, undoes a transposition: the element at index i of
	// Shape comes from byte offset sum(i[k] * Strides[k]).
	Shape, Strides []int64
	ItemSize       int64
}
