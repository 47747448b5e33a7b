package arrays

import (
	"context"
	"errors"
	"maps"
	"slices"

	"github.com/zarrfs/zarrfs/internal/writeback"
)

// follow brings the unsaved bytes in line with what has become of the array: to its
// current shape, or out of the way.
func (a *Array) follow() {
	a.moving.Lock()
	defer a.moving.Unlock()
	a.mu.Lock()
	old, from, to, ended := a.unsaved, a.unsavedAs, a.current, a.ended
	var kept []int64
	if old != nil {
		kept = from.keptShape()
	}
	a.mu.Unlock()

	s, next, lost := a.store, (*writeback.Array)(nil), false
	switch {
	case old == nil || ended == nil && from == to:
		return
	case errors.Is(ended, ErrDeleted):
		old.Discard()
	case ended != nil:
		lost = new(rescued).keep(from, ended, old.Abandon)
	default:
		next = to.openUnsaved()
		lost = new(rescued).keep(from, errCutOff, func(lost writeback.Sink) error { return old.MoveTo(next, kept, lost) })
	}
	a.mu.Lock()
	defer a.mu.Unlock()
	if a.unsaved, a.unsavedAs = next, to; lost {
		a.lostUpTo = from.number
	}
	if next == nil {
		s.mu.Lock()
		defer s.mu.Unlock()
		delete(s.ending, a)
	}
}

// Backlog is an array's bytes that the store does not have yet.
type Backlog struct {
	Array *Array
	Bytes int64
	Err   error // of the latest commit
}

// Backlogs never waits for a store or a commit.
func (s *Store) Backlogs() (backlogs []Backlog) {
	for _, a := range s.all() {
		a.mu.Lock()
		unsaved, ended, drafted := a.unsaved, a.ended, a.drafted
		a.mu.Unlock()
		if unsaved == nil || drafted || errors.Is(ended, ErrDeleted) {
			continue
		}
		if n, err := unsaved.Unsaved(); n > 0 || err != nil {
			if ended != nil {
				err = ended
			}
			backlogs = append(backlogs, Backlog{a, n, err})
		}
	}
	return backlogs
}

// Lost describes, a line each, the unsaved bytes that were given up.
func (s *Store) Lost() []string {
	s.mu.Lock()
	defer s.mu.Unlock()
	return slices.Sorted(maps.Values(s.lost))
}

// Drain commits all that can be committed, and keeps what never can. Failures are
// logged, and Backlogs tells of them.
func (s *Store) Drain(ctx context.Context) {
	for _, a := range s.all() {
		if a.follow(); ctx.Err() != nil {
			return
		}
		if v, err := a.latest(); err == nil {
			_ = v.Commit(ctx, 0, v.Meta.Size())
		}
	}
}

// GiveUp keeps what is still unsaved, since the store would not take it. Nothing can
// be read or written afterwards.
func (s *Store) GiveUp() {
	for _, a := range s.all() {
		a.mu.Lock()
		if a.drafted {
			a.end(ErrDeleted)
		}
		a.end(errClosed)
		a.mu.Unlock()
		a.follow()
	}
	s.rescue.Close()
}
