package vfs

import (
	"cmp"
	"errors"
	"fmt"
	"math/rand/v2"
	"path/filepath"
	"strconv"
	"syscall"
	"time"

	"github.com/zarrfs/zarrfs/internal/locks"
	"github.com/zarrfs/zarrfs/internal/vfs/edit"
)

const (
	// lockGrace is how long a caller that will not wait is kept waiting. The kernel
	// sends RELEASE after close has returned, so a lock outlasts its holder a little.
	lockGrace = 100 * time.Millisecond
	// No event says that another mount has given up a lock, so waiters poll. These
	// pauses are guesses.
	firstLockPause = 200 * time.Microsecond
	lastLockPause  = 20 * time.Millisecond
)

// Locks is an open file as flock and fcntl see it.
//
// As on NFS, locks order data. What was written is committed before an exclusive
// lock is given up, and what was read is forgotten once any lock is taken.
type Locks struct {
	fs       *FS
	file     locks.File
	handle   Handle
	source   *source
	openers  *openers
	distrust func()      // has the store asked again, whatever the TTL
	private  func() bool // it has no other view, and no other mount has it
}

func (h *fileHandle) Locks() *Locks {
	f := h.file
	return &Locks{f.fs, f.lockable(), h, &h.source, &f.openers, f.distrust, f.isPrivate}
}

func (h *computedHandle) Locks() *Locks {
	n := h.node
	return &Locks{n.fs, n.lockable(), h, &h.source, &n.openers, h.source.distrust, func() bool { return false }}
}

func lockError(err error) error {
	switch {
	case err == nil:
		return nil
	case errors.Is(err, locks.ErrBusy):
		return quietError(syscall.EAGAIN)
	case errors.Is(err, locks.ErrUnshared):
		err = fmt.Errorf("%w; if nothing else writes to this store, use --single-writer", err)
	}
	return refusalError{syscall.ENOLCK, err}
}

// Conflict finds a lock, in any mount, that keeps another from being taken.
func (k *Locks) Conflict(want locks.Lock) (locks.Lock, error) {
	found, err := k.fs.locks.Conflict(k.file, want)
	return found, lockError(err)
}

// Set takes, changes or gives up a lock. It waits for one until the channel is
// closed, or with nil not at all.
//
// clearPages must have what mappings changed written, and the file's cached pages
// forgotten. If that fails for a lock just taken, the lock stays.
func (k *Locks) Set(want locks.Lock, waitUntil <-chan struct{}, clearPages func() error) error {
	renewPages := func() error {
		if k.private() {
			return nil
		}
		if err := clearPages(); err != nil {
			return refuse(syscall.ENOLCK, "the kernel's copy of the file cannot be renewed: %w", err)
		}
		return nil
	}
	if want.Mode != locks.Exclusive && k.fs.locks.Strongest(k.file.ID, want.Replaces) == locks.Exclusive {
		// After a failure the lock is kept: the bytes would land on the next holder's.
		if err := renewPages(); err != nil {
			return err
		}
		if err := k.handle.Sync(); err != nil {
			return err
		}
	}
	if err := k.await(want, waitUntil); err != nil || want.Mode == locks.Unlocked {
		return err
	}
	// It counts as an open, so that no older handle gives the kernel older pages.
	k.distrust()
	k.openers.bump()
	k.source.renew()
	return renewPages()
}

func (k *Locks) await(want locks.Lock, until <-chan struct{}) error {
	for start, pause := time.Now(), firstLockPause; ; pause = min(2*pause, lastLockPause) {
		late := until == nil && time.Since(start) > lockGrace
		if err := k.fs.locks.Set(k.file, want); late || !errors.Is(err, locks.ErrBusy) {
			return lockError(err)
		}
		select {
		case <-until:
			return quietError(syscall.EINTR)
		case <-time.After(pause/2 + rand.N(pause/2)): // Two that collided must not do so again.
		}
	}
}

// End gives up locks at a close, which cannot keep them even if the commit fails.
// The kernel has already written the file's mapped pages.
func (k *Locks) End(match func(locks.Lock) bool) (err error) {
	switch k.fs.locks.Strongest(k.file.ID, match) {
	case locks.Unlocked:
		return nil
	case locks.Exclusive:
		err = k.handle.Sync()
	}
	return cmp.Or(err, lockError(k.fs.locks.Drop(k.file.ID, match)))
}

// lockPlace returns where the files of an array or a group lock.
func (f *FS) lockPlace(path string, layout locks.Layout) locks.Place {
	p := locks.Place{Name: "/" + path, Alone: f.arrays.Config().SingleWriter, Layout: layout}
	if root := f.LocalRoot(); root != "" {
		p.Dir = filepath.Join(root, path)
	}
	return p
}

func (f *file) lockable() locks.File { return locks.File{ID: f.id.Inode, Place: f.lockPlace} }

func (f *file) lockPlace() locks.Place {
	if status := f.Status(); status.Phase == edit.Stored {
		v := f.version()
		// While a header is being rewritten its length is unknown, and a draft's
		// elements may be in another order.
		if d, made := status.Body.(*draft); status.Body == nil || made && !d.layout.IsNative() {
			return f.fs.lockPlace(v.Path, locks.Layout{Whole: true})
		}
		return f.fs.lockPlace(v.Path, locks.Layout{Header: f.HeaderSize()})
	}
	p := locks.Place{Name: strconv.FormatUint(f.id.Inode, 10)}
	if path := f.joining.Load(); path != nil {
		p = f.fs.lockPlace(*path, locks.Layout{Whole: true})
	}
	p.Alone = true // No other mount can open it yet.
	return p
}

// join carries a file's locks to an array that it is about to make or replace,
// before anyone else can lock that. Nil takes them back after a failure.
func (f *file) join(arrayPath *string) error {
	before := f.joining.Swap(arrayPath)
	if err := f.fs.locks.Follow(f.lockable()); err != nil {
		f.joining.Store(before)
		return refuse(syscall.EBUSY, "the file's locks cannot pass to the array: %w", err)
	}
	return nil
}

func (f *file) distrust() {
	if v := f.version(); v != nil {
		v.Distrust()
	}
}

func (f *file) isPrivate() bool {
	phase := f.Status().Phase
	return phase == edit.Staged || phase == edit.Discarded
}

func (n *computed) lockable() locks.File {
	b, layout := n.built, locks.Layout{Whole: true}
	if b.kind.OfGroup {
		layout = locks.Layout{Apart: b.kind.Name}
	}
	return locks.File{ID: b.id.Inode, Place: func() locks.Place { return n.fs.lockPlace(b.node.Path, layout) }}
}
