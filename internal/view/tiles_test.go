package view_test

import (
	"bytes"
	"context"
	"errors"
	"math/rand/v2"
	"reflect"
	"slices"
	"testing"

	"github.com/zarrfs/zarrfs/internal/catalog"
	"github.com/zarrfs/zarrfs/internal/grid"
	"github.com/zarrfs/zarrfs/internal/view"
	"github.com/zarrfs/zarrfs/internal/view/viewtest"
)

func TestTilesAgreeWithIndexing(t *testing.T) {
	random := rand.New(rand.NewPCG(3, 4))
	for round := range 150 {
		order := random.Perm(random.IntN(5))
		rank := len(order)
		shape, tile := make([]int64, rank), make([]int64, rank)
		for i := range shape {
			shape[i], tile[i] = random.Int64N(7), 1+random.Int64N(4)
		}
		s := viewtest.New(t)
		s.Array("a", []string{"<f2", "<u4"}[round%2], "{}", shape...)
		_, n := s.Open("a")
		tiles, err := view.NewTiles(n, view.Tiling{Shape: tile, Order: order})
		if err != nil {
			t.Fatal(err)
		}
		plain, strides := s.ReadAll(view.WideElements(n)), grid.Strides(shape, 4)
		want := make([]byte, tiles.Len()*tiles.TileSize)
		for i := range int64(len(want) / 4) {
			number, within, at, inside := i/grid.Volume(tile), i, int64(0), true
			for k, axis := range slices.Backward(order) {
				count := grid.CeilDiv(shape[axis], tile[k])
				index := number%count*tile[k] + within%tile[k]
				number, within, at, inside = number/count, within/tile[k], at+index*strides[axis], inside && index < shape[axis]
			}
			if inside {
				copy(want[4*i:], plain[at:at+4])
			}
		}
		if !bytes.Equal(s.ReadAll(tiles), want) {
			t.Errorf("%v in the order %v and tiles of %v is wrong", shape, order, tile)
		}
	}
}

type boxRecorder struct {
	view.Source
	boxes []grid.Box
}

func (r *boxRecorder) ReadBox(ctx context.Context, array *catalog.Node, p []byte, box grid.Box) error {
	r.boxes = append(r.boxes, box)
	return r.Source.ReadBox(ctx, array, p, box)
}

func TestNeighbouringTilesAreOneBox(t *testing.T) {
	s := viewtest.New(t)
	s.Array("a", "|u1", "{}", 1<<20, 1<<20+1)
	_, n := s.Open("a")
	tiles, err := view.NewTiles(n, view.Tiling{Shape: []int64{2, 4}})
	if err != nil {
		t.Fatal(err)
	}
	src := &boxRecorder{Source: s}
	if err := tiles.ReadAt(t.Context(), src, make([]byte, 5*8), (tiles.Counts[1]-3)*8); err != nil {
		t.Fatal(err)
	}
	want := []grid.Box{{Origin: []int64{0, 1<<20 - 8}, Shape: []int64{2, 9}}, {Origin: []int64{2, 0}, Shape: []int64{2, 8}}}
	if !reflect.DeepEqual(src.boxes, want) {
		t.Errorf("read %v, want %v", src.boxes, want)
	}
}

func TestTilesRecodeAndRefuse(t *testing.T) {
	s := viewtest.New(t)
	s.Array("a", "|S1", "{}", 3)
	s.Elements["a"] = []byte("abc")
	_, n := s.Open("a")
	tiles, err := view.NewTiles(n, view.Tiling{Shape: []int64{2}, Recode: func(p []byte) error {
		copy(p, bytes.ToUpper(p))
		return nil
	}})
	if err != nil {
		t.Fatal(err)
	}
	if got := string(s.ReadAll(tiles)); got != "ABC\x00" {
		t.Errorf("got %q", got)
	}
	if _, err := view.NewTiles(n, view.Tiling{Shape: []int64{1 << 62}}); !errors.Is(err, view.ErrFileTooLarge) {
		t.Errorf("a huge tile gave %v", err)
	}
}
