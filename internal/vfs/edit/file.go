// Package edit holds the rules that let programs treat an array as an ordinary
// file: the kept length, zeroed gaps, the .npy header, bytes past the end, and bytes
// that belong to no array yet. It knows nothing of FUSE or of stores.
//
// A File is bound to a Body, or its bytes are in a spool. They are spooled while
// the file is staged, and while an .npy file has no whole header, because only
// the header says whether the bytes after it may be stored, and where. After a
// flush, every byte is durable either in the store or in the spool.
//
// File.mu is shared by writes that lie inside the kept length and past the
// header. Everything else that changes a file holds it alone, so a gap is zeroed
// before any write can land in it. Body methods run under it. Status and the
// reads of an array's elements take no lock, and so never wait for a store.
package edit

import (
	"errors"
	"math"
	"sync"
	"sync/atomic"
	"time"

	"github.com/zarrfs/zarrfs/internal/view/npy"
)

var (
	// ErrTooLarge means that a file would grow past the end of its array.
	ErrTooLarge = errors.New("past the end of the array, whose shape is fixed")
	// ErrMismatch means that a header or a size does not describe the array.
	ErrMismatch = errors.New("refused")
	// ErrDiscarded means that the file was removed before it was stored.
	ErrDiscarded = errors.New("the file was removed")
	// ErrOvertaken means that a gap might cover another writer's bytes.
	ErrOvertaken = errors.New("the array was written by another name since this file was truncated, so a gap cannot be zeroed")
)

// Sink takes bytes by their offsets.
type Sink interface {
	WriteAt(p []byte, off int64) error
	WriteZeros(off, n int64) error
}

// Body is the elements of an array, in the order in which a file shows them.
type Body interface {
	Sink
	// WriteChanges is WriteAt for only the bytes of p that differ from old.
	WriteChanges(p, old []byte, off int64) error
	// Hide is told of a truncation to an offset, before that takes effect.
	Hide(off int64) (Tail, error)
	// Commit makes earlier writes to n bytes at off durable, and tries again
	// whatever has failed anywhere.
	Commit(off, n int64) error
}

// Draft is the Body of a new array.
type Draft interface {
	Body
	// Publish commits everything, and lets others see the array.
	Publish() error
	// ReadAt fills p with what was written from off.
	ReadAt(p []byte, off int64) error
	// Discard removes what was written. It is never called after publication.
	Discard() error
}

// DraftFunc starts the array that a header describes.
type DraftFunc func(npy.Info) (Draft, error)

// Phase says what will become of a file's bytes.
type Phase uint8

// The phases. A file only ever moves down this list.
const (
	Staged    Phase = iota // nothing, unless the file is renamed
	Creating               // a new array, once they are all there
	Stored                 // they are edits of an array that the store has
	Discarded              // they are gone
)

// Status is one state of a file.
type Status struct {
	Phase  Phase
	Length int64 // as stat shows it; past Size, the bytes are a growth's
	Size   int64 // the full length, or zero while that is unknown
	Body   Body  // nil while the bytes are spooled
	header []byte
	// declared is the bytes of elements that a rewritten header says, which may be more than Body has.
	declared int64
}

// Complete reports whether the file is bound and has its full length.
func (s *Status) Complete() bool { return s.Body != nil && s.Length >= s.Size }

func (s *Status) headerSize() int64 { return int64(len(s.header)) }

// HeaderSize returns where the elements of the file's array start.
func (f *File) HeaderSize() int64 {
	if s := f.now.Load(); s.Body != nil {
		return s.headerSize()
	}
	return int64(len(f.storedHeader()))
}

// elements returns the size of Body.
func (s *Status) elements() int64 { return s.Size - s.headerSize() }

func (s *Status) commit(written span) error {
	size := s.elements()
	start := min(written.start, size)
	return s.Body.Commit(start, min(written.end, size)-start)
}

// span is a range of a Body.
type span struct{ start, end int64 }

func (s span) join(other span) span { return span{min(s.start, other.start), max(s.end, other.end)} }

var everything = span{0, math.MaxInt64}

// File is one writable file. It is safe for concurrent use.
type File struct {
	now     atomic.Pointer[Status] // replaced under mu
	full    atomic.Pointer[Status] // what a Stored file returns to
	hidden  atomic.Pointer[hidden] // nil unless a Stored file is short of its length
	mixed   atomic.Bool            // see StoppedShort
	unkept  unkept
	mapped  atomic.Bool // some writes came from a mapping
	closing atomic.Pointer[time.Time]

	apart  bool // see SetApart
	parted atomic.Bool
	growth atomic.Pointer[growth] // nil unless a handle has written past the end; replaced under mu
	grown  atomic.Int64           // by how much appends have raised Size; changed under mu

	mu      sync.RWMutex
	draft   DraftFunc
	spool   spool
	known   []bool // which of a spooled .npy file's first bytes were written
	writers map[*Writer]struct{}
}

func newFile(spoolPath SpoolPath, s *Status) *File {
	f := &File{spool: spool{spoolPath: spoolPath}, writers: map[*Writer]struct{}{}}
	f.set(s)
	return f
}

