package tiff

import (
	"bytes"
	"fmt"
	"math/rand/v2"
	"runtime"
	"strings"
	"testing"

	"github.com/zarrfs/zarrfs/internal/view"
	"github.com/zarrfs/zarrfs/internal/view/viewtest"
)

func open(s *viewtest.Store, kind view.Kind, path string) reader {
	r := reader{s, s.Build(kind, path), classic}
	if r.uint(2, 1) == int64(big.magic[2]) {
		r.flavour = big
	}
	return r
}

// item returns word i of an entry.
func (r reader) item(e [2]int64, i int64) int64 {
	if e[0] == 1 {
		return e[1]
	}
	return r.uint(e[1]+i*int64(r.word), r.word)
}

// element returns one of a directory whose planes are separate and have two bytes to a pixel.
func (r reader) element(tags map[int64][2]int64, band, y, x int64) []byte {
	height, width := tags[tagTileLength][1], tags[tagTileWidth][1]
	down, across := (tags[tagHeight][1]+height-1)/height, (tags[tagWidth][1]+width-1)/width
	tile := (band*down+y/height)*across + x/width
	return r.s.Read(r.file, r.item(tags[tagTileOffsets], tile)+2*(y%height*width+x%width), 2)
}

func (r reader) text(e [2]int64) string { return string(r.s.Read(r.file, e[1], e[0]-1)) }

func TestTilesHoldTheElements(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	for range 40 {
		shape := []int64{1 + random.Int64N(3), 1 + random.Int64N(400), 1 + random.Int64N(400)}
		chunks := []int64{2, 1 + random.Int64N(300), 8 + 8*random.Int64N(30)}
		isMap, attributes := random.IntN(2) == 0, "{}"
		if isMap {
			attributes = `{"proj:code": "EPSG:4326"}`
		}
		s := viewtest.New(t)
		s.Chunked("a", "<u2", attributes, shape, chunks)
		r := open(s, Tiled, "a")
		tags, next := r.page(r.first())
		if tags[tagTileWidth][1]%16 != 0 || tags[tagTileLength][1]%16 != 0 || r.item(tags[tagTileByteCounts], 0)%1024 != 0 || s.Reads.Load() != 0 {
			t.Fatalf("%v in %v: opening took %d reads and found %v", shape, chunks, s.Reads.Load(), tags)
		}
		for z := range shape[0] {
			band := z
			if !isMap && z > 0 {
				band = 0
				tags, next = r.page(next)
			}
			for y, x := shape[1]-1, shape[2]-1; y+x > 0; y, x = random.Int64N(y+1), random.Int64N(x+1) {
				if !bytes.Equal(r.element(tags, band, y, x), viewtest.Pattern("a", 2*((z*shape[1]+y)*shape[2]+x), 2)) {
					t.Fatalf("%v in %v: element %d, %d, %d is wrong", shape, chunks, z, y, x)
				}
			}
		}
		if next != 0 {
			t.Fatalf("%v in %v: there are too many pages", shape, chunks)
		}
	}
}

func TestAnyRangeOfSpacedTilesIsRight(t *testing.T) {
	s := viewtest.New(t)
	s.Chunked("a", "<u2", "{}", []int64{90, 230}, []int64{32, 80})
	r := open(s, Tiled, "a")
	tags, _ := r.page(r.first())
	size, stride := r.item(tags[tagTileByteCounts], 0), r.item(tags[tagTileOffsets], 1)-gap
	if size != 32*80*2 || stride != 2*blockSize {
		t.Fatalf("tiles of %d bytes lie %d apart", size, stride)
	}
	whole, random := s.Read(r.file, gap, 9*stride), rand.New(rand.NewPCG(3, 4))
	for range 200 {
		off := random.Int64N(9 * stride)
		n := 1 + random.Int64N(9*stride-off)>>random.IntN(8)
		if !bytes.Equal(s.Read(r.file, gap+off, n), whole[off:off+n]) {
			t.Fatalf("%d bytes at %d differ", n, off)
		}
	}
}

