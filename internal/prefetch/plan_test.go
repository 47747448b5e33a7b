package prefetch

import (
	"math"
	"math/rand/v2"
	"reflect"
	"testing"

	"github.com/zarrfs/zarrfs/internal/grid"
)

const mib = 1 << 20

// The layouts are at full size, since nothing is read.
var layouts = map[string]struct {
	item          int64
	shape, chunks []int64
}{
	"era":     {4, []int64{480, 721, 1440}, []int64{24, 121, 240}},
	"arco":    {4, []int64{12, 37, 721, 1440}, []int64{1, 37, 721, 1440}},
	"slide":   {2, []int64{24576, 40960}, []int64{512, 512}},
	"brain":   {2, []int64{384, 1536, 1536}, []int64{96, 96, 96}},
	"samples": {1, []int64{98304, 3, 64, 64}, []int64{1, 3, 64, 64}},
	"series":  {4, []int64{2000, 360, 720}, []int64{2000, 30, 30}},
}

// reader follows plans with a cache that forgets nothing.
type reader struct {
	item int64
	file grid.Slabs
	room Room
	scan Scan

	needed, ahead map[grid.Cell]bool // with no offset
	waited        int                // cells that were needed and had not been read ahead
	spilled       bool
	last          Plan
}

func newReader(t *testing.T, name string) *reader {
	t.Helper()
	l := layouts[name]
	g, err := grid.Regular(l.shape, l.chunks)
	if err != nil {
		t.Fatal(err)
	}
	room := Room{Share: Share{Slab: 3 << 30, Window: 2 << 30, Scans: 1, Readers: 1}, Cores: 16, Passes: 3, Limit: math.MaxInt64}
	return &reader{item: l.item, file: grid.NewSlabs(g, l.item), room: room, needed: map[grid.Cell]bool{}, ahead: map[grid.Cell]bool{}}
}

func (r *reader) read(parts []grid.Part) {
	read := NewRead(&r.file, parts)
	if r.scan.Claim(read) == 0 {
		r.scan = Scan{}
	}
	r.scan, r.last = Next(r.scan, &r.file, read, r.room)
	for piece, rows := range r.file.Pieces(parts, r.last.Height) {
		if c := (grid.Cell{Chunk: piece.Chunk, Rows: rows}); !r.needed[c] {
			if r.needed[c] = true; !r.ahead[c] {
				r.waited++
			}
		}
	}
	for _, c := range r.last.Ahead {
		r.ahead[grid.Cell{Chunk: c.Chunk, Rows: c.Rows}] = true
	}
	r.spilled = r.spilled || r.last.Spill
}

func (r *reader) stream(from, to, request int64) {
	for off := from; off < to; off += request {
		r.read(r.file.Region.Parts(r.item, off, min(request, to-off)))
	}
}

func (r *reader) wasted() (n int) {
	for c := range r.ahead {
		if !r.needed[c] {
			n++
		}
	}
	return n
}

func TestAScanWaitsOnlyAtItsStart(t *testing.T) {
	for name := range layouts {
		r := newReader(t, name)
		r.stream(0, r.file.Size, mib)
		if r.waited > 2*int(r.file.Chunks)+len(r.needed)/50 || r.wasted() > 0 || r.spilled || r.last.Height != 0 {
			t.Errorf("%s: of %d cells it waited for %d and wasted %d; spilled is %v", name, len(r.needed), r.waited, r.wasted(), r.spilled)
		}
	}
}

func TestStridedAndRandomReadsAreNeverReadAhead(t *testing.T) {
	rng := rand.New(rand.NewPCG(1, 1))
	for name := range layouts {
		r := newReader(t, name)
		r.room.Slab = 64 * mib
		for range 200 {
			off := mib + rng.Int64N(r.file.Size-2*mib)
			r.stream(off, off+1+rng.Int64N(mib), mib)
			r.scan = Scan{} // chance may put two side by side
		}
		for _, stride := range []int64{256 << 10, 4 * mib} {
			for off := 100*mib + stride; off < 400*mib; off += stride {
				r.stream(off, off+128<<10, mib)
			}
		}
		if len(r.ahead) > 0 || r.spilled {
			t.Errorf("%s: %d cells were read ahead; spilled is %v", name, len(r.ahead), r.spilled)
		}
	}
}

