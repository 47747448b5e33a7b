package fs

import (
	"context"

	"github.com/hanwen/go-fuse/v2/fuse"
)

// flagged lets handlers see the flags of READ and WRITE, which go-fuse keeps from
// them. They travel in the caller's group, for which neither has any use.
type flagged struct{ fuse.RawFileSystem }

func (f flagged) Read(cancel <-chan struct{}, in *fuse.ReadIn, buf []byte) (fuse.ReadResult, fuse.Status) {
	in.Gid = in.ReadFlags
	return f.RawFileSystem.Read(cancel, in, buf)
}

func (f flagged) Write(cancel <-chan struct{}, in *fuse.WriteIn, data []byte) (uint32, fuse.Status) {
	in.Gid = in.WriteFlags
	return f.RawFileSystem.Write(cancel, in, data)
}

func (f flagged) Writev(cancel <-chan struct{}, in *fuse.WriteIn, data [][]byte) (uint32, fuse.Status) {
	in.Gid = in.WriteFlags
	return f.RawFileSystem.Writev(cancel, in, data)
}

func flagsOf(request context.Context) uint32 {
	caller, _ := fuse.FromContext(request)
	return caller.Gid
}

// fillsPages reports whether a READ is for the page cache. Only direct requests name
// a lock owner.
func fillsPages(request context.Context) bool { return flagsOf(request)&fuse.READ_LOCKOWNER == 0 }

// passedThroughPages is fillsPages for a WRITE.
func passedThroughPages(request context.Context) bool {
	return flagsOf(request)&fuse.WRITE_LOCKOWNER == 0
}

// isFromMapping reports whether a WRITE is the kernel's write-back of whole pages.
func isFromMapping(request context.Context) bool { return flagsOf(request)&fuse.WRITE_CACHE != 0 }
