package vfs

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/zarrfs/zarrfs/internal/catalog"
	"github.com/zarrfs/zarrfs/internal/metadata"
	"github.com/zarrfs/zarrfs/internal/store"
	"github.com/zarrfs/zarrfs/internal/vfs/edit"
	"github.com/zarrfs/zarrfs/internal/view/meta"
)

// saving is a text on its way into a node's metadata.
type saving struct {
	text       []byte
	writer     program
	comparison metadata.Comparison
	earlier    []byte // what the writer started from; nil to go by what it has read
	opened     []byte // what the file held at its open, for want of both
	// A text that has waited under another name was written then, and is moved by another program.
	written time.Time
	mover   program
}

func invalid(cause error) error { return refusalError{syscall.EINVAL, cause} }

// isRefusal reports whether saving the same text again is in vain.
func isRefusal(err error) bool { return err != nil && errnoOf(err) == syscall.EINVAL }

func saveError(err error) error {
	switch {
	case errors.As(err, new(catalog.SpecError)):
		return invalid(err)
	case errors.Is(err, store.ErrNotFound):
		return refusalError{syscall.ESTALE, err}
	}
	return err
}

// save applies what a writer has changed in a document.
func (f *FS) save(ctx context.Context, e entry, s saving) error {
	saved, err := meta.Parse(s.text, s.comparison)
	if err != nil {
		return invalid(err)
	}
	if s.earlier == nil {
		f.findEarlier(e, &s, saved)
	}
	if e.kind.OfGroup && e.node.IsArray {
		if saved.Repeats([]byte("{}")) {
			return nil
		}
		return refuse(syscall.EINVAL, "the store is a single array, and has no group to take attributes")
	}
	node, err := f.catalog.Edit(ctx, e.node.Path, func(n *catalog.Node) (metadata.Edit, error) {
		if n.IsArray != e.node.IsArray {
			return metadata.Edit{}, refuse(syscall.ESTALE, "another program has replaced %q", n.Path)
		}
		change, err := saved.Edit(n, s.earlier)
		if err != nil {
			err = invalid(err)
		}
		return change, err
	})
	if err == nil {
		f.documents.noteSaved(e, s.writer, s.text, node)
	}
	return saveError(err)
}

// findEarlier settles which text a writer has started from. One that comes back unchanged from
// another name or thread is meant to undo what was done since.
func (f *FS) findEarlier(e entry, s *saving, saved meta.Saved) {
	if s.earlier = f.documents.inHand(e, s.writer, s.written); s.earlier != nil && !saved.Repeats(s.earlier) {
		return
	}
	if s.earlier = f.documents.lastRead(e, s.writer, s.written); !s.written.IsZero() && saved.Repeats(s.earlier) {
		s.writer = s.mover
		s.earlier = f.documents.lastRead(e, s.writer, time.Time{})
	}
	if s.earlier == nil {
		s.earlier = s.opened
	}
}

func isJSON(name string) bool { return strings.HasSuffix(name, "."+jsonKind) }

// describedPath returns the array that a new file of this name would make, if it described one.
func describedPath(path string) (string, bool) {
	stem, ok := strings.CutSuffix(path, "."+jsonKind)
	return stem, ok && !strings.HasPrefix(path[strings.LastIndexByte(path, '/')+1:], ".")
}

