package writeback

import (
	"context"
	"errors"
	"fmt"
)

// outcome is how an array's commits have gone. Array.mu guards it.
type outcome struct {
	// failed lists the objects whose latest commit failed, and whether they were
	// wholly written. refused counts those that were.
	failed    map[int64]bool
	refused   int
	commitErr error // the latest, while any object is failed
	syncErr   error
	// Bytes that were ever put, and how many of them a Sync has covered.
	committed, synced int64
}

// Unsaved returns the number of unsaved bytes, and the latest commit's failure.
// Bytes that were zeroed and then written may count twice.
func (a *Array) Unsaved() (int64, error) {
	a.mu.Lock()
	defer a.mu.Unlock()
	n, err := a.unsaved.Load(), a.commitErr
	if a.syncErr != nil {
		n += a.committed - a.synced
		if err == nil {
			err = a.syncErr
		}
	}
	return min(n, a.size), err
}

// refusal returns the latest failure, if a wholly written object is among the failed.
func (a *Array) refusal() error {
	a.mu.Lock()
	defer a.mu.Unlock()
	if a.refused == 0 {
		return nil
	}
	return a.commitErr
}

// recordFailure returns the error with the object's name. Being cancelled or
// outdated is not held against the object.
func (a *Array) recordFailure(ctx context.Context, object int64, err error, whole bool) error {
	err = fmt.Errorf("array %q: saving %q: %w", a.base.Path, a.meta.Key(object), err)
	if ctx.Err() != nil || errors.Is(err, ErrOutdated) {
		return err
	}
	a.report(err)
	a.mu.Lock()
	defer a.mu.Unlock()
	a.noteFailure(object, err, whole)
	return err
}

func (o *outcome) noteFailure(object int64, err error, whole bool) {
	o.clearFailure(object)
	if o.failed == nil {
		o.failed = map[int64]bool{}
	}
	o.failed[object], o.commitErr = whole, err
	if whole {
		o.refused++
	}
}

func (a *Array) report(err error) {
	if a.pool.stats.Fail(err) {
		a.pool.log.Error("written data is not saved yet", "error", err)
	}
}

// recordSuccess notes that an object has been stored with n unsaved bytes and
// these zeroed ranges.
func (a *Array) recordSuccess(object, n int64, zeros []*zeroed) {
	a.mu.Lock()
	defer a.mu.Unlock()
	a.committed += n
	for _, z := range zeros {
		z.saved.add(object, object+1)
	}
	a.clearFailure(object)
}

func (o *outcome) clearFailure(object int64) {
	if o.failed[object] {
		o.refused--
	}
	if delete(o.failed, object); len(o.failed) == 0 {
		o.failed, o.commitErr = nil, nil
	}
}
