package view_test

import (
	"bytes"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/zarrfs/zarrfs/internal/grid"
	"github.com/zarrfs/zarrfs/internal/view"
	"github.com/zarrfs/zarrfs/internal/view/viewtest"
)

func TestTransposed(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	for round := range 60 {
		order := random.Perm(2 + random.IntN(4))
		shape := make([]int64, len(order))
		for i := range shape {
			shape[i] = 1 + random.Int64N(4)
		}
		s := viewtest.New(t)
		s.Array("a", []string{"<f2", "<u4"}[round%2], "{}", shape...)
		_, n := s.Open("a")
		plain, strides := s.ReadAll(view.WideElements(n)), grid.Strides(shape, 4)
		var want []byte
		for i := range grid.Volume(shape) {
			var at int64
			for _, axis := range slices.Backward(order) {
				at, i = at+i%shape[axis]*strides[axis], i/shape[axis]
			}
			want = append(want, plain[at:at+4]...)
		}
		if !bytes.Equal(s.ReadAll(view.Transposed(n, order)), want) {
			t.Errorf("%v in the order %v is wrong", shape, order)
		}
	}
}