func TestWindowsThatOverlapInTheFileAreNoScan(t *testing.T) {
	r := newReader(t, "slide")
	for _, y := range []int64{5000, 4500} {
		r.read(grid.Parts(r.item, grid.Box{Origin: []int64{y, y}, Shape: []int64{1024, 1024}}))
	}
	if r.scan.reads != 2 || r.last.Scanning {
		t.Errorf("%d reads are a scan: %v", r.scan.reads, r.last.Scanning)
	}
}

func TestARunThatEndsWastesAnEighthAtMost(t *testing.T) {
	rng := rand.New(rand.NewPCG(2, 2))
	for name := range layouts {
		for range 10 {
			r := newReader(t, name)
			from := 1 + rng.Int64N(r.file.Size-trustAfter)
			if r.stream(from, from+rng.Int64N(trustAfter), 128<<10<<rng.IntN(4)); r.wasted() > len(r.needed)/slack {
				t.Errorf("%s from %d: %d cells were wasted beside %d", name, from, r.wasted(), len(r.needed))
			}
		}
	}
}

func TestBoxesAndRangesGetTheSameBands(t *testing.T) {
	flat, boxes := newReader(t, "series"), newReader(t, "series")
	flat.room.Slab, boxes.room.Slab = 800*mib, 800*mib
	flat.stream(0, flat.file.Size, mib)
	for step := range int64(2000) {
		boxes.read(grid.Parts(4, grid.Box{Origin: []int64{step, 0, 0}, Shape: []int64{1, 360, 720}}))
	}
	for _, r := range []*reader{flat, boxes} {
		if r.last.Passes != 3 || r.spilled || len(r.needed) > 4*int(r.file.Chunks) || r.last.Height != flat.last.Height {
			t.Errorf("%d passes in bands of %d took %d cells; spilled is %v", r.last.Passes, r.last.Height, len(r.needed), r.spilled)
		}
	}
}

func TestOnlyAScanSpills(t *testing.T) {
	for rows, want := range map[int64]bool{1: false, 200: true} {
		r := newReader(t, "series")
		r.room.Slab = 128 * mib
		if r.stream(0, rows*r.file.RowBytes, 256<<10); r.spilled != want {
			t.Errorf("after %d rows, spilled is %v", rows, r.spilled)
		}
	}
}

func TestAPromisedRegionIsReadAheadAtOnceAndNoFurther(t *testing.T) {
	r := newReader(t, "era")
	r.file = r.file.Of(grid.Region{Origin: []int64{0, 100, 300}, Shape: []int64{160, 100, 100}, Step: []int64{3, 1, 1}})
	r.scan.Promised = true
	if r.stream(0, 4096, mib); len(r.ahead) < 16 {
		t.Errorf("the first read started %d cells", len(r.ahead))
	}
	if r.stream(4096, r.file.Size, mib); len(r.needed) != 20*2 || r.wasted() > 0 {
		t.Errorf("it needed %d cells and wasted %d", len(r.needed), r.wasted())
	}
}

func TestPlansKeepToTheirRoomAndChangeNoArgument(t *testing.T) {
	rng := rand.New(rand.NewPCG(3, 3))
	for name := range layouts {
		r := newReader(t, name)
		for off := int64(0); off < 300*mib; off += mib {
			if off%(50*mib) == 0 {
				r.room.Window, r.room.Remote, r.room.Limit = rng.Int64N(512*mib), rng.IntN(2) == 0, rng.Int64N(r.file.Size)
			}
			parts := r.file.Region.Parts(r.item, off, mib)
			_, want := Next(r.scan, &r.file, NewRead(&r.file, parts), r.room)
			r.read(parts)
			n := len(r.last.Ahead)
			if int64(n)*r.file.CellBytes(r.last.Height) > r.room.Window || n > 0 && r.last.Ahead[n-1].Off >= r.room.Limit || !reflect.DeepEqual(r.last, want) {
				t.Fatalf("%s at %d: %+v for %+v", name, off, r.last, r.room)
			}
		}
	}
}

func TestLargeSlabsDivideWhatSmallOnesLeave(t *testing.T) {
	a, b := new(grid.Slabs), new(grid.Slabs)
	small, large, rival, other := Use{1, a, 0, 10}, Use{2, b, 0, 500}, Use{3, b, 0, 500}, Use{3, b, 64, 500}
	all := []Use{small, large, rival, other}
	for mine, want := range map[Use]int64{small: 50, large: 25, other: 50} {
		if got := Divide(110, 30, all, mine); got.Slab != want || got.Demand != 1010 || got.Scans != 4 || got.Readers != 3 {
			t.Errorf("%+v gets %+v", mine, got)
		}
	}
}
