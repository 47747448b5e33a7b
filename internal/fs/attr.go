package fs

import (
	"context"
	"os"
	"path/filepath"
	"slices"
	"syscall"
	"time"

	"github.com/cespare/xxhash/v2"
	gofs "github.com/hanwen/go-fuse/v2/fs"
	"github.com/hanwen/go-fuse/v2/fuse"

	"github.com/zarrfs/zarrfs/internal/catalog"
	"github.com/zarrfs/zarrfs/internal/zarr"
)

const (
	// cacheTimeout is how long the kernel may trust a name or its attributes.
	cacheTimeout = time.Second
	pageSize     = 4096
	sectorSize   = 512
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

// inodeNumber is the same in every mount of a store. Small numbers are left for
// staged files.
func inodeNumber(path, kind string) uint64 {
	if path == "" && kind == "" {
		return fuse.FUSE_ROOT_ID
	}
	return xxhash.Sum64String(path+"\x00"+kind)>>2 | 1<<62
}

// newIdentity returns the identity of a new version of a file.
func (f *FS) newIdentity(inode uint64) gofs.StableAttr {
	return gofs.StableAttr{Mode: syscall.S_IFREG, Ino: inode, Gen: f.generation.Add(1)}
}

func (f *FS) modifiedAt(n *catalog.Node) time.Time {
	if n.Modified.IsZero() {
		return f.started
	}
	return n.Modified
}

func (f *FS) getattr(ctx context.Context, n node, name string, out *fuse.AttrOut) syscall.Errno {
	return f.serve(ctx, "stat", name, func(ctx context.Context) error {
		n.attr(ctx, &out.Attr)
		out.Ino = n.id().Ino
		out.SetTimeout(f.timeout())
		return nil
	})
}

func (f *FS) fillAttr(out *fuse.Attr, size int64, modified time.Time) {
	out.Size = uint64(size)
	// With fewer blocks, cp would look for holes and take them for zeros.
	out.Blocks = (out.Size + sectorSize - 1) / sectorSize
	out.Blksize = pageSize
	out.Nlink = 1 // which for a directory means that it has not counted its children
	out.SetTimes(&modified, &modified, &modified)
}

// blockSize returns st_blksize, which is how much Python and others read to get
// one byte. It is large only where each chunk is one run of the file: elsewhere
// a MiB can touch every chunk of the array.
func blockSize(meta *zarr.Array) uint32 {
	chunk := meta.Chunks.Largest()
	first := slices.IndexFunc(chunk, func(n int64) bool { return n > 1 })
	for i := first + 1; first >= 0 && i < len(chunk); i++ {
		if chunk[i] < meta.Shape[i] {
			return pageSize
		}
	}
	return maxRequestSize
}

// localRoot returns the store's directory or file, or "" if it is not local.
func (f *FS) localRoot() string {
	if s := f.cfg.Catalog.Store(); !s.Traits().Remote && filepath.IsAbs(s.String()) {
		return s.String()
	}
	return ""
}

// restrict sets the owner of a file that shows the nodes at some paths, and
// narrows its mode. In a mount that others can enter, the file has the owner of
// the first node in a local store, and lets nobody do more than all of them do.
func (f *FS) restrict(out *fuse.Attr, paths ...string) {
	out.Owner = f.owner
	if !f.writable() {
		out.Mode &^= 0o222
	}
	var root string
	if f.shared {
		root = f.localRoot()
	}
	if root == "" {
		out.Mode &^= 0o022
		return
	}
	for i, path := range paths {
		dir := filepath.Join(root, path)
		st := stat(dir)
		if archive := stat(root); archive != nil && archive.Mode&syscall.S_IFMT == syscall.S_IFREG {
			st = archive
			st.Mode |= st.Mode & 0o444 >> 2
		}
		if st == nil {
			out.Mode &= 0o700
			continue
		}
		if i == 0 {
			out.Owner = fuse.Owner{Uid: st.Uid, Gid: st.Gid}
		}
		bits := granted(st, out.Owner)
		out.Mode &= bits & (bits & 0o111 * 7) // A directory is no use without its search bit.
		for _, name := range []string{"zarr.json", ".zarray", ".zattrs"} {
			if st := stat(filepath.Join(dir, name)); st != nil {
				out.Mode &= granted(st, out.Owner)&0o444>>2*7 | 0o111
			}
		}
	}
}

func stat(path string) *syscall.Stat_t {
	info, err := os.Stat(path)
	if err != nil {
		return nil
	}
	return info.Sys().(*syscall.Stat_t)
}

// granted returns permissions for a file of the given owner that give nobody
// more than st does.
func granted(st *syscall.Stat_t, owner fuse.Owner) uint32 {
	user, group, other := st.Mode>>6&7, st.Mode>>3&7, st.Mode&7
	if st.Gid != owner.Gid {
		group, other = group&other, group&other
	}
	if st.Uid != owner.Uid {
		user, group, other = user&group&other, user&group, user&other
	}
	return user<<6 | group<<3 | other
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