func TestBillionsOfTilesAreNotHeld(t *testing.T) {
	s := viewtest.New(t)
	const side = 1 << 20
	s.Chunked("a", "<u2", "{}", []int64{1000, side, side}, []int64{1, 512, 512})
	var before, after runtime.MemStats
	runtime.ReadMemStats(&before)
	r := open(s, Tiled, "a")
	if runtime.ReadMemStats(&after); after.TotalAlloc-before.TotalAlloc > 8<<20 {
		t.Errorf("opening took %d bytes", after.TotalAlloc-before.TotalAlloc)
	}
	_, second := r.page(r.first())
	_, third := r.page(second)
	last, _ := r.page(r.file.Size() - (third - second))
	if !bytes.Equal(r.element(last, 0, side-1, side-1), viewtest.Pattern("a", 2*1000*side*side-2, 2)) {
		t.Error("the last element is wrong")
	}
}

func TestTilesFollowChunks(t *testing.T) {
	for chunk, want := range map[int64]int64{16: 16, 96: 96, 512: 512, 4096: 1024, 2000: 400, 121: 32, 1000: 128, 1: 32, 1 << 20: 512} {
		if got := tileSide(100_000, chunk, tileUnit, longSide, true); got != want {
			t.Errorf("chunks of %d have tiles of %d, want %d", chunk, got, want)
		}
	}
}

func pyramid(t *testing.T, scales ...string) *viewtest.Store {
	var levels []string
	for i, scale := range scales {
		levels = append(levels, fmt.Sprintf(`{"path": "%d", "coordinateTransformations": [{"scale": [%s]}]}`, i, scale))
	}
	s := viewtest.New(t)
	s.Group("", `{"multiscales": [{"axes": ["z", "y", "x"], "datasets": [`+strings.Join(levels, ",")+`]}]}`)
	return s
}

func TestEachPlaneHasTheNearestOfACoarserVolume(t *testing.T) {
	s := pyramid(t, "1,1,1", "2,2,2")
	s.Array("0", "<u2", "{}", 5, 40, 40)
	s.Array("1", "<u2", "{}", 2, 20, 20)
	ome, plain := open(s, OMEPyramid, ""), open(s, Pyramid, "")
	_, second := plain.page(plain.first())
	bands, _ := plain.page(second)
	at := ome.first()
	for z, nearest := range []int64{0, 0, 1, 1, 1} {
		var tags map[int64][2]int64
		tags, at = ome.page(at)
		reduced, _ := ome.page(ome.item(tags[tagSubIFDs], 0))
		want := viewtest.Pattern("1", 2*(nearest*400+3*20+4), 2)
		if !bytes.Equal(ome.element(reduced, 0, 3, 4), want) || !bytes.Equal(plain.element(bands, int64(z), 3, 4), want) {
			t.Errorf("plane %d does not have plane %d", z, nearest)
		}
	}
}

func TestALevelThatIsNoReductionIsLeftOut(t *testing.T) {
	for why, add := range map[string]func(*viewtest.Store){
		"not in the store": func(*viewtest.Store) {},
		"data type":        func(s *viewtest.Store) { s.Array("1", "<q7", "{}", 1, 20, 20) },
		"no image":         func(s *viewtest.Store) { s.Array("1", "<u2", "{}", 20) },
		"its elements":     func(s *viewtest.Store) { s.Array("1", "<u2", `{"scale_factor": 2}`, 1, 20, 20) },
		"missing data":     func(s *viewtest.Store) { s.Array("1", "<u2", `{"_FillValue": 2}`, 1, 20, 20) },
		"no smaller":       func(s *viewtest.Store) { s.Array("1", "<u2", "{}", 1, 40, 40) },
		"another range":    func(s *viewtest.Store) { s.Array("1", "<u2", "{}", 1, 20, 10) },
		"0 rasters":        func(s *viewtest.Store) { s.Group("1", "{}") },
	} {
		s := pyramid(t, "1,1,1", "1,2,2")
		s.Array("0", "<u2", "{}", 1, 40, 40)
		add(s)
		r := open(s, Pyramid, "")
		tags, next := r.page(r.first())
		if text := r.text(tags[tagDescription]); next != 0 || !strings.Contains(text, why) || !strings.Contains(s.Log.String(), why) {
			t.Errorf("%s: the next directory is at %d, and the description is %s", why, next, text)
		}
	}
}

func TestNoLevelStandsInForTheFirst(t *testing.T) {
	s := pyramid(t, "1,1,1", "1,2,2")
	s.Array("1", "<u2", "{}", 1, 20, 20)
	env, n := s.Open("")
	if _, err := Pyramid.Build(t.Context(), env, n); err == nil || !strings.Contains(err.Error(), `level "0"`) {
		t.Errorf("got %v", err)
	}
}
