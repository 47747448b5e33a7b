package vfs

import (
	"slices"
	"testing"

	"github.com/zarrfs/zarrfs/internal/grid"
	"github.com/zarrfs/zarrfs/internal/store/storetest"
)

func TestSmallestChunkOfAnIrregularGrid(t *testing.T) {
	g, err := grid.Rectilinear([]int64{20, 1 << 30}, [][]grid.Run{
		{{Size: 8, Count: 1}, {Size: 3, Count: 1}, {Size: 9, Count: 1}}, {{Size: 5, Count: 1 << 30}},
	})
	storetest.Must(t, err)
	if got := smallestChunk(g); !slices.Equal(got, []int64{3, 1}) {
		t.Errorf("got %v", got)
	}
}
