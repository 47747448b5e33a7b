package mount

import (
	"context"
	"syscall"

	"github.com/hanwen/go-fuse/v2/fuse"

	"github.com/zarrfs/zarrfs/internal/vfs"
)

const (
	sectorSize = 512
	// A store that has no limit has endlessBlocks of blockSize, all free.
	blockSize, endlessBlocks = 4096, 1 << 38
)

func describe(a vfs.Attr, out *fuse.Attr) {
	out.Ino, out.Mode, out.Size, out.Blksize = a.Inode, typeBits(a.IsDir)|a.Mode, uint64(a.Size), a.BlockSize
	out.Owner = fuse.Owner{Uid: a.UID, Gid: a.GID}
	// With fewer blocks, cp would look for holes and take them for zeros.
	out.Blocks = (out.Size + sectorSize - 1) / sectorSize
	out.Nlink = 1 // which for a directory means that it has not counted its children
	out.SetTimes(&a.Modified, &a.Modified, &a.Modified)
}

func stat(ctx context.Context, n *inode, out *fuse.AttrOut) {
	attr := n.Stat(ctx)
	describe(attr, &out.Attr)
	out.SetTimeout(attr.Lasts)
}

func (s *server) GetAttr(_ <-chan struct{}, in *fuse.GetAttrIn, out *fuse.AttrOut) fuse.Status {
	stat(vfs.WithCaller(context.Background(), callerOf(&in.InHeader)), s.inodes.get(in.NodeId), out)
	return fuse.OK
}

func (s *server) SetAttr(_ <-chan struct{}, in *fuse.SetAttrIn, out *fuse.AttrOut) fuse.Status {
	var c vfs.Change
	if mode, ok := in.GetMode(); ok {
		c.Mode = &mode
	}
	if size, ok := in.GetSize(); ok {
		c.Size = new(int64(size))
	}
	if modified, ok := in.GetMTime(); ok {
		c.Modified = &modified
	}
	n := s.inodes.get(in.NodeId)
	if number, ok := in.GetFh(); ok && c.Size != nil { // Only files are truncated.
		c.Through = s.handles.get(number).Handle
	}
	return s.change(&in.InHeader, "change", n.Path(), func(ctx context.Context) error {
		err := n.Change(ctx, c)
		if err == nil {
			stat(ctx, n, out)
		}
		return err
	})
}

// ListXAttr finds none. The other calls for extended attributes must stay ENOSYS: the
// kernel then never sends them again, and after any other answer it would ask for
// security.capability before every write.
func (s *server) ListXAttr(<-chan struct{}, *fuse.InHeader, []byte) (uint32, fuse.Status) {
	return 0, fuse.OK
}

// StatFs reports the space of a local store's disk. Programs refuse to write to a
// file system that reports none.
func (s *server) StatFs(_ <-chan struct{}, _ *fuse.InHeader, out *fuse.StatfsOut) fuse.Status {
	*out = fuse.StatfsOut{
		Bsize: blockSize, Frsize: blockSize, NameLen: syscall.NAME_MAX,
		Blocks: endlessBlocks, Bfree: endlessBlocks, Bavail: endlessBlocks, Files: endlessBlocks, Ffree: endlessBlocks,
	}
	var disk syscall.Statfs_t
	if root := s.fs.LocalRoot(); root != "" && syscall.Statfs(root, &disk) == nil {
		out.FromStatfsT(&disk)
	}
	return fuse.OK
}
