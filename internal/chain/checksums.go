package chain

import (
	"encoding/binary"
	"fmt"
	"hash/adler32"
	"hash/crc32"
	"slices"

	"github.com/zarrfs/zarrfs/internal/chain/checksum"
)

const sumSize = 4

// sumStage stores a checksum beside its payload.
type sumStage struct {
	sum     func([]byte) uint32
	atStart bool
}

var locations = map[string]bool{"start": true, "end": false}

func (b *binder) crc32(p *params) error {
	b.add(sumStage{crc32.ChecksumIEEE, choice(p, "location", true, locations)})
	return nil
}

func (b *binder) adler32(p *params) error {
	b.add(sumStage{adler32.Checksum, choice(p, "location", true, locations)})
	return nil
}

func (b *binder) crc32c(p *params) error {
	table := crc32.MakeTable(crc32.Castagnoli)
	sum := func(data []byte) uint32 { return crc32.Checksum(data, table) }
	b.add(sumStage{sum, choice(p, "location", false, locations)})
	return nil
}

func (b *binder) fletcher32(*params) error {
	b.add(sumStage{sum: checksum.Fletcher32})
	return nil
}

func (b *binder) lookup3(p *params) error {
	seed, prefix := uint32(p.int("initval", 0)), param[[]byte](p, "prefix", nil)
	b.add(sumStage{sum: func(data []byte) uint32 {
		if len(prefix) > 0 {
			data = slices.Concat(prefix, data)
		}
		return checksum.Lookup3(data, seed)
	}})
	return nil
}

func (sumStage) guards([]byte) bool { return true }

func (sumStage) encodedForm(f form) (form, error) {
	return form{size: f.size + sumSize, exact: f.exact}, nil
}

func (s sumStage) unwrap(src []byte) ([]byte, error) {
	if len(src) < sumSize {
		return nil, fmt.Errorf("has %d bytes, too few for a checksum", len(src))
	}
	payload, stored := src[:len(src)-sumSize], src[len(src)-sumSize:]
	if s.atStart {
		payload, stored = src[sumSize:], src
	}
	if got, want := s.sum(payload), binary.LittleEndian.Uint32(stored); got != want {
		return nil, fmt.Errorf("checksum is %08x where %08x was stored", got, want)
	}
	return payload, nil
}

func (s sumStage) encode(dst, src []byte, _ form) ([]byte, error) {
	dst = slices.Grow(dst, len(src)+sumSize)
	if s.atStart {
		return append(binary.LittleEndian.AppendUint32(dst, s.sum(src)), src...), nil
	}
	return binary.LittleEndian.AppendUint32(append(dst, src...), s.sum(src)), nil
}