// Open returns the file of a stored array that has size bytes of elements. The
// header is an .npy header, or empty.
func Open(spoolPath SpoolPath, header []byte, body Body, size int64) *File {
	size += int64(len(header))
	return newFile(spoolPath, &Status{Phase: Stored, Length: size, Size: size, Body: body, header: header})
}

// Create returns an empty .npy file that will become a new array.
func Create(spoolPath SpoolPath, draft DraftFunc) *File {
	f := newFile(spoolPath, &Status{Phase: Creating})
	f.draft = draft
	return f
}

// Stage returns an empty file that lives in the scratch directory.
func Stage(spoolPath SpoolPath) *File { return newFile(spoolPath, &Status{Phase: Staged}) }

func (f *File) set(s *Status) {
	if s.Phase == Stored && s.Body != nil && s.declared <= s.elements() {
		full := *s
		full.Length = s.Size
		f.full.Store(&full)
	}
	f.store(s)
}

func (f *File) store(s *Status) {
	if f.now.Store(s); s.Complete() {
		f.hidden.Store(nil)
	}
}

func (f *File) setLength(n int64) {
	s := *f.now.Load()
	if s.Length = n; s.Complete() {
		f.mixed.Store(false)
	}
	f.store(&s)
}

// Status returns the file's present state, which the caller must not change.
func (f *File) Status() *Status { return f.now.Load() }

// Body returns the array that the file belongs to, even while its bytes are
// spooled, or nil if there is none.
func (f *File) Body() Body {
	if full := f.full.Load(); full != nil {
		return full.Body
	}
	return f.now.Load().Body
}

// ReadAt fills p from off as far as the kept length, and returns the count.
// It reads elements through the given function.
func (f *File) ReadAt(p []byte, off int64, elements func(b Body, p []byte, off int64) error) (int, error) {
	s := f.now.Load()
	if s.Body == nil || s.Length > s.Size && off+int64(len(p)) > s.Size {
		f.mu.RLock()
		defer f.mu.RUnlock()
		s = f.now.Load()
	}
	if s.Phase == Discarded {
		return 0, ErrDiscarded
	}
	p = p[:max(0, min(int64(len(p)), s.Length-off))]
	if s.Body == nil {
		return len(p), f.spool.readAt(p, off)
	}
	inside, past := s.divide(p, off)
	if len(past) > 0 {
		if err := f.growth.Load().spool.readAt(past, max(0, off-s.Size)); err != nil {
			return 0, err
		}
	}
	n := copy(inside, s.header[min(off, s.headerSize()):])
	if n == len(inside) {
		return len(p), nil
	}
	return len(p), elements(s.Body, inside[n:], off+int64(n)-s.headerSize())
}

// divide parts the bytes at an offset where the array ends.
func (s *Status) divide(p []byte, off int64) (inside, past []byte) {
	n := max(0, min(int64(len(p)), s.Size-off))
	return p[:n], p[n:]
}

// MarkMapped says that a write came from a mapping. The kernel sends those
// through any mapped handle, so from now on every close commits the whole file.
func (f *File) MarkMapped() { f.mapped.Store(true) }

// Flush commits all that was written. A new array waits until it is complete.
func (f *File) Flush() error { return f.flush(everything) }

func (f *File) flush(written span) error {
	if s := f.now.Load(); s.Phase == Stored && s.Body != nil {
		return s.commit(written)
	}
	f.mu.Lock()
	defer f.mu.Unlock()
	if err := f.assumeHeader(); err != nil {
		return err
	}
	switch s := *f.now.Load(); {
	case s.Phase == Stored:
		return f.full.Load().commit(everything)
	case s.Phase == Creating && s.Complete():
		if err := s.Body.(Draft).Publish(); err != nil {
			return err
		}
		s.Phase = Stored
		f.enter(&s)
	case s.Phase != Discarded:
		return f.keep()
	}
	return nil
}

// restore needs a file that has no growth.
func (f *File) restore() {
	if full := f.full.Load(); full != nil {
		f.dropSpool()
		f.store(full)
	}
}

// Discard removes the bytes of a file that is not Stored.
func (f *File) Discard() error {
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.now.Load().Phase == Stored {
		return nil
	}
	return f.empty(Discarded)
}

// empty drops all bytes of a file that is not Stored.
func (f *File) empty(phase Phase) error {
	f.dropSpool()
	if draft, ok := f.now.Swap(&Status{Phase: phase}).Body.(Draft); ok {
		return draft.Discard()
	}
	return nil
}

func (f *File) dropSpool() {
	f.spool.close(false)
	f.known, f.unkept.spans = nil, nil
}

// Settle waits for a release that may be about to restore the length, until
// patience has passed since the flush that announced it. The kernel sends
// RELEASE after close has returned, so a program's next call can overtake it.
func (f *File) Settle(patience time.Duration) {
	for at := f.closing.Load(); at != nil && time.Since(*at) < patience; at = f.closing.Load() {
		time.Sleep(time.Millisecond)
	}
}
