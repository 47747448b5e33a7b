package grid

import (
	"bytes"
	"math/rand/v2"
	"slices"
	"testing"
)

// model is an array kept both whole and as chunks, element by element.
type model struct {
	Grid
	itemSize int64
	whole    []byte
	chunks   map[int64][]byte
}

func unravel(i int64, shape []int64) []int64 {
	at := make([]int64, len(shape))
	for k := len(shape) - 1; k >= 0; k-- {
		i, at[k] = i/shape[k], i%shape[k]
	}
	return at
}

func ravel(at, shape []int64) (i int64) {
	for k := range shape {
		i = i*shape[k] + at[k]
	}
	return i
}

func randomModel(t *testing.T, rng *rand.Rand) model {
	t.Helper()
	shape := make([]int64, rng.IntN(5))
	runs, sizes := make([][]Run, len(shape)), make([][]int64, len(shape))
	for k := range shape {
		shape[k] = 1 + rng.Int64N(7)
		for covered := int64(0); covered < shape[k]; {
			r := Run{Size: 1 + rng.Int64N(5), Count: 1 + rng.Int64N(4)}
			runs[k], covered = append(runs[k], r), covered+r.Size*r.Count
			sizes[k] = append(sizes[k], slices.Repeat([]int64{r.Size}, int(r.Count))...)
		}
	}
	g, err := Rectilinear(shape, runs)
	if err != nil {
		t.Fatal(err)
	}
	m := model{Grid: g, itemSize: 1 + rng.Int64N(5), chunks: map[int64][]byte{}}
	for i := range Volume(shape) {
		within, coords, chunkShape := unravel(i, shape), make([]int64, len(shape)), make([]int64, len(shape))
		for k := range shape {
			for ; within[k] >= sizes[k][coords[k]]; coords[k]++ {
				within[k] -= sizes[k][coords[k]]
			}
			chunkShape[k] = sizes[k][coords[k]]
		}
		chunk := ravel(coords, g.Counts())
		if m.chunks[chunk] == nil {
			m.chunks[chunk] = make([]byte, Volume(chunkShape)*m.itemSize)
		}
		for b := range m.itemSize {
			m.whole = append(m.whole, byte(rng.Uint32()))
			m.chunks[chunk][ravel(within, chunkShape)*m.itemSize+b] = m.whole[len(m.whole)-1]
		}
	}
	return m
}

func (m model) randomBox(rng *rand.Rand) (b Box, content []byte) {
	for _, length := range m.Shape() {
		origin := rng.Int64N(length)
		b.Origin, b.Shape = append(b.Origin, origin), append(b.Shape, 1+rng.Int64N(length-origin))
	}
	return b, m.slice(b)
}

func (m model) slice(b Box) (content []byte) {
	for i := range Volume(b.Shape) {
		at := unravel(i, b.Shape)
		for k := range at {
			at[k] += b.Origin[k]
		}
		content = append(content, m.whole[ravel(at, m.Shape())*m.itemSize:][:m.itemSize]...)
	}
	return content
}

func TestRangesMatchTheModel(t *testing.T) {
	rng := rand.New(rand.NewPCG(1, 1))
	for round := range 3000 {
		m := randomModel(t, rng)
		off := rng.Int64N(int64(len(m.whole)))
		want := m.whole[off:][:rng.Int64N(int64(len(m.whole))-off+1)]
		got, filled, element := make([]byte, len(want)), make([]byte, len(want)), m.whole[:m.itemSize]
		var size int64
		for p := range m.Range(m.itemSize, off, int64(len(want))) {
			p.Gather(got, m.chunks[p.Chunk])
			p.Fill(filled, element)
			rewritten := slices.Clone(m.chunks[p.Chunk])
			for c := range p.Runs() {
				clear(rewritten[c : c+p.Run])
			}
			if p.Scatter(rewritten, want); !bytes.Equal(rewritten, m.chunks[p.Chunk]) {
				t.Fatalf("round %d: Scatter does not undo clearing the runs", round)
			}
			size += p.Size()
		}
		if !bytes.Equal(got, want) || size != int64(len(want)) {
			t.Fatalf("round %d: %d bytes at %d of %v differ", round, len(want), off, m.Shape())
		}
		if !bytes.Equal(filled, bytes.Repeat(element, len(m.whole))[off:][:len(want)]) {
			t.Fatalf("round %d: the fill is out of phase", round)
		}
	}
}

func TestBoxesMatchTheModel(t *testing.T) {
	rng := rand.New(rand.NewPCG(2, 2))
	for round := range 3000 {
		m := randomModel(t, rng)
		box, want := m.randomBox(rng)
		gathered, placed, filled := make([]byte, len(want)), make([]byte, len(want)), make([]byte, len(want))
		for p := range m.Pieces(m.itemSize, box) {
			p.Gather(gathered, m.chunks[p.Chunk])
			p.FromElement(m.itemSize).Gather(filled, m.whole[:m.itemSize])
			m.Bounds(p.Chunk).Within(box, m.itemSize).Gather(placed, m.chunks[p.Chunk])
		}
		if !bytes.Equal(gathered, want) || !bytes.Equal(placed, want) {
			t.Fatalf("round %d: box %v of %v differs", round, box, m.Shape())
		}
		if !bytes.Equal(filled, bytes.Repeat(m.whole[:m.itemSize], int(Volume(box.Shape)))) {
			t.Fatalf("round %d: FromElement misses elements", round)
		}
	}
}

func TestBadGridsAreRefused(t *testing.T) {
	for name, c := range map[string][2][]int64{
		"ranks differ":          {{4, 4}, {2}},
		"negative length":       {{-1}, {2}},
		"zero chunk":            {{4}, {0}},
		"shape overflows":       {{1 << 40, 1 << 40}, {1, 1}},
		"empty shape overflows": {{0, 1 << 40, 1 << 40}, {1, 1, 1}},
		"chunk overflows":       {{1, 1}, {1 << 40, 1 << 40}},
	} {
		if _, err := Regular(c[0], c[1]); err == nil {
			t.Errorf("%s: accepted", name)
		}
	}
	if _, err := Rectilinear([]int64{5}, [][]Run{{{Size: 2, Count: 2}}}); err == nil {
		t.Error("accepted chunks that do not cover the axis")
	}
	g, err := Regular([]int64{0, 2}, []int64{0, 2})
	if err != nil || g.Len() != 0 {
		t.Errorf("an empty array has %d chunks: %v", g.Len(), err)
	}
	for _, b := range []Box{{[]int64{0, 1}, []int64{0, 2}}, {[]int64{0, -1}, []int64{0, 1}}, {[]int64{0, 1}, []int64{0, 1<<63 - 1}}, {}} {
		if g.Check(b) == nil {
			t.Errorf("accepted the box %v", b)
		}
	}
}
