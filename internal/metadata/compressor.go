package metadata

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"
)

const noCompressor = "none"

// levels holds each compressor's usual, lowest and highest level. One whose
// highest is zero has none.
var levels = map[string]struct{ usual, lowest, highest int }{
	"zstd": {3, 1, 22}, "blosc": {5, 0, 9}, "gzip": {5, 0, 9}, "zlib": {5, 0, 9}, "bz2": {9, 1, 9},
	"lz4": {}, noCompressor: {},
}

var (
	bloscCodecs = []string{"lz4", "lz4hc", "zstd", "zlib", "blosclz"}
	// bloscShuffles is indexed by the number that v2 uses.
	bloscShuffles = []string{"noshuffle", "shuffle", "bitshuffle"}
)

// compressor is a Template's Codec.
type compressor struct {
	name    string
	level   int
	inner   string // of Blosc
	shuffle int    // of Blosc
}

// parseCompressor reads a name and then its options, in any order.
func parseCompressor(spelling string) (compressor, error) {
	words := strings.Split(cmp.Or(strings.ToLower(spelling), "zstd"), ":")
	l, known := levels[words[0]]
	if !known {
		return compressor{}, fmt.Errorf("unknown codec %q: use one of %s",
			words[0], strings.Join(slices.Sorted(maps.Keys(levels)), ", "))
	}
	c := compressor{name: words[0], level: l.usual, inner: "lz4", shuffle: 1}
	for _, word := range words[1:] {
		level, err := strconv.Atoi(word)
		switch {
		case l.highest == 0:
			return c, fmt.Errorf("codec %s takes no options", c.name)
		case err == nil && l.lowest <= level && level <= l.highest:
			c.level = level
		case c.name != "blosc" || err == nil:
			return c, fmt.Errorf("codec %s takes a level from %d to %d, not %q", c.name, l.lowest, l.highest, word)
		case slices.Contains(bloscCodecs, word):
			c.inner = word
		case slices.Contains(bloscShuffles, word):
			c.shuffle = slices.Index(bloscShuffles, word)
		default:
			return c, fmt.Errorf("codec blosc takes a level, one of %s and one of %s, not %q",
				strings.Join(bloscCodecs, ", "), strings.Join(bloscShuffles, ", "), word)
		}
	}
	return c, nil
}

// config returns the parameters that both formats share. Blosc's shuffle is
// the caller's to add.
func (c compressor) config() Attributes {
	switch c.name {
	case "blosc":
		return Attributes{{"cname", c.inner}, {"clevel", c.level}, {"blocksize", 0}}
	case "lz4":
		return Attributes{{"acceleration", 1}}
	}
	return Attributes{{"level", c.level}}
}

// v2 does not mention zstd's checksum, because TensorStore refuses that key.
func (c compressor) v2() any {
	if c.name == noCompressor {
		return nil
	}
	members := append(Attributes{{"id", c.name}}, c.config()...)
	if c.name == "blosc" {
		members = append(members, Attribute{"shuffle", c.shuffle})
	}
	return members
}

func (c compressor) v3(itemSize int64) Attributes {
	switch c.name {
	case "zstd":
		return named(c.name, append(c.config(), Attribute{"checksum", true})...)
	case "gzip":
		return named(c.name, c.config()...)
	case "blosc":
		if itemSize > 255 {
			itemSize = 1 // as c-blosc takes it
		}
		return named(c.name, append(c.config(), Attributes{{"shuffle", bloscShuffles[c.shuffle]}, {"typesize", itemSize}}...)...)
	}
	return named("numcodecs."+c.name, c.config()...)
}
