package reorder

import (
	"bytes"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/zarrfs/zarrfs/internal/dtype"
	"github.com/zarrfs/zarrfs/internal/grid"
)

var (
	big4   = dtype.Type{Kind: dtype.Uint, Size: 4, BigEndian: true}
	small2 = dtype.Type{Kind: dtype.Uint, Size: 2}
	// types gives, for each byte of a file's element, its place in the array's.
	types = []struct {
		dtype.Type
		places []int64
	}{
		{small2, []int64{0, 1}},
		{big4, []int64{3, 2, 1, 0}},
		{dtype.Type{Kind: dtype.Complex, Size: 8, BigEndian: true}, []int64{3, 2, 1, 0, 7, 6, 5, 4}},
		{
			dtype.Type{Kind: dtype.Record, Size: 6, Fields: []dtype.Field{{Name: "a", Type: small2}, {Name: "b", Type: big4}}},
			[]int64{0, 1, 5, 4, 3, 2},
		},
	}
)

// access treats data as an array of one chunk.
func access(t *testing.T, l Layout, data []byte, write bool) Access {
	g, err := grid.Regular(l.Shape, l.Shape)
	if err != nil {
		t.Fatal(err)
	}
	return Access{
		At: func(p []byte, off int64) error {
			if write {
				copy(data[off:], p)
			} else {
				copy(p, data[off:])
			}
			return nil
		},
		Box: func(p []byte, box grid.Box) error {
			for piece := range g.Pieces(l.Type.Size, box) {
				if write {
					piece.Scatter(data, p)
				} else {
					piece.Gather(p, data)
				}
			}
			return g.Check(box)
		},
	}
}

// places returns where the array has each byte of the file.
func places(l Layout, inElement []int64) (all []int64) {
	strides := grid.Strides(l.Shape, l.Type.Size)
	for element := range grid.Volume(l.Shape) {
		start := element * l.Type.Size
		if l.Fortran {
			start = 0
			for i, length := range l.Shape {
				start, element = start+element%length*strides[i], element/length
			}
		}
		for _, place := range inElement {
			all = append(all, start+place)
		}
	}
	return all
}

func TestRangesAgainstModel(t *testing.T) {
	for seed := range uint64(500) {
		r := rand.New(rand.NewPCG(seed, 0))
		typ := types[r.IntN(len(types))]
		l := Layout{Type: typ.Type, Fortran: r.IntN(3) > 0}
		for range 1 + r.IntN(4) {
			l.Shape = append(l.Shape, 1+r.Int64N(5))
		}
		where := places(l, typ.places)
		got, want := make([]byte, len(where)), make([]byte, len(where))
		for range 10 {
			off := r.IntN(len(where))
			p := make([]byte, 1+r.IntN(len(where)-off))
			for i := range p {
				p[i] = byte(r.Uint32())
				want[where[off+i]] = p[i]
			}
			written := slices.Clone(p)
			if err := l.Write(access(t, l, got, true), p, int64(off)); err != nil || !bytes.Equal(got, want) || !bytes.Equal(p, written) {
				t.Fatalf("seed %d: writing %d bytes at %d of %+v went wrong; error %v", seed, len(p), off, l, err)
			}
			clear(p)
			if err := l.Read(access(t, l, got, false), p, int64(off)); err != nil || !bytes.Equal(p, written) {
				t.Fatalf("seed %d: reading %d bytes at %d of %+v went wrong; error %v", seed, len(p), off, l, err)
			}
		}
	}
}
