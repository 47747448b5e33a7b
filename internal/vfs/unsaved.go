package vfs

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/zarrfs/zarrfs/internal/arrays"
	"github.com/zarrfs/zarrfs/internal/catalog"
	"github.com/zarrfs/zarrfs/internal/vfs/edit"
)

// Drain commits everything that can be committed. It may be called repeatedly.
func (f *FS) Drain(ctx context.Context) {
	commit := func(file *file) {
		if ctx.Err() == nil {
			_ = f.Report("commit", file.Path(), file.Flush()) // Unsaved tells.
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
	losses = slices.Concat(losses, f.shortOverwrites(), *f.abandoned.Load())
	// An array leaves the first list only once it is on the second.
	for _, b := range f.arrays.Backlogs() {
		losses = append(losses, failedCommit(fmt.Sprintf("array %q has %d unsaved bytes", b.Array.Name(), b.Bytes), b.Err))
	}
	for _, text := range f.arrays.Lost() {
		losses = append(losses, loss{text: text})
	}
	return losses
}

func (f *FS) shortOverwrites() (losses []loss) {
	for _, file := range f.truncated.all() {
		if s := file.Status(); file.StoppedShort() {
			losses = append(losses, loss{text: fmt.Sprintf("%q is only partly overwritten: it has %d of %d bytes, and old data follows the new",
				file.Path(), s.Length, s.Size)})
		}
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
	if d, drafted := s.Body.(*draft); drafted && d.failure.Load() != nil {
		err = *d.failure.Load()
	}
	return failedCommit(fmt.Sprintf("%q is not published yet", path)+kept, err)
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

// maxLeftNamed is how many files of earlier mounts are named one by one.
const maxLeftNamed = 20

// findLeft says what earlier mounts of the store could not save.
func (f *FS) findLeft() {
	paths := f.arrays.Rescue().Left()
	for i, path := range paths {
		text := fmt.Sprintf("an earlier mount could not save %q; take it, or remove it", path)
		if i == maxLeftNamed {
			text = fmt.Sprintf("and %d more such files", len(paths)-i)
		}
		f.arrays.Log().Warn(text)
		if f.left = append(f.left, text); i == maxLeftNamed {
			return
		}
	}
}

// Warnings describes, a line each, what loses nothing but may surprise.
func (f *FS) Warnings() (lines []string) {
	for _, file := range f.truncated.all() {
		if s := file.Status(); !file.StoppedShort() {
			lines = append(lines, fmt.Sprintf("%q was truncated and has %d of %d bytes: the tail keeps its stored data",
				file.Path(), s.Length, s.Size))
		}
	}
	slices.Sort(lines)
	return append(lines, f.left...)
}

// Close removes unfinished arrays from the store, and leaves in the rescue directory
// what that does not have. It follows the unmount. Handles that are still open fail
// from then on, and Unsaved says where everything is.
func (f *FS) Close() error {
	var errs []error
	var ended []loss
	pending := f.pending.all()
	for path, file := range pending {
		if err := file.Keep(); err != nil {
			errs = append(errs, fmt.Errorf("keep a copy of %q: %w", path, err))
		}
		ended = append(ended, pendingLoss(path, file))
	}
	for _, file := range pending {
		f.pending.forget(file)
	}
	f.abandoned.Store(new(slices.Concat(ended, f.shortOverwrites())))
	f.truncated.clear()
	for path, file := range pending {
		if err := file.Abandon(); err != nil {
			errs = append(errs, fmt.Errorf("remove the unfinished %q: %w", path, err))
		}
	}
	return errors.Join(errs...)
}
