package chain

import (
	"encoding/json"
	"fmt"
	"math"

	"github.com/zarrfs/zarrfs/internal/chain/compress"
)

// The numbers of Python's lzma module.
const (
	lzmaXZ = iota + 1
	lzmaAlone
	lzmaRaw

	filterLZMA1    = 0x4000000000000001
	maxLZMAFilters = 4
	// presetDictionary is the smallest dictionary of any preset, so a raw stream
	// that keeps to it suits them all.
	presetDictionary = 256 << 10
)

func (b *binder) lzma(p *params) error {
	settings := compress.LZMA{LC: 3, PB: 2, Dictionary: math.MaxInt32}
	var s funcStage
	format := p.between("format", lzmaXZ, lzmaXZ, lzmaRaw)
	if p.err != nil {
		return p.err
	}
	switch format {
	case lzmaXZ:
		check := choice(p, "check", -1, map[string]int{"-1": -1, "0": 0, "1": 1, "4": 4, "10": 10})
		b.onlyForWrites(p)
		s.decoder = compress.DecodeXZ
		s.encoder = func(dst, src []byte) ([]byte, error) { return settings.EncodeXZ(dst, src, check) }
		s.checked = compress.XZChecksummed
	case lzmaAlone:
		s = funcStage{decoder: compress.DecodeAlone, encoder: settings.EncodeAlone, checked: never}
	default:
		if err := readLZMAFilters(&settings, param[[]json.RawMessage](p, "filters", nil)); err != nil {
			return err
		}
		s = funcStage{decoder: settings.DecodeRaw, encoder: settings.EncodeRaw, checked: never}
	}
	b.add(s)
	return nil
}

func never([]byte) bool { return false }

func readLZMAFilters(c *compress.LZMA, filters []json.RawMessage) error {
	if len(filters) == 0 || len(filters) > maxLZMAFilters {
		return fmt.Errorf("format 3 needs from 1 to %d filters", maxLZMAFilters)
	}
	for i, raw := range filters {
		p, last := newParams(raw), i == len(filters)-1
		switch id := param[int64](p, "id", 0); {
		case id == compress.FilterDelta && !last:
			c.Deltas = append(c.Deltas, p.between("dist", 1, 1, 256))
		case (id == filterLZMA1 || id == compress.FilterLZMA2) && last:
			c.Version1, c.Dictionary = id == filterLZMA1, p.int("dict_size", presetDictionary)
			c.LC, c.LP, c.PB = p.between("lc", c.LC, 0, 4), p.between("lp", c.LP, 0, 4), p.between("pb", c.PB, 0, 4)
		default:
			return fmt.Errorf("unsupported filter %d at position %d", id, i)
		}
		if p.err != nil {
			return p.err
		}
	}
	return nil
}
