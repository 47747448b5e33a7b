package netcdf

import (
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	"github.com/zarrfs/zarrfs/internal/grid"
	"github.com/zarrfs/zarrfs/internal/view/viewtest"
)

func TestTileShapes(t *testing.T) {
	type ints = []int64
	for name, c := range map[string]struct {
		shape, chunk ints
		itemSize     int64
		time         bool
		want         ints
	}{
		"a step exceeds the cache":  {ints{480, 721, 1440}, ints{24, 121, 240}, 4, true, ints{2, 121, 240}},
		"tiles of whole rows":       {ints{480, 721, 1440}, ints{24, 121, 1440}, 2, true, ints{1, 121, 1440}},
		"a chunk for each step":     {ints{12, 37, 721, 1440}, ints{1, 37, 721, 1440}, 4, true, ints{1, 1, 181, 1440}},
		"chunks that fit":           {ints{24576, 40960}, ints{512, 512}, 2, false, ints{512, 512}},
		"chunks that do not":        {ints{384, 1536, 1536}, ints{96, 96, 96}, 2, false, ints{48, 96, 96}},
		"several steps fit":         {ints{9000, 100, 100}, ints{8760, 10, 10}, 4, true, ints{24, 10, 10}},
		"chunks overhang the array": {ints{3, 5}, ints{100, 100}, 8, false, ints{3, 5}},
		"a prime number of rows":    {ints{5000, 5000}, ints{1031, 1031}, 4, false, ints{1, 1031}},
		"a prime number of numbers": {ints{1 << 30}, ints{1_000_003}, 8, false, ints{62500}},
	} {
		if got := tileShape(c.shape, c.chunk, c.itemSize, c.time); !slices.Equal(got, c.want) {
			t.Errorf("%s: %v, want %v", name, got, c.want)
		}
	}
}

func TestTilesFitTheCacheAndFollowTheChunks(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	length := func() int64 { return 1 + random.Int64N(1<<random.IntN(14)) }
	for range 5000 {
		var shape, chunk []int64
		for range 1 + random.IntN(4) {
			shape, chunk = append(shape, length()), append(chunk, length())
		}
		itemSize, time := int64(1)<<random.IntN(6), random.IntN(2) == 0
		tile := tileShape(shape, chunk, itemSize, time)
		ok, slab := grid.Volume(tile)*itemSize <= readerCache, itemSize
		for i, n := range tile {
			follows := chunk[i] >= shape[i] || chunk[i]%n == 0 || n <= chunk[i]/straddlingPart
			ok = ok && n >= 1 && n <= shape[i] && follows
			if i > 0 {
				slab *= shape[i]
			}
		}
		if !ok || time && tile[0] > 2 && slab*tile[0] > readerCache {
			t.Fatalf("shape %v in chunks %v of %d bytes, time %v: tiles of %v", shape, chunk, itemSize, time, tile)
		}
	}
}

func TestAnIndexThatCannotFitLeavesItsVariableContiguous(t *testing.T) {
	s := viewtest.New(t)
	s.Array("vast", "|u1", dimensions("time", "x"), 1<<30, 1<<29)
	f := file{s, s.Build(TiledArray, "vast")}
	if size := f.object("vast").size; size != 1<<59 || !strings.Contains(f.omitted(), "not tiled") {
		t.Errorf("it has %d bytes; omitted: %q", size, f.omitted())
	}
}

func TestAnArrayThatNamesTooManyCoordinates(t *testing.T) {
	s := viewtest.New(t)
	names := make([]string, 2*maxCompanions)
	for i := range names {
		names[i] = strings.Repeat("a", 1+i%100) + strings.Repeat("b", i/100)
		s.Array(names[i], "<f4", "{}")
	}
	s.Array("x", "<f4", `{"coordinates": "`+strings.Join(names, " ")+`"}`)
	f := file{s, s.Build(Array, "x")}
	if n := len(f.object().links); n != 1+maxCompanions || !strings.Contains(f.omitted(), "too many") {
		t.Errorf("it has %d variables; omitted: %q", n, f.omitted())
	}
}
