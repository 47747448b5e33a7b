package vfs

import (
	"path/filepath"
	"slices"
	"time"

	"github.com/zarrfs/zarrfs/internal/catalog"
	"github.com/zarrfs/zarrfs/internal/metadata"
)

const (
	pageSize = 4096
	// largeBlockSize stays under what starts read-ahead. With 1 MiB, np.load's look
	// at a header decoded 25 chunks of 1 MiB; with this it decodes one.
	largeBlockSize = 128 << 10
	// copySize is how much is worth writing at once.
	copySize = 1 << 20
	// maxLasting is the most that Attr.Lasts can be.
	maxLasting = time.Second
)

func (f *FS) modifiedAt(n *catalog.Node) time.Time {
	if n.Modified.IsZero() {
		return f.started
	}
	return n.Modified
}

// blockSize returns st_blksize, which is how much Python and others read to get
// one byte. It is large only where each chunk is one run of the file: elsewhere
// a block can touch every chunk of the array.
func blockSize(meta *metadata.Array) uint32 {
	chunk := meta.Chunks.Largest()
	first := slices.IndexFunc(chunk, func(n int64) bool { return n > 1 })
	for i := first + 1; first >= 0 && i < len(chunk); i++ {
		if chunk[i] < meta.Shape[i] {
			return pageSize
		}
	}
	return largeBlockSize
}

// LocalRoot returns the store's directory or file, or "" if it is not local.
func (f *FS) LocalRoot() string {
	if s := f.catalog.Store(); !s.Traits().Remote && filepath.IsAbs(s.String()) {
		return s.String()
	}
	return ""
}
