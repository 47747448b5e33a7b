package vfs

import (
	"context"
	"errors"
	"sync/atomic"
	"time"

	"github.com/zarrfs/zarrfs/internal/arrays"
	"github.com/zarrfs/zarrfs/internal/metadata"
	"github.com/zarrfs/zarrfs/internal/rescue"
	"github.com/zarrfs/zarrfs/internal/vfs/edit"
	"github.com/zarrfs/zarrfs/internal/vfs/pages"
)

// How long after a close of a truncated file others wait for its release; see
// edit.File.Settle. Under "cmd > file" none comes and cmd's fstat waits it out.
// A writer waits longer, because it would zero the gap if it came too soon.
const (
	statPatience  = 25 * time.Millisecond
	writePatience = 500 * time.Millisecond
)

// file is a raw or npy view, a new array, or a staged file. A rename can turn
// the last into either of the others while it is open.
type file struct {
	*edit.File
	fs       *FS
	id       ID
	path     atomic.Pointer[string]
	modified atomic.Int64 // while it has no stored array, in Unix nanoseconds
	dated    atomic.Bool  // a program has set that since the last write
	creator  Owner
	mode     atomic.Uint32 // as its creator, or a chmod, has asked
	links    atomic.Int64  // its name and its handles
	edits    atomic.Int64  // counts what may have changed its header or length, each after its end
	openers  openers
	given    pages.Given
	joining  atomic.Pointer[string] // see join
	sequel   sequel
}

// newFile returns a file for the caller to give its edit.File.
func (f *FS) newFile(path string, inode uint64) *file {
	file := &file{fs: f, id: f.newID(inode), creator: f.owner}
	file.path.Store(&path)
	file.modified.Store(time.Now().UnixNano())
	file.links.Store(1)
	file.mode.Store(0o666)
	return file
}

func (f *file) Path() string { return *f.path.Load() }

// spoolPath is the file's edit.SpoolPath.
func (f *file) spoolPath() (*rescue.Dir, string) { return f.fs.arrays.Rescue(), f.Path() }

// version returns the array or the draft that the file belongs to, or nil.
func (f *file) version() *arrays.Version {
	if body := f.Body(); body != nil {
		return body.(elements).version()
	}
	return nil
}

// lastModified is the file's modification time, which an array's views share.
func (f *file) lastModified(ctx context.Context) (_ time.Time, guessed bool) {
	if f.Status().Phase != edit.Stored {
		return time.Unix(0, f.modified.Load()), false
	}
	v := f.version()
	if at, known := v.Modified(ctx); known {
		return at, false
	}
	return arrays.Later(f.openers.guess(ctx), v.Written()), true
}

func (f *file) setModified(ctx context.Context, at time.Time) {
	f.modified.Store(at.UnixNano())
	f.dated.Store(true)
	f.passTimeOn(ctx)
}

// passTimeOn gives the file's array, if it has one, the time that a program set.
func (f *file) passTimeOn(ctx context.Context) {
	if v := f.version(); v != nil && f.dated.Load() {
		v.SetModified(ctx, time.Unix(0, f.modified.Load()))
	}
}

// unlink ends a pending file that has lost its name. A staged file lasts while
// it is open, but a new array must never be published.
func (f *file) unlink() error {
	if f.links.Add(-1) == 0 || f.Status().Phase == edit.Creating {
		return f.Discard()
	}
	return f.Unlinked()
}

var _ File = (*file)(nil)

// Attr shows the kept length.
func (f *file) Attr() Attr {
	f.Settle(statPatience)
	status := f.Status()
	// Even a lossy array looks writable. The kernel would refuse an open of a
	// read-only file by itself, and nothing would say why.
	a := Attr{ID: f.id, Mode: 0o666, Size: status.Length, BlockSize: copySize, Modified: time.Now()}
	if status.Phase != edit.Stored {
		f.fs.restrict(&a, metadata.Parent(f.Path()))
		a.Mode, a.Owner = a.Mode&f.mode.Load()&0o044|0o600, f.creator
		return a
	}
	v := f.version()
	a.BlockSize = blockSize(v.Meta)
	f.fs.restrict(&a, v.Path)
	return a
}

func (f *file) Stat(ctx context.Context) Attr {
	modified, guessed := f.lastModified(ctx)
	a := f.Attr()
	a.Modified, a.Guessed = modified, guessed
	// Another shape is another file, so only a write changes the size. A guess suits
	// one caller, and other users must lose their access at once.
	if !f.fs.arrays.Writable() && !guessed && !f.fs.cfg.Shared {
		a.Lasts = min(f.fs.catalog.TTL, maxLasting)
	}
	return a
}

// Change sets the length, who may read, and for a while the modification time.
func (f *file) Change(ctx context.Context, c Change) error {
	if !f.fs.Writable() {
		return errReadOnly
	}
	if c.Mode != nil {
		if err := f.setMode(*c.Mode); err != nil {
			return err
		}
	}
	if c.Size != nil {
		return f.truncate(ctx, c.Through, *c.Size)
	}
	if c.Modified != nil {
		f.setModified(ctx, *c.Modified)
	}
	return nil
}

func (f *file) truncate(ctx context.Context, handle Handle, size int64) error {
	defer f.edits.Add(1)
	defer f.fs.truncated.note(f)
	if size > f.Status().Length {
		f.fs.truncated.overtake(f)
	}
	if staged, ok := handle.(stagedHandle); ok {
		handle = staged.fileHandle
	}
	if h, ok := handle.(*fileHandle); ok && h.writer != nil {
		return h.writer.Truncate(size)
	}
	if err := f.check(ctx, true); err != nil {
		return err
	}
	f.Settle(writePatience)
	return f.Truncate(size)
}

// check returns nil if the file may be opened: it is what its name stands for
// in the store as it is now.
func (f *file) check(ctx context.Context, writing bool) error {
	if writing && !f.fs.Writable() {
		return errReadOnly
	}
	switch f.Status().Phase {
	case edit.Staged, edit.Creating:
		return nil
	case edit.Discarded:
		return ErrOutdated
	}
	v := f.version()
	look := v.Recent
	if writing {
		look = v.Look
	}
	now, err := look(ctx)
	if errors.Is(err, arrays.ErrStale) || err == nil && !f.isShown(v) {
		return ErrOutdated
	}
	if err != nil {
		return err
	}
	// The kernel learns of a restored length by looking the name up again.
	if err := f.fs.outdated(ctx, f.id, now != v || f.Review(ctx)); err != nil || !writing {
		return err
	}
	return v.CheckWritable()
}

func (f *file) Open(ctx context.Context, flags uint32) (Handle, error) {
	if err := f.checkOpen(ctx, flags); err != nil {
		return nil, err
	}
	return f.open(ctx, flags), nil
}

func (f *file) open(ctx context.Context, flags uint32) Handle {
	h := f.newHandle(ctx, flags)
	if h.writer != nil && f.Status().Phase == edit.Staged {
		return stagedHandle{h}
	}
	return h
}
