package zipstore

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"path/filepath"
	"time"

	"github.com/zarrfs/zarrfs/internal/store"
	"github.com/zarrfs/zarrfs/internal/store/diskfile"
)

const (
	// leaseTime is how long after a conditional change the archive stays locked
	// for the Sync that usually follows.
	leaseTime = 5 * time.Second
	// syncAttempts bounds the rewrites for one Sync while a program that takes no
	// lock keeps changing the archive.
	syncAttempts = 3
)

// lease is the archive's lock, held from a conditional change to the next Sync.
// Two mounts that edit one chunk thus take turns, and the second gets the
// ErrChanged from its Put, where it can still merge, and not from its Sync. The
// lease runs out so that a writer that never syncs blocks nobody.
type lease struct {
	lock  *diskfile.Lock
	timer *time.Timer // nil while a call is using the lease
}

// takeLease must be followed by idleLease or dropLease.
func (s *Store) takeLease(ctx context.Context) (err error) {
	s.lease.stopTimer()
	if s.lease.lock == nil {
		s.lease.lock, err = diskfile.Acquire(ctx, s.path)
	}
	return err
}

func (s *Store) idleLease() {
	var timer *time.Timer
	timer = time.AfterFunc(leaseTime, func() {
		s.writing.Lock()
		defer s.writing.Unlock()
		if s.lease.timer == timer {
			s.dropLease()
		}
	})
	s.lease.timer = timer
}

func (s *Store) dropLease() {
	s.lease.stopTimer()
	if s.lease.lock != nil {
		s.lease.lock.Release()
		s.lease.lock = nil
	}
}

func (l *lease) stopTimer() {
	if l.timer != nil {
		l.timer.Stop()
		l.timer = nil
	}
}

// refresh takes up the archive that another program has written, if one has.
func (s *Store) refresh() error {
	if s.archive == nil {
		return fs.ErrClosed
	}
	if info, err := diskfile.Stat(s.path); err == nil && info.Version == s.archive.file.Info.Version {
		return nil
	}
	next, err := openArchive(s.path)
	if err != nil {
		return fmt.Errorf("the zip file has changed: %w", err)
	}
	next.index(next.topFolder())
	for key, c := range s.stage.changes {
		if next.top != s.archive.top || c.derived && !sameContent(s.archive.objects[key], next.objects[key]) {
			s.stage.conflict = fmt.Errorf("%q in the zip file was %w before our change to it was saved", key, store.ErrChanged)
			break
		}
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.adopt(next)
	return nil
}

// adopt needs both of the store's locks.
func (s *Store) adopt(next *archive) {
	s.inflated.purge()
	s.archive.file.Close()
	s.archive = next
}

// sameContent also compares two missing objects.
func sameContent(a, b object) bool {
	if a.File == nil || b.File == nil {
		return a.File == b.File
	}
	if a.CRC32 != b.CRC32 || a.UncompressedSize64 != b.UncompressedSize64 {
		return false
	}
	digest := func(o object) (string, error) {
		hash := sha256.New()
		err := o.stream(func(r io.Reader) error { _, err := io.Copy(hash, r); return err })
		return string(hash.Sum(nil)), err
	}
	digestA, errA := digest(a)
	digestB, errB := digest(b)
	return errA == nil && errB == nil && digestA == digestB
}

// Sync implements store.Store. What another program has changed meanwhile is
// kept. If that is an object from which one of our changes was derived, neither
// may win: this and every later Sync fails with ErrChanged, and the archive
// stays as the other program left it.
func (s *Store) Sync(ctx context.Context) (err error) {
	s.writing.Lock()
	defer s.writing.Unlock()
	defer s.dropLease()
	defer store.Annotate(&err, "save", s.path)
	for attempt := 1; len(s.stage.changes) > 0; attempt++ {
		err := s.save(ctx)
		overtaken := errors.Is(err, store.ErrChanged) || errors.Is(err, diskfile.ErrModified)
		if err != nil && (!overtaken || s.stage.conflict != nil || attempt == syncAttempts) {
			return err
		}
		s.dropLease() // its file is spent either way
	}
	if s.unsynced {
		err = diskfile.SyncDir(filepath.Dir(s.path))
		s.unsynced = err != nil
	}
	return err
}

func (s *Store) save(ctx context.Context) error {
	if err := s.takeLease(ctx); err != nil {
		return err
	}
	if err := errors.Join(s.refresh(), s.stage.conflict); err != nil {
		return err
	}
	if err := errors.Join(rewrite(s.lease.lock, s.archive, &s.stage), s.archive.file.CheckUnmodified()); err != nil {
		return err
	}
	version, err := s.lease.lock.Replace(s.archive.file.Info.Version)
	if err != nil {
		return err
	}
	s.unsynced = true
	return s.reopen(version)
}

// reopen moves to the archive that save wrote. Objects keep their versions, so
// that what readers have cached stays valid.
func (s *Store) reopen(saved store.Version) error {
	next, err := openArchive(s.path)
	if err != nil {
		return err
	}
	if next.file.Info.Version != saved {
		next.index(next.topFolder()) // the next writer has been already
	} else {
		next.index(s.archive.top)
		for key, o := range next.objects {
			next.objects[key] = object{File: o.File, version: s.find(key).Version}
		}
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.adopt(next)
	s.stage.reset()
	return nil
}
