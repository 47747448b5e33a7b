package vfs

import (
	"context"
	"errors"
	"slices"
	"sync"

	"github.com/zarrfs/zarrfs/internal/arrayio"
	"github.com/zarrfs/zarrfs/internal/arrays"
	"github.com/zarrfs/zarrfs/internal/vfs/edit"
	"github.com/zarrfs/zarrfs/internal/view"
	"github.com/zarrfs/zarrfs/internal/view/npy"
)

// fileKey is what a Version keeps one of its files under.
type fileKey struct {
	fs   *FS
	kind string
}

// npyKind is the one that says what its array is, and so can make one.
var npyKind = npy.Kind.Name

// makerKind stands for the .npy file that made an array in this mount.
const makerKind = "maker"

// elements is an edit.Body that can also be read.
type elements interface {
	edit.Body
	version() *arrays.Version
	lend(ctx context.Context, r *arrays.Reader, p []byte, off int64, loan *arrayio.Loan) error
}

// body is an array's elements as its raw and npy views have them.
type body struct{ *arrays.Version }

func (b body) version() *arrays.Version { return b.Version }

func (body) lend(ctx context.Context, r *arrays.Reader, p []byte, off int64, loan *arrayio.Loan) error {
	return r.Lend(ctx, p, off, loan)
}

// Commit implements edit.Body.
func (b body) Commit(off, n int64) error {
	return commitError(b.Version.Commit(context.Background(), off, n))
}

// commitError marks the failures that the commit has logged itself.
func commitError(err error) error {
	if errors.Is(err, arrays.ErrStale) {
		return err
	}
	return reported(err)
}

// Hide implements edit.Body.
func (b body) Hide(off int64) (edit.Tail, error) { return b.Version.Hide(context.Background(), off) }

// fileOf returns the file of a writable view, which has the given path.
func (f *FS) fileOf(ctx context.Context, e entry, path string) (*file, error) {
	v, err := f.arrays.Get(ctx, e.node)
	if err != nil {
		return nil, err
	}
	key, inode := fileKey{f, e.kind.Name}, inodeNumber(v.Path, e.kind.Name)
	apart := f.retries.Contains(appender(ctx, inode))
	switch known := f.shown(v, e.kind.Name); {
	case known == nil:
	case known.Parted():
		v.Files.CompareAndDelete(key, known)
	case !apart || !known.Status().Complete():
		return known, nil
	}
	content, err := e.kind.Build(ctx, view.Env{}, e.node)
	if err != nil {
		return nil, err
	}
	made := f.newFile(path, inode)
	made.File = edit.Open(made.spoolPath, content.(*view.Plain).Header, f.bodyOf(v), v.Meta.Size())
	if apart {
		made.SetApart()
		return made, nil
	}
	first, _ := v.Files.LoadOrStore(key, made)
	return first.(*file), nil
}

// shown returns the file that a Version has of some kind, or nil.
func (f *FS) shown(v *arrays.Version, kind string) *file {
	known, _ := v.Files.Load(fileKey{f, kind})
	file, _ := known.(*file)
	return file
}

// show makes a file that was written under another name, or before its array
// existed, the one of some kind. Its callers keep their Node and its pages.
func (f *file) show(v *arrays.Version, kind string) { v.Files.Store(fileKey{f.fs, kind}, f) }

// isShown reports whether the file is still one of a Version's views, or was until it parted.
func (f *file) isShown(v *arrays.Version) bool {
	return f.Parted() || slices.ContainsFunc(f.fs.kinds, func(k view.Kind) bool { return k.Writable && f.fs.shown(v, k.Name) == f })
}

// truncatedFiles holds the files of stored arrays that may be short of their length,
// and so keeps them from being forgotten.
type truncatedFiles struct {
	mu      sync.RWMutex
	byArray map[*arrays.Array][]*file
}

// note follows a truncation, and the end of a handle.
func (t *truncatedFiles) note(f *file) {
	v := f.version()
	if v == nil {
		return
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	files := slices.DeleteFunc(slices.Clone(t.byArray[v.Array]), func(other *file) bool { return other == f || !other.isTruncated() })
	if f.isTruncated() {
		files = append(files, f)
	}
	if delete(t.byArray, v.Array); len(files) > 0 {
		t.byArray[v.Array] = files
	}
}

func (f *file) isTruncated() bool {
	s := f.Status()
	return s.Phase == edit.Stored && (!s.Complete() || f.StoppedShort()) && f.version().Ended() == nil
}

// overtake precedes a write to a file. The array's other files must not take its
// bytes for a gap, nor hide them.
func (t *truncatedFiles) overtake(written *file) {
	v := written.version()
	if v == nil {
		return
	}
	t.mu.RLock()
	files := t.byArray[v.Array]
	t.mu.RUnlock()
	for _, f := range files {
		if f != written {
			f.Overtake()
		}
	}
}

func (t *truncatedFiles) clear() {
	t.mu.Lock()
	defer t.mu.Unlock()
	clear(t.byArray)
}

func (t *truncatedFiles) all() (files []*file) {
	t.mu.RLock()
	defer t.mu.RUnlock()
	for _, some := range t.byArray {
		files = append(files, some...)
	}
	return slices.DeleteFunc(files, func(f *file) bool { return !f.isTruncated() })
}
