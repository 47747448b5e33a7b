package grid

import (
	"bytes"
	"math/rand/v2"
	"slices"
	"testing"
)

// stepped is a random region of a random array, worked out element by element.
type stepped struct {
	grid     Grid
	region   Region
	elements [][]int64 // their coordinates, in the region's order
}

func newStepped(t *testing.T, rng *rand.Rand) (s stepped) {
	t.Helper()
	var shape, chunks []int64
	s.elements = [][]int64{nil}
	for range 1 + rng.IntN(4) {
		length, step := 1+rng.Int64N(12), 1+rng.Int64N(2)*rng.Int64N(6)
		origin := rng.Int64N(length)
		count := 1 + rng.Int64N(CeilDiv(length-origin, step))
		shape, chunks = append(shape, length), append(chunks, 1+rng.Int64N(length))
		s.region = Region{append(s.region.Origin, origin), append(s.region.Shape, count), append(s.region.Step, step)}
		var longer [][]int64
		for _, at := range s.elements {
			for i := range count {
				longer = append(longer, append(slices.Clone(at), origin+i*step))
			}
		}
		s.elements = longer
	}
	var err error
	if s.grid, err = Regular(shape, chunks); err != nil {
		t.Fatal(err)
	}
	return s
}

// place returns an element's chunk, and its number in that.
func (s stepped) place(at []int64) (chunk, n int64) {
	for axis, x := range at {
		size := s.grid.Largest()[axis]
		chunk, n = chunk*s.grid.Counts()[axis]+x/size, n*size+x%size
	}
	return chunk, n
}

func TestAnyRangeOfARegionIsCutIntoItsBytes(t *testing.T) {
	rng := rand.New(rand.NewPCG(1, 2))
	for range 500 {
		s, item := newStepped(t, rng), 1+rng.Int64N(3)
		content := func(chunk, off int64) byte { return byte(chunk*131 + off*7 + off>>8) }
		var want []byte
		for _, at := range s.elements {
			for i := range item {
				chunk, n := s.place(at)
				want = append(want, content(chunk, n*item+i))
			}
		}
		off := rng.IntN(len(want))
		want = want[off:][:1+rng.IntN(len(want)-off)]
		got, size := make([]byte, len(want)), int64(0)
		parts := s.region.Parts(item, int64(off), int64(len(want)))
		for piece := range NewSlabs(s.grid, item).Of(s.region).Pieces(parts, rng.Int64N(4)) {
			chunk := make([]byte, Volume(s.grid.Largest())*item)
			for i := range chunk {
				chunk[i] = content(piece.Chunk, int64(i))
			}
			piece.Gather(got, chunk)
			size += piece.Size()
		}
		if err := s.grid.CheckRegion(s.region); err != nil || !bytes.Equal(got, want) || size != int64(len(want)) {
			t.Fatalf("%d bytes at %d of %v in %v are wrong: %v", len(want), off, s.region, s.grid.Largest(), err)
		}
	}
}

func TestCellsComeInTheOrderOfTheirFirstUse(t *testing.T) {
	rng := rand.New(rand.NewPCG(3, 4))
	for range 500 {
		s, height := newStepped(t, rng), rng.Int64N(4)
		file := NewSlabs(s.grid, 2).Of(s.region)
		var want []Cell
		for i, at := range s.elements {
			cell := Cell{Off: 2 * int64(i)}
			if cell.Chunk, _ = s.place(at); height > 0 {
				lo := at[file.Axis] % s.grid.Largest()[file.Axis] / height * height
				cell.Rows = Rows{lo, lo + height}
			}
			if !slices.ContainsFunc(want, func(c Cell) bool { return c.Chunk == cell.Chunk && c.Rows == cell.Rows }) {
				want = append(want, cell)
			}
		}
		if got := slices.Collect(file.Cells(0, height)); !slices.Equal(got, want) {
			t.Fatalf("%v in %v, bands of %d: got %v, want %v", s.region, s.grid.Largest(), height, got, want)
		}
	}
}

func TestARegionThatStepsOutsideIsRefused(t *testing.T) {
	g, err := Regular([]int64{10}, []int64{3})
	if err != nil {
		t.Fatal(err)
	}
	for _, step := range [][]int64{{5}, {0}, {-1}, {1 << 62}, {1, 1}} {
		if g.CheckRegion(Region{[]int64{0}, []int64{3}, step}) == nil {
			t.Errorf("three elements in steps of %v fit in ten", step)
		}
	}
}
