package fs

import (
	"path/filepath"
	"slices"
	"syscall"
	"time"

	"github.com/hanwen/go-fuse/v2/fuse"

	"github.com/zarrfs/zarrfs/internal/catalog"
	"github.com/zarrfs/zarrfs/internal/zarr"
)

const (
	// cacheTimeout is how long the kernel may trust a name or its attributes.
	cacheTimeout = time.Second
	pageSize     = 4096
	sectorSize   = 512
	// largeBlockSize stays under what starts read-ahead. With 1 MiB, np.load's look
	// at a header decoded 25 chunks of 1 MiB; with this it decodes one.
	largeBlockSize = 128 << 10
	// endlessSpace is the size, and the free space, of a store that has no limit.
	endlessSpace = 1 << 50
)

// timeout is zero where writes to one name change or remove another.
func (f *FS) timeout() time.Duration {
	if f.writable() {
		return 0
	}
	return cacheTimeout
}

func (f *FS) modifiedAt(n *catalog.Node) time.Time {
	if n.Modified.IsZero() {
		return f.started
	}
	return n.Modified
}

// getattr lets the kernel keep nothing: a file's time must never hide a change.
func getattr(n node, modified time.Time, out *fuse.AttrOut) syscall.Errno {
	n.attr(&out.Attr)
	out.Ino = n.id().Ino
	out.SetTimes(&modified, &modified, &modified)
	return 0
}

func fillAttr(out *fuse.Attr, size int64, modified time.Time) {
	out.Size = uint64(size)
	// With fewer blocks, cp would look for holes and take them for zeros.
	out.Blocks = (out.Size + sectorSize - 1) / sectorSize
	out.Blksize = pageSize
	out.Nlink = 1 // which for a directory means that it has not counted its children
	out.SetTimes(&modified, &modified, &modified)
}

// blockSize returns st_blksize, which is how much Python and others read to get
// one byte. It is large only where each chunk is one run of the file: elsewhere
// a block can touch every chunk of the array.
func blockSize(meta *zarr.Array) uint32 {
	chunk := meta.Chunks.Largest()
	first := slices.IndexFunc(chunk, func(n int64) bool { return n > 1 })
	for i := first + 1; first >= 0 && i < len(chunk); i++ {
		if chunk[i] < meta.Shape[i] {
			return pageSize
		}
	}
	return largeBlockSize
}

// localRoot returns the store's directory or file, or "" if it is not local.
func (f *FS) localRoot() string {
	if s := f.cfg.Catalog.Store(); !s.Traits().Remote && filepath.IsAbs(s.String()) {
		return s.String()
	}
	return ""
}

// statfs reports the space of a local store's disk. Programs refuse to write to
// a file system that reports none.
func (f *FS) statfs(out *fuse.StatfsOut) syscall.Errno {
	const blocks = endlessSpace / pageSize
	*out = fuse.StatfsOut{
		Bsize: pageSize, Frsize: pageSize, NameLen: syscall.NAME_MAX,
		Blocks: blocks, Bfree: blocks, Bavail: blocks, Files: blocks, Ffree: blocks,
	}
	var disk syscall.Statfs_t
	if root := f.localRoot(); root != "" && syscall.Statfs(root, &disk) == nil {
		out.FromStatfsT(&disk)
	}
	return 0
}
