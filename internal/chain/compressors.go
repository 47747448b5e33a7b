package chain

import (
	"encoding/binary"
	"errors"

	"github.com/zarrfs/zarrfs/internal/chain/compress"
)

// compressedBound is more than any of the compressors makes of size bytes.
func compressedBound(size int64) int64 { return size + size/4 + 4<<10 }

// compressed is embedded by stages whose encoded size depends on the data.
type compressed struct{}

func (compressed) encodedForm(f form) (form, error) { return form{size: compressedBound(f.size)}, nil }

// funcStage is a compressor that needs no more than its functions.
type funcStage struct {
	compressed
	decoder func(dst, src []byte) (int, error)
	encoder func(dst, src []byte) ([]byte, error)
	// checked is nil if the format always has a checksum.
	checked func(src []byte) bool
}

func (s funcStage) decode(dst, src []byte, _ form) (int, error)    { return s.decoder(dst, src) }
func (s funcStage) encode(dst, src []byte, _ form) ([]byte, error) { return s.encoder(dst, src) }
func (s funcStage) guards(src []byte) bool                         { return s.checked == nil || s.checked(src) }

// leveled returns a compressor that has no setting but a level.
func (b *binder) leveled(p *params, decoder func(dst, src []byte) (int, error),
	encoder func(dst, src []byte, level int) ([]byte, error),
) funcStage {
	level := p.int("level", 1)
	b.onlyForWrites(p)
	return funcStage{decoder: decoder, encoder: func(dst, src []byte) ([]byte, error) { return encoder(dst, src, level) }}
}

func (b *binder) bzip2(p *params) error {
	b.add(b.leveled(p, compress.DecodeBzip2, compress.EncodeBzip2))
	return nil
}

// deflateStage is gzip or zlib.
type deflateStage struct {
	funcStage
	wrapping
}

func (b *binder) gzip(p *params) error {
	b.add(deflateStage{b.leveled(p, byHeader(compress.DecodeGzip), compress.EncodeGzip), gzipWrapping})
	return nil
}

func (b *binder) zlib(p *params) error {
	b.add(deflateStage{b.leveled(p, byHeader(compress.DecodeZlib), compress.EncodeZlib), zlibWrapping})
	return nil
}

type zstdStage struct {
	compressed
	wrapping
	level    int
	checksum bool // in what is written here
	promised bool // that what others wrote has one too
}

func (b *binder) zstd(p *params) error {
	// Every reader takes a checksum, so only an explicit false goes without.
	b.add(zstdStage{
		wrapping: zstdWrapping, level: p.int("level", 0),
		checksum: param(p, "checksum", true), promised: param(p, "checksum", false),
	})
	b.onlyForWrites(p)
	return nil
}

func (zstdStage) decode(dst, src []byte, _ form) (int, error) { return compress.DecodeZstd(dst, src) }

func (z zstdStage) encode(dst, src []byte, _ form) ([]byte, error) {
	return compress.EncodeZstd(dst, src, z.level, z.checksum)
}

func (z zstdStage) guards(src []byte) bool {
	if src == nil {
		return z.promised
	}
	return compress.ZstdChecksummed(src)
}

func (zstdStage) offloadFormat() (Format, bool) { return Zstd, true }

func (z zstdStage) encodeWith(dst, src []byte, compressAll batch) ([]byte, error) {
	frames, err := compressAll([][]byte{src})
	if err != nil {
		return nil, err
	}
	if len(frames[0]) == 0 {
		return z.encode(dst, src, form{})
	}
	return compress.AdoptZstd(dst, frames[0], src, z.checksum)
}

// lz4Stage is numcodecs' framing: the decoded size, then one raw block.
type lz4Stage struct {
	compressed
	acceleration int
}

const lz4HeaderSize = 4

func (b *binder) lz4(p *params) error {
	b.add(lz4Stage{acceleration: p.int("acceleration", 1)})
	b.onlyForWrites(p)
	return nil
}

func (lz4Stage) decode(dst, src []byte, _ form) (int, error) {
	if len(src) <= lz4HeaderSize {
		return 0, errors.New("is cut short")
	}
	size := int(binary.LittleEndian.Uint32(src))
	if size > len(dst) {
		return 0, excessError{size}
	}
	n, err := compress.DecodeLZ4(dst[:size], src[lz4HeaderSize:])
	if err == nil && n != size {
		err = sizeError(n, int64(size))
	}
	return n, err
}

func (l lz4Stage) encode(dst, src []byte, _ form) ([]byte, error) {
	return compress.EncodeLZ4(binary.LittleEndian.AppendUint32(dst, uint32(len(src))), src, l.acceleration)
}

func (lz4Stage) offloadFormat() (Format, bool) { return LZ4, true }

func (l lz4Stage) encodeWith(dst, src []byte, compressAll batch) ([]byte, error) {
	blocks, err := compressAll([][]byte{src})
	if err != nil {
		return nil, err
	}
	if len(blocks[0]) == 0 || len(src) > compress.MaxLZ4Size {
		return l.encode(dst, src, form{})
	}
	return compress.AdoptLZ4(binary.LittleEndian.AppendUint32(dst, uint32(len(src))), blocks[0], len(src))
}

func (lz4Stage) plan(p *Plan, src []byte, offset int64) bool {
	return len(src) > lz4HeaderSize && int64(binary.LittleEndian.Uint32(src)) == p.Size &&
		lz4Wrapping.plan(p, src[lz4HeaderSize:], offset+lz4HeaderSize)
}
