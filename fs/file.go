package fs

import (
	"context"
	"errors"
	"io"
	"io/fs"
	"path"
	"slices"
	"sync"
	"syscall"
	"time"

	"github.com/zarrfs/zarrfs/internal/vfs"
)

// readSize is the most that is asked for at once. Read-ahead expects the kernel's sizes.
const readSize = 1 << 20

// opened is what open files and directories have in common.
type opened struct {
	fs   *FS
	name string
	node vfs.Node

	mu     sync.RWMutex // shared by calls, so that Close can wait for them
	closed bool
}

func (o *opened) call(op string, do func(context.Context) error) error {
	o.mu.RLock()
	defer o.mu.RUnlock()
	if o.closed {
		return &fs.PathError{Op: op, Path: o.name, Err: fs.ErrClosed}
	}
	return o.fs.call(op, o.name, do)
}

func (o *opened) Stat() (info fs.FileInfo, err error) {
	err = o.call("stat", func(ctx context.Context) error {
		info = fileInfo{o.name, o.node.Stat(ctx)}
		return nil
	})
	return info, err
}

func (o *opened) Close() error {
	o.mu.Lock()
	defer o.mu.Unlock()
	if o.closed {
		return &fs.PathError{Op: "close", Path: o.name, Err: fs.ErrClosed}
	}
	o.closed = true
	return nil
}

type openFile struct {
	opened
	handle  vfs.Handle
	size    int64
	release func()

	seeking sync.Mutex
	offset  int64
}

func newOpenFile(f *FS, name string, node vfs.Node, handle vfs.Handle) *openFile {
	return &openFile{
		opened: opened{fs: f, name: name, node: node}, handle: handle, size: handle.Size(),
		release: f.files.Store().Own(func() { _ = handle.Release() }), // Only a writer's can fail.
	}
}

func (f *openFile) ReadAt(p []byte, off int64) (n int, err error) {
	err = f.call("read", func(ctx context.Context) error {
		if off < 0 {
			return fs.ErrInvalid
		}
		for part := range slices.Chunk(p[:max(0, min(int64(len(p)), f.size-off))], readSize) {
			got, err := f.handle.Read(ctx, part, off+int64(n), vfs.Direct, nil)
			if err != nil {
				return err
			}
			if n += got; got < len(part) {
				return io.ErrUnexpectedEOF
			}
		}
		return nil
	})
	if err == nil && n < len(p) {
		err = io.EOF
	}
	return n, err
}

func (f *openFile) Read(p []byte) (int, error) {
	f.seeking.Lock()
	defer f.seeking.Unlock()
	n, err := f.ReadAt(p, f.offset)
	if f.offset += int64(n); n > 0 && errors.Is(err, io.EOF) && f.offset == f.size {
		err = nil
	}
	return n, err
}

func (f *openFile) Seek(offset int64, whence int) (int64, error) {
	f.seeking.Lock()
	defer f.seeking.Unlock()
	err := f.call("seek", func(context.Context) error {
		from := [...]int64{io.SeekStart: 0, io.SeekCurrent: f.offset, io.SeekEnd: f.size}
		if whence < 0 || whence >= len(from) || from[whence]+offset < 0 {
			return fs.ErrInvalid
		}
		f.offset = from[whence] + offset
		return nil
	})
	return f.offset, err
}

func (f *openFile) Close() error {
	if err := f.opened.Close(); err != nil {
		return err
	}
	// A store that has begun to close releases the handle itself.
	if s := f.fs.files.Store(); s.Begin() == nil {
		defer s.End()
		f.release()
	}
	return nil
}

type openDir struct {
	opened
	dir *vfs.Dir

	reading sync.Mutex
	listing *vfs.Listing // nil before the first ReadDir; it has what is still to come
}

func (d *openDir) Read([]byte) (int, error) {
	return 0, &fs.PathError{Op: "read", Path: d.name, Err: syscall.EISDIR}
}

func (d *openDir) ReadDir(n int) (entries []fs.DirEntry, err error) {
	d.reading.Lock()
	defer d.reading.Unlock()
	err = d.call("readdir", func(ctx context.Context) (err error) {
		if d.listing == nil {
			d.listing, err = d.dir.List(ctx)
		}
		return err
	})
	if err != nil {
		return nil, err
	}
	rest := d.listing.Entries
	if n > 0 && len(rest) == 0 {
		return nil, io.EOF
	}
	if n <= 0 || n > len(rest) {
		n = len(rest)
	}
	for _, e := range rest[:n] {
		entries = append(entries, dirEntry{d.fs, d.name, e})
	}
	d.listing.Entries = rest[n:]
	return entries, nil
}

// dirEntry builds no view until it is asked for a size.
type dirEntry struct {
	fs    *FS
	dir   string
	entry vfs.Entry
}

func (e dirEntry) Name() string               { return e.entry.Name }
func (e dirEntry) IsDir() bool                { return e.entry.IsDir }
func (e dirEntry) Type() fs.FileMode          { return modeOf(e.entry.IsDir, 0) }
func (e dirEntry) Info() (fs.FileInfo, error) { return e.fs.Stat(path.Join(e.dir, e.entry.Name)) }
func (e dirEntry) String() string             { return fs.FormatDirEntry(e) }

type fileInfo struct {
	path string
	attr vfs.Attr
}

func (i fileInfo) Name() string      { return path.Base(i.path) }
func (i fileInfo) Size() int64       { return i.attr.Size }
func (i fileInfo) Mode() fs.FileMode { return modeOf(i.attr.IsDir, i.attr.Mode) }
func (i fileInfo) IsDir() bool       { return i.attr.IsDir }
func (i fileInfo) Sys() any          { return nil }
func (i fileInfo) String() string    { return fs.FormatFileInfo(i) }

func (i fileInfo) ModTime() time.Time {
	if i.attr.Guessed {
		return time.Time{}
	}
	return i.attr.Modified
}

func modeOf(isDir bool, permissions uint32) fs.FileMode {
	if isDir {
		return fs.ModeDir | fs.FileMode(permissions)
	}
	return fs.FileMode(permissions)
}
