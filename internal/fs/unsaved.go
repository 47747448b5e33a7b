package fs

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/zarrfs/zarrfs/internal/arrays"
	"github.com/zarrfs/zarrfs/internal/catalog"
	"github.com/zarrfs/zarrfs/internal/fs/edit"
)

// Drain commits everything that can be committed. It may be called repeatedly.
func (f *FS) Drain(ctx context.Context) {
	commit := func(file *file) {
		if ctx.Err() == nil {
			_ = f.change("commit", file.name(), func(context.Context) error { return file.Flush() }) // Unsaved tells.
		}
	}
	for _, file := range f.pending.all() {
		commit(file)
	}
	for _, file := range f.truncated.all() {
		if file.Status().Body == nil {
			commit(file)
		}
		file.Review(ctx)
	}
	f.arrays.Drain(ctx)
}

// loss is something that the store does not have.
type loss struct {
	text      string
	retryable bool
}

// losses never waits for a store or a commit.
func (f *FS) losses() (losses []loss) {
	for path, file := range f.pending.all() {
		losses = append(losses, pendingLoss(path, file))
	}
	// An array leaves the first list only once it is on the second.
	for _, b := range f.arrays.Backlogs() {
		losses = append(losses, failedCommit(fmt.Sprintf("array %q has %d unsaved bytes", b.Array.Name(), b.Bytes), b.Err))
	}
	for _, text := range f.arrays.Lost() {
		losses = append(losses, loss{text: text})
	}
	return losses
}

func pendingLoss(path string, f *file) loss {
	s, kept := f.Status(), ""
	if at := f.KeptAt(); at != "" {
		kept = fmt.Sprintf("; it is kept as %q", at)
	}
	switch {
	case s.Phase == edit.Staged:
		return loss{text: fmt.Sprintf("%q (%d bytes) is not saved: only .npy files become arrays%s", path, s.Length, kept)}
	case s.Body == nil:
		return loss{text: fmt.Sprintf("%q (%d bytes) is unfinished: it has no whole .npy header%s", path, s.Length, kept)}
	case !s.Complete():
		return loss{text: fmt.Sprintf("%q is unfinished: it has %d of %d bytes%s", path, s.Length, s.Size, kept)}
	}
	var err error
	if failure := s.Body.(*draft).failure.Load(); failure != nil {
		err = *failure
	}
	return failedCommit(fmt.Sprintf("%q is not published yet", path), err)
}

func failedCommit(text string, err error) loss {
	if err == nil {
		return loss{text, true}
	}
	return loss{text + ": " + err.Error(), !errors.Is(err, arrays.ErrStale) && !errors.Is(err, catalog.ErrExists)}
}

// Unsaved describes, a line each, what was written and the store does not have.
func (f *FS) Unsaved() (lines []string) {
	for _, l := range f.losses() {
		lines = append(lines, l.text)
	}
	slices.Sort(lines)
	return lines
}

// Retryable reports whether a later Drain might store some of what is Unsaved.
func (f *FS) Retryable() bool {
	return slices.ContainsFunc(f.losses(), func(l loss) bool { return l.retryable })
}

// Warnings describes, a line each, what loses nothing but may surprise, such as
// a truncated tail that kept its stored data.
func (f *FS) Warnings() (lines []string) {
	for _, file := range f.truncated.all() {
		s := file.Status()
		lines = append(lines, fmt.Sprintf("%q was truncated and has %d of %d bytes: the tail keeps its stored data",
			file.name(), s.Length, s.Size))
	}
	slices.Sort(lines)
	return lines
}

// Close removes unfinished arrays from the store, and leaves in the rescue directory
// what that does not have. It follows the unmount. Handles that are still open fail
// from then on.
func (f *FS) Close(context.Context) error {
	var errs []error
	for path, file := range f.pending.all() {
		f.pending.forget(file)
		if err := file.Abandon(); err != nil {
			errs = append(errs, fmt.Errorf("the unfinished %q: %w", path, err))
		}
	}
	f.arrays.Close()
	f.rescue.Close()
	return errors.Join(errs...)
}
