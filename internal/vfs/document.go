package vfs

import (
	"context"
	"errors"
	"slices"
	"sync"
	"syscall"
	"time"

	"github.com/zarrfs/zarrfs/internal/arrayio"
	"github.com/zarrfs/zarrfs/internal/metadata"
	"github.com/zarrfs/zarrfs/internal/store"
	"github.com/zarrfs/zarrfs/internal/vfs/edit"
	"github.com/zarrfs/zarrfs/internal/view"
)

// errNoText is quiet, because a shell closes one descriptor of "> FILE" before the command writes.
const errNoText = quietError(syscall.EINVAL)

// document is NAME.json or group.json in a writable mount.
//
// Every lookup gives a new one, so each open(2) has a text and a length of its own. Nobody
// sees a file that is half written, and two writers never mix their bytes.
type document struct {
	*computed
	id ID

	mu      sync.Mutex
	text    []byte // shared with others until it is dirty
	start   []byte // what the text was when it was last clean
	dirty   bool
	read    bool  // a caller has read start
	written int64 // so many of its first bytes are the writer's own
	writer  program
	handles int
	saved   bool  // start is a writer's, and no longer the store's
	failure error // of saving this very text
}

var _ File = (*document)(nil)

func (f *FS) isDocument(e entry) bool {
	return f.Writable() && e.kind != nil && e.kind.Name == jsonKind
}

// documentOf is for Lookup.
func (f *FS) documentOf(ctx context.Context, e entry, path string) (Node, error) {
	if f.documents.isBeingReplaced(ctx, path) {
		return nil, errNoEntry
	}
	defer f.noteLookup(ctx, e, time.Now())
	return f.newDocument(ctx, e, path)
}

func (f *FS) newDocument(ctx context.Context, e entry, path string) (*document, error) {
	shown, err := f.viewOf(ctx, subject{entry: e}, path)
	if err != nil {
		return nil, err
	}
	text, _ := shown.built.content.(view.Bytes)
	return &document{computed: shown, id: f.newID(shown.built.id.Inode), text: text, start: text}, nil
}

func (d *document) size() int64 {
	d.mu.Lock()
	defer d.mu.Unlock()
	return int64(len(d.text))
}

// own gives the view's attributes the document's. Whoever may change the node may write it.
func (d *document) own(a Attr) Attr {
	writable := Attr{Mode: 0o666}
	d.fs.restrict(&writable, d.built.node.Path)
	a.ID, a.Size, a.Mode = d.id, d.size(), a.Mode|writable.Mode&writeBits
	return a
}

func (d *document) Attr() Attr                    { return d.own(d.computed.Attr()) }
func (d *document) Stat(ctx context.Context) Attr { return d.own(d.computed.Stat(ctx)) }

// Change sets the length. Without a handle that alone could never leave a sound text.
func (d *document) Change(_ context.Context, c Change) error {
	if c.Size == nil {
		return nil
	}
	d.mu.Lock()
	defer d.mu.Unlock()
	if d.handles == 0 && *c.Size != int64(len(d.text)) {
		return refuse(syscall.EINVAL, "the file would not be JSON")
	}
	return d.resize(*c.Size)
}

// resize precedes every change to the text.
func (d *document) resize(size int64) error {
	if size > metadata.MaxDocumentSize {
		return refusalError{syscall.EFBIG, metadata.ErrTooLarge}
	}
	if !d.dirty {
		d.text, d.dirty, d.written = slices.Clone(d.text[:min(size, int64(len(d.text)))]), true, 0
	}
	d.text = append(d.text, make([]byte, max(0, size-int64(len(d.text))))...)[:size]
	d.failure = nil
	return nil
}

func (d *document) Open(ctx context.Context, flags uint32) (Handle, error) {
	shown, err := d.computed.Open(ctx, syscall.O_RDONLY)
	if err != nil {
		return nil, err
	}
	h := &documentHandle{Handle: shown, document: d, writing: isWriting(flags), appends: flags&syscall.O_APPEND != 0}
	d.mu.Lock()
	defer d.mu.Unlock()
	if h.writing {
		d.handles++
	}
	return h, nil
}

// commit saves the text, if it has changed.
func (d *document) commit() error {
	d.mu.Lock()
	defer d.mu.Unlock()
	switch {
	case !d.dirty:
		return nil
	case len(d.text) == 0:
		return errNoText
	case isRefusal(d.failure):
		return reported(d.failure)
	}
	s := saving{text: d.text, writer: d.writer, opened: d.start}
	// A writer that has taken nothing from this open has its text from an earlier one.
	if d.read || d.saved || d.written < int64(len(d.text)) {
		s.earlier = d.start
	}
	if d.read {
		s.comparison = metadata.Exactly
	}
	if d.failure = d.fs.save(context.Background(), d.built.entry, s); d.failure == nil {
		d.start, d.dirty, d.saved = d.text, false, true
	}
	return d.failure
}