// describe makes an empty array of a text that describes one, and otherwise returns no entry.
func (f *FS) describe(ctx context.Context, path string, s saving, mode uint32) (entry, error) {
	arrayPath, ok := describedPath(path)
	saved, err := meta.Parse(s.text, s.comparison)
	if !ok || err != nil || !saved.IsArray() {
		return entry{}, nil
	}
	template := metadata.Template{Format: f.cfg.Template.Format}
	if template.Model, err = f.modelFor(ctx, saved, s.writer); err != nil {
		return entry{}, err
	} else if template.Model == nil {
		template.Codec = f.cfg.Template.Codec
	}
	spec, err := saved.NewArray(template)
	if err != nil {
		return entry{}, invalid(err)
	}
	if err := f.checkArchiveMode(mode); err != nil {
		return entry{}, err
	}
	draft, err := f.arrays.Draft(ctx, arrayPath, spec)
	if err != nil {
		return entry{}, saveError(err)
	}
	if err = f.applyFirstMode(arrayPath, mode); err == nil {
		err = draft.Publish(ctx)
	}
	if err != nil {
		return entry{}, errors.Join(err, draft.Discard(ctx))
	}
	node, err := f.catalog.Refresh(ctx, arrayPath)
	if err != nil {
		return entry{}, err
	}
	f.documents.noteMade(madeArray{node, s.text, mode, s.writer, time.Now()})
	return entry{node, f.kindNamed(jsonKind, false)}, nil
}

// modelFor returns the array whose file a text was most likely copied from, or nil.
func (f *FS) modelFor(ctx context.Context, saved meta.Saved, writer program) (*metadata.Model, error) {
	var best *catalog.Node
	most := 0
	for _, node := range f.documents.recentlyRead(writer) {
		if likeness := saved.Likeness(node); likeness > most {
			best, most = node, likeness
		}
	}
	if best == nil {
		return nil, nil
	}
	model, err := f.catalog.Model(ctx, best.Path)
	if errors.Is(err, store.ErrNotFound) || errors.As(err, new(catalog.SpecError)) || err == nil && !model.Array.SameLayout(best.Array) {
		return nil, nil
	}
	return model, err
}

// saveAs gives a text the meaning that it has under a name in the directory. It returns no
// entry if that is none.
func (d *Dir) saveAs(ctx context.Context, name string, s saving, mode uint32) (entry, error) {
	if err := checkNewName(name); err != nil {
		return entry{}, err
	}
	switch e, err := d.resolve(ctx, name); {
	case err != nil:
		return entry{}, err
	case d.fs.isDocument(e):
		return e, d.fs.save(ctx, e, s)
	case e.node != nil:
		return entry{}, nil
	}
	return d.fs.describe(ctx, store.Join(d.path, name), s, mode)
}

// sequel is what a staged file has become, if it has been saved as a document while it was
// open. Later changes to it are edits.
type sequel struct {
	writer atomic.Pointer[program] // of the file's first bytes

	mu    sync.Mutex
	entry entry
	text  []byte // as it was last saved, or refused
	err   error  // that refusal
}

func (q *sequel) author() program { return *cmp.Or(q.writer.Load(), &program{}) }

// saveStaged saves a staged file under a name that ends in .json. It reports whether the
// store has taken it, and the file has then lost its own name.
func (d *Dir) saveStaged(ctx context.Context, f *file, name string, renamed bool) (bool, error) {
	q := &f.sequel
	q.mu.Lock()
	defer q.mu.Unlock()
	if f.Status().Length > metadata.MaxDocumentSize {
		return false, nil
	}
	text, err := textOf(f)
	if err != nil || q.entry.node != nil {
		return false, err
	}
	if !renamed && q.err != nil && slices.Equal(text, q.text) {
		return false, reported(q.err)
	}
	s := saving{text: text, writer: q.author()}
	if renamed {
		if s.written, s.mover = time.Now(), programOf(ctx); !f.dated.Load() {
			s.written = time.Unix(0, f.modified.Load())
		}
	}
	e, err := d.saveAs(ctx, name, s, f.mode.Load())
	if q.text, q.err = text, nil; isRefusal(err) && !renamed {
		q.err = err
	}
	if err != nil || e.node == nil {
		return false, err
	}
	q.entry = e
	if !d.fs.pending.forget(f) {
		return true, nil
	}
	return true, f.unlink()
}

// stagedHandle is a writer of a staged file.
type stagedHandle struct{ *fileHandle }

