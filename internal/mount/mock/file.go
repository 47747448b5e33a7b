package mock

import (
	"errors"
	"io"
	"math"
	"os"
	"path"
	"syscall"

	"github.com/hanwen/go-fuse/v2/fuse"
)

const maxRequestSize = 1 << 20

// File is an open file. It is safe for concurrent use.
type File struct {
	// OpenFlags are the FOPEN_* flags that the file system chose.
	OpenFlags uint32
	// Interrupt, once closed, stands for a signal during every request.
	Interrupt <-chan struct{}

	call   call
	in     fuse.InHeader
	handle uint64
}

// Open is open(2). O_TRUNC is a request of its own, as it is from Linux.
func (k *Kernel) Open(name string, flags int) (*File, error) {
	var f *File
	dir, base := path.Split(name)
	err := k.run(func(c *call) error {
		parent, err := c.walk(dir)
		if err != nil {
			return err
		}
		f, err = c.open(parent, base, flags)
		return err
	})
	if err != nil {
		return nil, err
	}
	return f, nil
}

func (c *call) open(parent uint64, name string, flags int) (*File, error) {
	var out fuse.CreateOut
	node, err := c.lookup(parent, name)
	switch {
	case errors.Is(err, syscall.ENOENT) && flags&os.O_CREATE != 0:
		in := fuse.CreateIn{InHeader: c.header(parent), Flags: uint32(flags), Mode: 0o644}
		if err = asError(c.raw.Create(nil, &in, name, &out)); err == nil {
			node, flags, c.held = out.NodeId, flags&^os.O_TRUNC, append(c.held, out.NodeId)
		}
	case err == nil && flags&os.O_EXCL != 0:
		err = syscall.EEXIST
	case err == nil:
		in := fuse.OpenIn{InHeader: c.header(node), Flags: uint32(flags &^ (os.O_CREATE | os.O_TRUNC))}
		err = asError(c.raw.Open(nil, &in, &out.OpenOut))
	}
	if err != nil {
		return nil, err
	}
	f := &File{OpenFlags: out.OpenFlags, call: *c, in: c.header(node), handle: out.Fh}
	c.held = nil
	if f.OpenFlags&fuse.FOPEN_KEEP_CACHE == 0 {
		f.dropPages(0, math.MaxInt64)
	}
	if flags&os.O_TRUNC != 0 {
		// Linux sends this one without the handle.
		if err := f.setattr(fuse.SetAttrInCommon{Valid: fuse.FATTR_SIZE}); err != nil {
			f.Release()
			return nil, err
		}
	}
	return f, nil
}

// ReadAt implements io.ReaderAt. A short reply is the end of the file.
func (f *File) ReadAt(p []byte, off int64) (int, error) { return f.read(fuse.READ_LOCKOWNER, p, off) }

func (f *File) read(flags uint32, p []byte, off int64) (n int, err error) {
	for n < len(p) {
		buf := make([]byte, min(len(p)-n, maxRequestSize))
		in := fuse.ReadIn{InHeader: f.in, ReadFlags: flags, Fh: f.handle, Offset: uint64(off) + uint64(n), Size: uint32(len(buf))}
		result, status := f.call.raw.Read(f.Interrupt, &in, buf)
		if result == nil && !status.Ok() { // As in go-fuse, a result overrides an error.
			return n, asError(status)
		}
		data, status := result.Bytes(buf)
		n += copy(p[n:], data)
		result.Done()
		if !status.Ok() {
			return n, asError(status)
		}
		if len(data) < len(buf) {
			return n, io.EOF
		}
	}
	return n, nil
}

// WriteAt implements io.WriterAt.
func (f *File) WriteAt(p []byte, off int64) (int, error) {
	f.dropPages(off, off+int64(len(p)))
	return f.write(f.in, fuse.WRITE_LOCKOWNER, p, off)
}

func (f *File) write(header fuse.InHeader, flags uint32, p []byte, off int64) (n int, err error) {
	for n < len(p) {
		buf := append([]byte(nil), p[n:min(len(p), n+maxRequestSize)]...)
		in := fuse.WriteIn{InHeader: header, WriteFlags: flags, Fh: f.handle, Offset: uint64(off) + uint64(n), Size: uint32(len(buf))}
		written, status := f.call.raw.Writev(f.Interrupt, &in, [][]byte{buf})
		if status == fuse.ENOSYS { // as go-fuse's server does
			written, status = f.call.raw.Write(f.Interrupt, &in, buf)
		}
		clear(buf) // Real buffers are reused.
		if n += int(written); !status.Ok() {
			return n, asError(status)
		}
		if int(written) < len(buf) {
			return n, io.ErrShortWrite
		}
	}
	return n, nil
}

func (f *File) setattr(change fuse.SetAttrInCommon) error {
	change.InHeader = f.in
	if f.OpenFlags&fuse.FOPEN_KEEP_CACHE == 0 {
		f.dropPages(0, math.MaxInt64)
	}
	return asError(f.call.raw.SetAttr(f.Interrupt, &fuse.SetAttrIn{SetAttrInCommon: change}, &fuse.AttrOut{}))
}

// Truncate is ftruncate(2).
func (f *File) Truncate(size int64) error {
	return f.setattr(fuse.SetAttrInCommon{Valid: fuse.FATTR_SIZE | fuse.FATTR_FH, Fh: f.handle, Size: uint64(size)})
}

// Stat is fstat(2).
func (f *File) Stat() (fuse.Attr, error) {
	var out fuse.AttrOut
	err := asError(f.call.raw.GetAttr(f.Interrupt, &fuse.GetAttrIn{InHeader: f.in}, &out))
	return out.Attr, err
}

// Allocate is fallocate(2).
func (f *File) Allocate(mode uint32, off, n int64) error {
	in := fuse.FallocateIn{InHeader: f.in, Fh: f.handle, Offset: uint64(off), Length: uint64(n), Mode: mode}
	return asError(f.call.raw.Fallocate(f.Interrupt, &in))
}

// Ioctl is ioctl(2) with an argument that is read from in and written to out.
func (f *File) Ioctl(cmd uint32, in, out []byte) (int32, error) {
	request := fuse.IoctlIn{InHeader: f.in, Fh: f.handle, Cmd: cmd, InSize: uint32(len(in)), OutSize: uint32(len(out))}
	var reply fuse.IoctlOut
	err := asError(f.call.raw.Ioctl(f.Interrupt, &request, in, &reply, out))
	return reply.Result, err
}

// Sync is fsync(2), or msync(2).
func (f *File) Sync() error {
	if err := f.WriteBack(); err != nil {
		return err
	}
	return asError(f.call.raw.Fsync(f.Interrupt, &fuse.FsyncIn{InHeader: f.in, Fh: f.handle}))
}

// Flush is close(2) of a descriptor while a copy or a mapping of it remains.
func (f *File) Flush() error {
	if f.OpenFlags&fuse.FOPEN_NOFLUSH != 0 {
		return nil
	}
	if err := f.WriteBack(); err != nil {
		return err
	}
	return asError(f.call.raw.Flush(f.Interrupt, &fuse.FlushIn{InHeader: f.in, Fh: f.handle}))
}

// Release is the end of the last descriptor or mapping.
func (f *File) Release() {
	f.unmap()
	f.call.raw.Release(nil, &fuse.ReleaseIn{InHeader: f.in, Fh: f.handle})
	f.call.forget()
}

// Close is close(2) of the only descriptor.
func (f *File) Close() error {
	defer f.Release()
	return f.Flush()
}