// renew follows a lock, after which reads see what the store has.
func (d *document) renew() {
	ctx := d.fs.catalog.Fresh(context.Background())
	node, err := d.fs.catalog.Lookup(ctx, d.built.node.Path)
	if err != nil || node.IsArray != d.built.node.IsArray {
		return
	}
	now, err := d.fs.newDocument(ctx, entry{node, d.built.kind}, d.Path())
	d.mu.Lock()
	defer d.mu.Unlock()
	if err == nil && now.text != nil && !d.dirty {
		d.text, d.start, d.read, d.saved = now.text, now.text, false, false
	}
}

// documentHandle is one open of a document.
type documentHandle struct {
	Handle           // of the view
	document         *document
	writing, appends bool
}

func (h *documentHandle) Size() int64 { return h.document.size() }

func (h *documentHandle) Read(ctx context.Context, p []byte, off int64, _ Route, _ *arrayio.Loan) (int, error) {
	d := h.document
	d.mu.Lock()
	defer d.mu.Unlock()
	if !d.read && !d.dirty && !d.saved {
		d.read = true
		d.fs.documents.noteRead(d.built.entry, programOf(ctx), d.text)
	}
	return d.fs.served(copy(p, d.text[min(off, int64(len(d.text))):]), nil)
}

func (h *documentHandle) Write(ctx context.Context, p []byte, off int64, route Route) error {
	d := h.document
	d.mu.Lock()
	defer d.mu.Unlock()
	if h.appends && route == Direct {
		off = int64(len(d.text))
	}
	end := min(off, metadata.MaxDocumentSize) + int64(len(p))
	if err := d.resize(max(end, int64(len(d.text)))); err != nil {
		return err
	}
	if d.written == 0 {
		d.writer = programOf(ctx)
	}
	if copy(d.text[off:], p); off <= d.written {
		d.written = max(d.written, end)
	}
	return nil
}

func (h *documentHandle) Flush() error {
	if !h.writing {
		return nil
	}
	return h.document.commit()
}

func (h *documentHandle) Sync() error { return h.document.commit() }

// Release saves what a mapping has written. A text that the store has failed to take is kept.
func (h *documentHandle) Release() error {
	d := h.document
	if err := h.Handle.Release(); err != nil || !h.writing {
		return err
	}
	err := d.commit()
	d.mu.Lock()
	defer d.mu.Unlock()
	switch d.handles--; {
	case d.handles > 0 || err == nil:
		return nil
	case errors.Is(err, errNoText):
		return refuse(syscall.EINVAL, "the file was left empty, which is not JSON; nothing has changed")
	case isRefusal(err):
		return err
	}
	return errors.Join(err, d.fs.stageText(d.Path()+".unsaved", d.text, false))
}

func (h *documentHandle) Locks() *Locks {
	l := h.Handle.Locks()
	l.handle, l.distrust, l.private = h, h.document.renew, func() bool { return true }
	return l
}

// stageText makes a staged file. Unless it may replace another, it takes a name that is free.
func (f *FS) stageText(path string, text []byte, replace bool) error {
	for !replace && f.pending.get(path) != nil {
		path += "~"
	}
	file := f.newStaged(path)
	w := file.NewWriter()
	err := errors.Join(w.WriteAt(text, 0), w.Release())
	if err == nil {
		err = f.dropPending(path)
	}
	if err == nil {
		err = f.pending.add(path, file)
	}
	if err != nil {
		return errors.Join(err, file.Discard())
	}
	return file.Moved()
}

// backUp serves editors that rename a file before they write it anew. The new name gets a
// staged copy, and the document stays.
func (d *Dir) backUp(ctx context.Context, e entry, name string, to *Dir, newName string) error {
	if other, err := to.resolve(ctx, newName); err != nil {
		return err
	} else if _, isArray := to.newArrayPath(newName); isArray || other.node != nil {
		return errImmovable
	}
	if err := checkNewName(newName); err != nil {
		return err
	}
	shown, err := d.fs.newDocument(ctx, e, store.Join(d.path, name))
	if err != nil {
		return err
	}
	return d.fs.stageText(store.Join(to.path, newName), shown.text, true)
}

// recreate is Create for a document that the caller has been allowed to unlink.
func (d *Dir) recreate(ctx context.Context, name string, flags uint32) (File, Handle, error) {
	e, err := d.resolve(ctx, name)
	if err != nil {
		return nil, nil, err
	}
	if !d.fs.isDocument(e) {
		return nil, nil, ErrOutdated
	}
	made, err := d.fs.newDocument(ctx, e, store.Join(d.path, name))
	if err != nil {
		return nil, nil, err
	}
	made.text, made.dirty = nil, true
	h, err := made.Open(ctx, flags)
	if errors.Is(err, ErrOutdated) { // Only the first try is, and the text is the caller's anyway.
		h, err = made.Open(ctx, flags)
	}
	return made, h, err
}

// textOf returns the bytes of a staged file that could be a document.
func textOf(f *file) ([]byte, error) {
	s := f.Status()
	if s.Phase != edit.Staged {
		return nil, ErrOutdated
	}
	if s.Length > metadata.MaxDocumentSize {
		return nil, refusalError{syscall.EFBIG, metadata.ErrTooLarge}
	}
	text := make([]byte, s.Length)
	n, err := f.ReadAt(text, 0, func(edit.Body, []byte, int64) error { return ErrOutdated })
	return text[:n], err
}
