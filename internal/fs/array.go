package fs

import (
	"context"
	"errors"
	"slices"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/zarrfs/zarrfs/internal/arrayio"
	"github.com/zarrfs/zarrfs/internal/catalog"
	"github.com/zarrfs/zarrfs/internal/fs/edit"
	"github.com/zarrfs/zarrfs/internal/store"
	"github.com/zarrfs/zarrfs/internal/view"
	"github.com/zarrfs/zarrfs/internal/view/npy"
	"github.com/zarrfs/zarrfs/internal/writeback"
	"github.com/zarrfs/zarrfs/internal/zarr"
)

// The kinds that can be written.
const (
	rawKind = "raw"
	npyKind = "npy"
)

func isEditable(k *view.Kind) bool { return k.Name == rawKind || k.Name == npyKind }

// lookInterval is how long an open file may go on reading a local array that
// another program has removed or replaced.
const lookInterval = 20 * time.Millisecond

var (
	errDeleted  = refuse(syscall.ESTALE, "the array was deleted")
	errOutlived = refuse(syscall.ESTALE, "another program has removed the array, or changed its type, grid or codecs")
)

// elements is an edit.Body that can also be read.
type elements interface {
	edit.Body
	home() *array
	readAt(ctx context.Context, r *arrayio.Reader, p []byte, off int64) error
}

// array is one array for as long as its layout and shape last. All its views
// share it, and so one cache and one set of unsaved bytes.
type array struct {
	fs       *FS
	stored   *arrayio.Array
	unsaved  atomic.Pointer[writeback.Array] // nil until it is first written
	modified atomic.Int64                    // in Unix nanoseconds
	drafted  atomic.Bool                     // the store has no metadata for it yet
	deleted  atomic.Bool
	replaced atomic.Bool  // by a new array, which must not get its unsaved bytes
	outlived atomic.Bool  // the latest look found it removed or replaced
	looked   atomic.Int64 // when that was, as a time.Duration since the mount began
	maker    *file        // the .npy file that it was made from, if in this mount
	writing  sync.RWMutex // shared by writes, so that drop can wait for them

	// These are guarded by fs.arrays.mu.
	users   int
	dropped bool      // from the table
	seen    time.Time // when the metadata last changed

	mu    sync.Mutex // guards files, and the making of unsaved
	files map[string]*file
}

func (f *FS) newArray(n *catalog.Node) *array {
	a := &array{fs: f, stored: f.cfg.Engine.Open(f.cfg.Catalog.Store(), n.Path, n.Array), files: map[string]*file{}}
	a.modified.Store(f.started.UnixNano())
	a.looked.Store(-int64(lookInterval))
	return a
}

func (a *array) home() *array { return a }

func (a *array) matches(meta *zarr.Array) bool {
	own := a.stored.Meta
	return meta == own || meta != nil && slices.Equal(own.Shape, meta.Shape) && own.SameLayout(meta)
}

// file returns the array's raw or npy file, which has the given path.
func (a *array) file(kind, path string) *file {
	a.mu.Lock()
	defer a.mu.Unlock()
	if a.files[kind] == nil {
		meta := a.stored.Meta
		var header []byte
		if kind == npyKind {
			header = npy.Header(meta.Type, meta.Shape)
		}
		a.files[kind] = a.fs.newFile(path, inodeNumber(a.stored.Path, kind), edit.Open(a.fs.cfg.Scratch, header, a, meta.Size()))
	}
	return a.files[kind]
}

// show makes a file that was written under another name, or before the array
// existed, one of its views. The kernel keeps that file's inode and pages.
func (a *array) show(kind string, f *file) {
	a.mu.Lock()
	defer a.mu.Unlock()
	a.files[kind] = f
}

func (a *array) shownFiles() (files []*file) {
	a.mu.Lock()
	defer a.mu.Unlock()
	for _, f := range a.files {
		files = append(files, f)
	}
	return files
}

// restoreOthers lets the other view show what was written through this one, and
// keeps it from zeroing those bytes as a gap.
func (a *array) restoreOthers(written *file) {
	for _, f := range a.shownFiles() {
		if f != written {
			f.Restore()
		}
	}
}

// checkWritable returns why the array cannot be stored faithfully, or nil.
func (a *array) checkWritable() error {
	chain := a.stored.Meta.Codec
	if err := chain.ReadOnly(); err != nil {
		return refuse(syscall.EACCES, "the array is read-only: %w", err)
	}
	if name := chain.Lossy(); name != "" && !a.fs.cfg.AllowLossy {
		return refuse(syscall.EACCES, "the array is read-only without --allow-lossy: %q would alter its values", name)
	}
	return nil
}

