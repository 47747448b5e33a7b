package fs

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"sync"

	"github.com/zarrfs/zarrfs/internal/catalog"
	"github.com/zarrfs/zarrfs/internal/fs/edit"
	"github.com/zarrfs/zarrfs/internal/writeback"
)

// Drain commits everything that can be committed. It may be called repeatedly.
func (f *FS) Drain(ctx context.Context) {
	commit := func(name string, do func() error) {
		if ctx.Err() == nil {
			_ = f.change("commit", name, func(context.Context) error { return do() }) // Unsaved tells.
		}
	}
	for path, file := range f.pending.all() {
		commit(path, file.Flush)
	}
	for _, a := range f.arrays.all() {
		for _, file := range a.shownFiles() {
			if s := file.Status(); s.Body == nil {
				commit(file.name(), file.Flush)
			}
		}
		if w := a.unsaved.Load(); w != nil && !a.deleted.Load() {
			commit(a.name(), func() error { return reported(w.Flush(ctx)) })
		}
	}
}

func (a *array) name() string { return displayName(a.stored.Path) }

// loss is something that the store does not have.
type loss struct {
	text      string
	retryable bool
}

// losses never waits for a store or a commit.
func (f *FS) losses() (losses []loss) {
	for path, file := range f.pending.all() {
		losses = append(losses, f.pendingLoss(path, file.Status()))
	}
	for _, a := range f.arrays.all() {
		if n, err := a.backlog(); (n > 0 || err != nil) && !a.drafted.Load() {
			if a.deleted.Load() {
				err = writeback.ErrStale
			}
			losses = append(losses, failedCommit(fmt.Sprintf("array %q has %d unsaved bytes", a.name(), n), err))
		}
	}
	return losses
}

func (f *FS) pendingLoss(path string, s *edit.Status) loss {
	switch {
	case s.Phase == edit.Staged:
		text := fmt.Sprintf("%q (%d bytes) is not saved: only .npy files become arrays", path, s.Length)
		if needsRescue(s) {
			text += fmt.Sprintf("; unmounting moves it to %q", filepath.Join(f.rescueDir, path))
		}
		return loss{text: text}
	case s.Body == nil:
		return loss{text: fmt.Sprintf("%q (%d bytes) is unfinished: it has no whole .npy header", path, s.Length)}
	case !s.Complete():
		return loss{text: fmt.Sprintf("%q is unfinished: it has %d of %d bytes", path, s.Length, s.Size)}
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
	return loss{text + ": " + err.Error(), !errors.Is(err, writeback.ErrStale) && !errors.Is(err, catalog.ErrExists)}
}

// Unsaved describes, a line each, what would be lost if the mount ended now.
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
	for _, a := range f.arrays.all() {
		for _, file := range a.shownFiles() {
			if s := file.Status(); s.Phase == edit.Stored && !s.Complete() && !a.deleted.Load() {
				lines = append(lines, fmt.Sprintf("%q was truncated and has %d of %d bytes: the tail keeps its stored data",
					file.name(), s.Length, s.Size))
			}
		}
	}
	slices.Sort(lines)
	return lines
}

// Close removes unfinished arrays, and moves staged files out of the mount. It
// follows the unmount. Handles that are still open on them fail from then on.
func (f *FS) Close(context.Context) error {
	var errs []error
	makeDir := sync.OnceValue(func() error { return os.Mkdir(f.rescueDir, ownerBits) })
	for path, file := range f.pending.all() {
		f.pending.forget(file)
		if needsRescue(file.Status()) {
			err := makeDir()
			if err == nil {
				err = rescue(file, filepath.Join(f.rescueDir, path))
			}
			if err != nil {
				errs = append(errs, fmt.Errorf("keep a copy of %q: %w", path, err))
			}
		}
		if err := file.Discard(); err != nil {
			errs = append(errs, fmt.Errorf("remove the unfinished %q: %w", path, err))
		}
	}
	return errors.Join(errs...)
}

// needsRescue is true of what may be an only copy: mv and gzip remove their
// source once a staged file has closed.
func needsRescue(s *edit.Status) bool { return s.Phase == edit.Staged && s.Length > 0 }

func rescue(staged *file, name string) error {
	if err := os.MkdirAll(filepath.Dir(name), ownerBits); err != nil {
		return err
	}
	out, err := os.Create(name)
	if err != nil {
		return err
	}
	return errors.Join(staged.CopyTo(out), out.Sync(), out.Close())
}
