// Package locks keeps the flock and fcntl locks of one mount, and makes them hold
// against every other mount on the machine. It knows nothing of FUSE, and writes
// nothing into a store.
//
// All files that show one array lock in one space. Within the mount, a space is a
// list of locks. Other mounts see that list on a board, which is the array's
// directory. A lock is taken in these steps:
//
//  1. Look for a conflict in the list, and then on the board.
//  2. Post the lock on the board.
//  3. Look at the board again. If there is a conflict now, withdraw the lock.
//
// Of two mounts that race, at least one sees the other in step 3. Both may, so
// ErrBusy can be spurious, and callers try again. No mount ever waits for another.
//
// Table.mu guards everything, and is held across calls to the directory's file
// system, but never while waiting for a lock.
package locks

import (
	"errors"
	"fmt"
	"math"
	"slices"
	"sync"
)

// maxLocks limits the ranges that are held in one space.
const maxLocks = 4096

var (
	// ErrBusy means that a conflicting lock is held, or is being taken.
	ErrBusy = errors.New("another program holds a conflicting lock")
	// ErrUnshared means that an exclusive lock would not exclude other mounts.
	ErrUnshared = errors.New("an exclusive lock would not hold against other mounts")

	errTooMany = fmt.Errorf("there are already %d locks on the array", maxLocks)
)

// Mode is the strength of a lock.
type Mode uint8

// The modes, weakest first.
const (
	Unlocked Mode = iota
	Shared
	Exclusive
)

// Range is the bytes from First to Last, inclusive.
type Range struct{ First, Last int64 }

// Everything is a whole file, however long it grows.
var Everything = Range{0, math.MaxInt64}

func (r Range) overlaps(o Range) bool { return r.First <= o.Last && o.First <= r.Last }

// without returns the parts of r that lie outside o.
func (r Range) without(o Range) (parts []Range) {
	if r.First < o.First {
		parts = append(parts, Range{r.First, min(r.Last, o.First-1)})
	}
	if r.Last > o.Last {
		parts = append(parts, Range{max(r.First, o.Last+1), r.Last})
	}
	return parts
}

// Lock is a request, or what is held as its result.
type Lock struct {
	Range
	Mode Mode
	// Flock tells the two kinds of lock apart. As on a disk, they ignore each other.
	Flock bool
	// An Owner's locks on one file replace each other, and never conflict.
	Owner  uint64
	Handle uint64 // the open file that it was taken through
	PID    uint32 // zero for a lock in another mount
}

// held is a lock in a space.
type held struct {
	Lock
	file   uint64
	layout Layout
}

func (h held) sameHolder(o held) bool {
	return h.file == o.file && h.Flock == o.Flock && h.Owner == o.Owner
}

func (h held) conflicts(o held) bool {
	switch {
	case h.Flock != o.Flock || h.sameHolder(o) || max(h.Mode, o.Mode) != Exclusive:
		return false
	case h.file == o.file && h.layout == o.layout:
		return h.overlaps(o.Range)
	}
	return h.covered().overlaps(o.covered())
}

// covered returns the lock's range in its space.
func (h held) covered() Range { return h.layout.toSpace(h.Range) }

// File is something that can be locked.
type File struct {
	ID uint64 // unique in the mount
	// Place is called under the table's lock, so that no lock is left behind in a
	// place that the file has been moved from.
	Place func() Place
}

// Table is the locks of one mount. The zero value is ready for concurrent use.
type Table struct {
	mu     sync.Mutex
	spaces map[spaceKey]*space
	byFile map[uint64]*space // only files that have locks
}

