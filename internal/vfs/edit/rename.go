package edit

import (
	"errors"
	"fmt"

	"github.com/zarrfs/zarrfs/internal/view/npy"
)

// Replace commits a Staged file's bytes to the array of a Stored file, and makes
// it a file of that array too, so that its open handles go on working. After a
// failure it is still Staged.
func (f *File) Replace(old *File) error {
	stored := old.awaitPublication()
	if stored == nil {
		return errors.New("the array is not wholly published yet")
	}
	if err := f.replace(stored); err != nil {
		return err
	}
	// A handle that is still open must not zero the new bytes as a gap.
	old.mu.Lock()
	defer old.mu.Unlock()
	old.yield()
	return nil
}

// awaitPublication returns nil unless the file is Stored. Its array's metadata lands
// a moment before that.
func (f *File) awaitPublication() *Status {
	f.mu.RLock()
	defer f.mu.RUnlock()
	return f.full.Load()
}

func (f *File) replace(stored *Status) error {
	f.mu.Lock()
	defer f.mu.Unlock()
	length, step := f.now.Load().Length, stepOf(stored.Body)
	s, err := f.pourOver(stored, length, step)
	if err != nil {
		return err
	}
	if err := s.commit(everything); err != nil {
		return err
	}
	if length > s.Size {
		body, size, err := s.Body.(Growing).NewAppend(false).Commit((length-s.Size)/step, func(to Sink) error {
			return f.spool.copyTo(to, s.Size, length)
		})
		if err != nil {
			return err
		}
		s = &Status{Phase: Stored, Length: length, Size: length, Body: body, header: s.header, declared: size}
		f.parted.Store(true)
	}
	f.enter(s)
	return nil
}

// pourOver writes as much of a file of some length as the array has room for.
func (f *File) pourOver(stored *Status, length, step int64) (*Status, error) {
	checkSize := func(size int64) error {
		if length != size {
			return fmt.Errorf("%w: the file has %d bytes, but the array needs %d", ErrMismatch, length, size)
		}
		return nil
	}
	if len(stored.header) == 0 {
		err := checkSize(stored.Size)
		if step > 0 && length > stored.Size {
			err = checkSteps(length, step)
		}
		if err != nil {
			return nil, err
		}
		return stored, f.spool.copyTo(stored.Body, 0, stored.Size)
	}
	front, err := f.front(length)
	if err != nil {
		return nil, err
	}
	info, err := parse(front, stored.header, step > 0)
	if err != nil {
		return nil, err
	}
	if err := checkSize(info.Size + elementsOf(info)); err != nil {
		return nil, err
	}
	return f.pour(info, front, info.Size+stored.elements(), &f.spool, stored)
}

// Become makes a Staged file a new array, and publishes it if it is complete.
// After a failure it is still Staged.
func (f *File) Become(draft DraftFunc) error {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.draft = draft
	length := f.now.Load().Length
	front, err := f.front(length)
	if err != nil {
		return err
	}
	info, err := parse(front, nil, false)
	if errors.Is(err, npy.ErrShort) {
		f.learn(0, length)
		f.set(&Status{Phase: Creating, Length: length})
		return nil
	}
	if err != nil {
		return err
	}
	s, err := f.pour(info, front, length, &f.spool, nil)
	if err != nil {
		return err
	}
	if s.Complete() {
		if err := s.Body.(Draft).Publish(); err != nil {
			return errors.Join(err, s.Body.(Draft).Discard())
		}
		s.Phase = Stored
	}
	f.enter(s)
	return nil
}
