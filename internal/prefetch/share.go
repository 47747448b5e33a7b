package prefetch

import (
	"maps"
	"slices"

	"github.com/zarrfs/zarrfs/internal/grid"
)

// Use is what one scan would like to keep in the cache.
type Use struct {
	Reader any // the open file
	File   *grid.Slabs
	Band   int64 // its offset in the file
	Bytes  int64
}

// Share is what one scan may keep in the cache.
type Share struct {
	Slab    int64 // bytes of the chunks that it is reading
	Window  int64 // bytes ahead of those
	Scans   int64 // that divide the cache
	Readers int64 // that those belong to
	Demand  int64 // the bytes with which no scan would need bands
}

// Divide returns the share of one of all the scans, given the bytes for their slabs and
// for their windows. Small slabs are kept whole, and the large ones divide the rest
// evenly. The scans in a large slab divide its part again, as each needs its own band.
func Divide(forSlabs, forWindows int64, all []Use, mine Use) Share {
	slabs, readers, rivals := map[Use]int64{}, map[any]bool{}, int64(0)
	for _, u := range all {
		at := Use{File: u.File, Band: u.Band}
		slabs[at], readers[u.Reader] = max(slabs[at], u.Bytes), true
		if u.File == mine.File && u.Band == mine.Band {
			rivals++
		}
	}
	sizes := slices.Sorted(maps.Values(slabs))
	share, left := Share{Slab: forSlabs, Scans: int64(len(all)), Readers: int64(len(readers))}, forSlabs
	for i, size := range sizes {
		share.Demand = min(share.Demand+size, grid.MaxProduct)
		if even := left / int64(len(sizes)-i); size > even {
			share.Slab, size = min(share.Slab, even), even
		}
		left -= size
	}
	// Read-ahead also gets most of what the slabs leave unused.
	share.Window = (forWindows + left*3/4) / int64(len(sizes))
	if mine.Bytes > share.Slab {
		share.Slab, share.Window = share.Slab/rivals, share.Window/rivals
	}
	return share
}