func (h stagedHandle) Write(ctx context.Context, p []byte, off int64, route Route) error {
	if off == 0 {
		h.file.sequel.writer.Store(new(programOf(ctx)))
	}
	return h.fileHandle.Write(ctx, p, off, route)
}

func (h stagedHandle) Flush() error { return h.andSave(h.fileHandle.Flush()) }
func (h stagedHandle) Sync() error  { return h.andSave(h.fileHandle.Sync()) }

// Release ends a new file that was refused, as it does a new .npy file.
func (h stagedHandle) Release() error {
	f := h.file
	f.sequel.mu.Lock()
	refused := f.sequel.err != nil
	f.sequel.mu.Unlock()
	err := h.fileHandle.Release()
	if refused && f.links.Load() == 1 && f.fs.pending.forget(f) {
		return errors.Join(err, f.unlink())
	}
	return err
}

func (h stagedHandle) andSave(err error) error {
	f := h.file
	if err != nil || f.Status().Phase != edit.Staged || !h.writer.Wrote() {
		return err
	}
	ctx := f.fs.catalog.Fresh(context.Background())
	if saved, err := f.saveSequel(ctx); saved {
		return err
	}
	path := f.Path()
	if _, ok := describedPath(path); !ok || f.fs.pending.get(path) != f {
		return nil
	}
	dir := &Dir{fs: f.fs, path: metadata.Parent(path)}
	name := path[strings.LastIndexByte(path, '/')+1:]
	// A file that was begun as a new one does not edit an array that has come since.
	if e, err := dir.resolve(ctx, name); err != nil || e.node != nil {
		if f.fs.isDocument(e) {
			return refuse(syscall.EEXIST, "the store has meanwhile gained an array named %q", e.node.Path)
		}
		return nil // A staged file outlasts the store's failures.
	}
	_, err = dir.saveStaged(ctx, f, name, false)
	return err
}

// saveSequel reports whether the file has one.
func (f *file) saveSequel(ctx context.Context) (bool, error) {
	q := &f.sequel
	q.mu.Lock()
	defer q.mu.Unlock()
	if q.entry.node == nil {
		return false, nil
	}
	text, err := textOf(f)
	if err != nil || slices.Equal(text, q.text) {
		return true, err
	}
	if err = f.fs.save(ctx, q.entry, saving{text: text, earlier: q.text, writer: q.author()}); err == nil {
		q.text = text
	}
	return true, err
}

// moveDocument serves programs that save to tmp.json and then rename it. The file has become
// an array by then, but one that holds nothing else.
func (d *Dir) moveDocument(ctx context.Context, e entry, to *Dir, newName string) error {
	made, ok := d.fs.documents.madeAs(e.node)
	if !ok || e.kind.OfGroup {
		return errImmovable
	}
	v, err := d.fs.arrays.Get(ctx, e.node)
	if err != nil {
		return err
	}
	if staysOpen(v) {
		return refuse(syscall.EBUSY, "a new array cannot be renamed while it is open, mapped or truncated")
	}
	if err := v.Commit(ctx, 0, v.Meta.Size()); err != nil {
		return commitError(err)
	}
	err = v.HandOver(func() error {
		entries, err := d.fs.catalog.Store().List(ctx, e.node.Path)
		if err != nil {
			return err
		}
		if slices.ContainsFunc(entries, func(e store.Entry) bool { return !store.IsMetadata(e.Name) }) {
			return errImmovable
		}
		s := saving{text: made.text, writer: made.writer, written: made.at, mover: programOf(ctx)}
		d.fs.documents.noteRead(e, s.writer, nil) // It is the best model.
		target, err := to.saveAs(ctx, newName, s, made.mode)
		if err == nil && target.node == nil {
			return errImmovable
		}
		return err
	})
	if err != nil {
		return err
	}
	return errors.Join(d.fs.arrays.Delete(ctx, e.node.Path), d.fs.dropPending(store.Join(to.path, newName)))
}