// Set takes, changes or gives up a lock, and never waits. After a failure the
// owner holds what it held before, except that a flock that cannot be upgraded is
// lost, as on Linux: two that waited to upgrade would otherwise wait for ever.
func (t *Table) Set(f File, l Lock) error {
	t.mu.Lock()
	defer t.mu.Unlock()
	if l.Mode == Unlocked {
		return t.unlock(held{Lock: l, file: f.ID})
	}
	return t.in(f, func(s *space, p Place) error {
		want := held{l, f.ID, p.Layout}
		if l.Mode == Exclusive && s.unshared != nil && !p.Alone {
			return fmt.Errorf("%w: %w", ErrUnshared, s.unshared)
		}
		if len(s.locks) >= maxLocks {
			return errTooMany
		}
		err := s.take(want)
		if l.Flock && l.Mode == Exclusive && errors.Is(err, ErrBusy) {
			return errors.Join(err, s.drop(func(h held) bool { return h.sameHolder(want) && h.Mode == Shared }))
		}
		return err
	})
}

func (t *Table) unlock(h held) error {
	s := t.byFile[h.file]
	if s == nil {
		return nil
	}
	defer t.tidy(s, h.file)
	return s.replace(h)
}

// Conflict returns a lock that stands in the way of l, or one that is Unlocked.
func (t *Table) Conflict(f File, l Lock) (found Lock, err error) {
	t.mu.Lock()
	defer t.mu.Unlock()
	err = t.in(f, func(s *space, p Place) (err error) {
		found, err = s.conflict(held{l, f.ID, p.Layout})
		return err
	})
	return found, err
}

// Follow carries a file's locks to the place that it has now. If they conflict
// with any there, they stay where they were.
func (t *Table) Follow(f File) error {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.byFile[f.ID] == nil {
		return nil
	}
	return t.in(f, func(*space, Place) error { return nil })
}

// Strongest returns the highest mode among a file's locks that match.
func (t *Table) Strongest(file uint64, match func(Lock) bool) (mode Mode) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if s := t.byFile[file]; s != nil {
		for _, h := range s.locks {
			if h.file == file && match(h.Lock) {
				mode = max(mode, h.Mode)
			}
		}
	}
	return mode
}

// Drop gives up a file's locks that match.
func (t *Table) Drop(file uint64, match func(Lock) bool) error {
	t.mu.Lock()
	defer t.mu.Unlock()
	s := t.byFile[file]
	if s == nil {
		return nil
	}
	defer t.tidy(s, file)
	return s.drop(func(h held) bool { return h.file == file && match(h.Lock) })
}

// Replaces reports whether setting l would change some of a held lock.
func (l Lock) Replaces(old Lock) bool {
	return l.Flock == old.Flock && l.Owner == old.Owner && l.overlaps(old.Range)
}

// in runs a step in the space where a file belongs, with all its locks there.
func (t *Table) in(f File, step func(*space, Place) error) error {
	p := f.Place()
	s, err := t.open(p)
	if err != nil {
		return err
	}
	defer t.tidy(s, f.ID)
	if from := t.byFile[f.ID]; from != nil && from != s {
		defer t.tidy(from, f.ID)
		if err := s.adopt(from, f.ID, p.Layout); err != nil {
			return err
		}
	}
	return step(s, p)
}

// open looks at the directory every time: an array that was removed and made
// again has another.
func (t *Table) open(p Place) (*space, error) {
	fresh, err := newSpace(p)
	if err != nil {
		return nil, err
	}
	if s := t.spaces[fresh.key]; s != nil {
		fresh.board.close()
		s.unshared = fresh.unshared
		return s, nil
	}
	if t.spaces == nil {
		t.spaces, t.byFile = map[spaceKey]*space{}, map[uint64]*space{}
	}
	t.spaces[fresh.key] = fresh
	return fresh, nil
}

// tidy follows a change to a file's locks in a space. Only a space with locks
// keeps a descriptor.
func (t *Table) tidy(s *space, file uint64) {
	if slices.ContainsFunc(s.locks, func(h held) bool { return h.file == file }) {
		t.byFile[file] = s
	} else if t.byFile[file] == s {
		delete(t.byFile, file)
	}
	if len(s.locks) == 0 {
		s.board.close()
		delete(t.spaces, s.key)
	}
}
