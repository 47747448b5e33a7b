package view

import (
	"sort"

	"github.com/zarrfs/zarrfs/internal/catalog"
)

// Verbatim returns the array whose C-order bytes a range of a file is, and where in them it
// starts. Those can be served without passing through the file. The array is nil if there
// is no such.
func Verbatim(f File, off, n int64) (array *catalog.Node, at int64) {
	switch f := f.(type) {
	case elements:
		return f.array, off
	case *Plain:
		return Verbatim(f.File, off, n)
	case Recoded:
		return Verbatim(f.File, off, n)
	case *Layout:
		i := sort.Search(len(f.extents), func(i int) bool { return f.extents[i].end >= off+n })
		if i < len(f.extents) && f.extents[i].start <= off {
			return Verbatim(f.extents[i].file, off-f.extents[i].start, n)
		}
	}
	return nil, 0
}