// write runs a change to the array's unsaved bytes.
func (a *array) write(do func(*writeback.Array) error) error {
	a.writing.RLock()
	defer a.writing.RUnlock()
	if a.deleted.Load() {
		return errDeleted
	}
	err := do(a.writes())
	now := time.Now().UnixNano()
	a.modified.Store(now)
	a.fs.modified.Store(now)
	return err
}

func (a *array) writes() *writeback.Array {
	if w := a.unsaved.Load(); w != nil {
		return w
	}
	a.mu.Lock()
	defer a.mu.Unlock()
	if a.unsaved.Load() == nil {
		a.unsaved.Store(a.fs.cfg.Writes.Open(a.stored, writeback.Options{Current: a.current}))
	}
	return a.unsaved.Load()
}

func (a *array) current(ctx context.Context) (*zarr.Array, error) {
	if a.replaced.Load() {
		return nil, nil
	}
	if a.drafted.Load() {
		return a.stored.Meta, nil
	}
	node, err := a.fs.cfg.Catalog.Refresh(ctx, a.stored.Path)
	if errors.Is(err, store.ErrNotFound) {
		return nil, nil
	}
	if err != nil {
		return nil, err
	}
	return node.Array, nil
}

// WriteAt implements edit.Body.
func (a *array) WriteAt(p []byte, off int64) error {
	return a.write(func(w *writeback.Array) error { return w.WriteAt(p, off) })
}

// WriteZeros implements edit.Body.
func (a *array) WriteZeros(off, n int64) error {
	return a.write(func(w *writeback.Array) error { return w.WriteZeros(off, n) })
}

// Commit implements edit.Body.
func (a *array) Commit(off, n int64) error {
	w := a.unsaved.Load()
	if w == nil {
		return nil
	}
	err := reported(w.FlushRange(context.Background(), off, n))
	if a.deleted.Load() {
		return errDeleted
	}
	return err
}

func (a *array) readAt(ctx context.Context, r *arrayio.Reader, p []byte, off int64) (err error) {
	if w := a.unsaved.Load(); w != nil {
		err = w.ReadAt(ctx, r, p, off)
	} else {
		err = r.ReadAt(ctx, p, off)
	}
	return a.vouch(ctx, err)
}

// lend is readAt for a reply to the kernel, which can take bytes from the cache.
func (a *array) lend(ctx context.Context, r *arrayio.Reader, p []byte, off int64, loan *arrayio.Loan) error {
	if a.unsaved.Load() != nil {
		return a.readAt(ctx, r, p, off)
	}
	return a.vouch(ctx, r.Lend(ctx, p, off, loan))
}

// vouch follows a read. If the array is gone, missing chunks may have passed for
// fill values, and another array's chunks for its own.
func (a *array) vouch(ctx context.Context, readErr error) error {
	switch {
	case a.deleted.Load():
		return errDeleted
	case (readErr == nil || ctx.Err() == nil) && a.isOutlived(ctx):
		return errOutlived
	}
	return readErr
}

// isOutlived never asks a server: cached reads must not wait for one.
func (a *array) isOutlived(ctx context.Context) bool {
	now, last := int64(time.Since(a.fs.started)), a.looked.Load()
	if !a.outlived.Load() && (now-last < int64(lookInterval) || a.drafted.Load() ||
		a.stored.Store.Traits().Remote || !a.looked.CompareAndSwap(last, now)) {
		return false
	}
	node, err := a.fs.cfg.Catalog.Refresh(ctx, a.stored.Path)
	// Unreadable metadata proves nothing: it may be half rewritten.
	outlived := errors.Is(err, store.ErrNotFound) ||
		err == nil && node.Err == nil && (node.Array == nil || !a.stored.Meta.SameLayout(node.Array))
	a.outlived.Store(outlived)
	return outlived
}

// backlog returns the number of unsaved bytes, and the latest commit's failure.
func (a *array) backlog() (int64, error) {
	if w := a.unsaved.Load(); w != nil {
		return w.Unsaved()
	}
	return 0, nil
}

// drop ends all writing to an array that is being removed.
func (a *array) drop() {
	a.deleted.Store(true)
	a.writing.Lock()
	defer a.writing.Unlock()
	if w := a.unsaved.Load(); w != nil {
		w.Discard()
	}
}
