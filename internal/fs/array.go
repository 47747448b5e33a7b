package fs

import (
	"context"
	"errors"
	"slices"
	"sync"
	"syscall"

	"github.com/zarrfs/zarrfs/internal/arrayio"
	"github.com/zarrfs/zarrfs/internal/arrays"
	"github.com/zarrfs/zarrfs/internal/fs/edit"
	"github.com/zarrfs/zarrfs/internal/view"
	"github.com/zarrfs/zarrfs/internal/view/npy"
)

// The kinds that can be written.
const (
	rawKind = "raw"
	npyKind = "npy"
	// makerKind is where a Version keeps the .npy file that made it in this mount.
	makerKind = "maker"
)

func isEditable(k *view.Kind) bool { return k.Name == rawKind || k.Name == npyKind }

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

// fileOf returns an array's raw or npy file, which has the given path.
func (f *FS) fileOf(v *arrays.Version, kind, path string) *file {
	if known := shown(v, kind); known != nil {
		return known
	}
	var header []byte
	if kind == npyKind {
		header = npy.Header(v.Meta.Type, v.Meta.Shape)
	}
	made := f.newFile(path, inodeNumber(v.Path, kind))
	made.File = edit.Open(made.keep, header, body{v}, v.Meta.Size())
	first, _ := v.Files.LoadOrStore(kind, made)
	return first.(*file)
}

// shown returns the file that a Version has of some kind, or nil.
func shown(v *arrays.Version, kind string) *file {
	known, _ := v.Files.Load(kind)
	f, _ := known.(*file)
	return f
}

// checkWritable returns why an array cannot be stored faithfully, or nil.
func (f *FS) checkWritable(v *arrays.Version) error {
	chain := v.Meta.Codec
	if err := chain.ReadOnly(); err != nil {
		return refuse(syscall.EACCES, "the array is read-only: %w", err)
	}
	if name := chain.Lossy(); name != "" && !f.cfg.AllowLossy {
		return refuse(syscall.EACCES, "the array is read-only without --allow-lossy: %q would alter its values", name)
	}
	return nil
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

func (t *truncatedFiles) all() (files []*file) {
	t.mu.RLock()
	defer t.mu.RUnlock()
	for _, some := range t.byArray {
		files = append(files, some...)
	}
	return slices.DeleteFunc(files, func(f *file) bool { return !f.isTruncated() })
}
