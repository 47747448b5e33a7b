package fs

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"path/filepath"
	"strconv"
	"syscall"
	"time"

	gofs "github.com/hanwen/go-fuse/v2/fs"

	"github.com/zarrfs/zarrfs/internal/fs/edit"
	"github.com/zarrfs/zarrfs/internal/locks"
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

// locker is an open file as its locks see it.
//
// As on NFS, locks order data. What was written is committed before an exclusive
// lock is given up, and what was read is forgotten once any lock is taken.
type locker struct {
	fs           *FS
	node, number uint64 // the kernel's, for the inode and the handle

	name    func() string // a rename may come during a wait
	file    locks.File
	source  *source
	openers *openers
	handle  gofs.FileFsyncer
	private func() bool // it has no other view, and no other mount has it
}

func (k *locker) report(err error) syscall.Errno {
	switch {
	case err == nil:
		return 0
	case errors.Is(err, locks.ErrBusy):
		return syscall.EAGAIN
	case errors.Is(err, locks.ErrUnshared):
		err = fmt.Errorf("%w; if nothing else writes to this store, use --single-writer", err)
	}
	return k.fs.report("lock", k.name(), refusalError{syscall.ENOLCK, err})
}

func (k *locker) set(ctx context.Context, want locks.Lock, wait bool) syscall.Errno {
	if want.Mode != locks.Exclusive && k.fs.locks.Strongest(k.file.ID, want.Replaces) == locks.Exclusive {
		// After a failure the lock is kept: the bytes would land on the next holder's.
		if errno := k.clearPages(ctx); errno != 0 {
			return errno
		}
		if errno := k.handle.Fsync(ctx, 0); errno != 0 {
			return errno
		}
	}
	if errno := k.await(ctx, want, wait); errno != 0 || want.Mode == locks.Unlocked {
		return errno
	}
	// It counts as an open, so that no older handle gives the kernel older pages.
	asOpen, _ := k.openers.add(ctx)
	k.openers.remove(asOpen)
	k.source.renew()
	return k.clearPages(ctx)
}

// await is the one request that any signal ends, as on a disk: programs put a
// time limit on a lock with alarm. The kernel restarts it under SA_RESTART.
func (k *locker) await(ctx context.Context, want locks.Lock, wait bool) syscall.Errno {
	var interrupted <-chan struct{}
	if wait {
		interrupted = ctx.Done()
	}
	for start, pause := time.Now(), firstLockPause; ; pause = min(2*pause, lastLockPause) {
		late := !wait && time.Since(start) > lockGrace
		if err := k.fs.locks.Set(k.file, want); late || !errors.Is(err, locks.ErrBusy) {
			return k.report(err)
		}
		select {
		case <-interrupted:
			return syscall.EINTR
		case <-time.After(pause/2 + rand.N(pause/2)): // Two that collided must not do so again.
		}
	}
}

// end gives up locks at a close, which cannot keep them even if the commit fails.
// The kernel has already written the file's mapped pages.
func (k *locker) end(match func(locks.Lock) bool) (errno syscall.Errno) {
	switch k.fs.locks.Strongest(k.file.ID, match) {
	case locks.Unlocked:
		return 0
	case locks.Exclusive:
		errno = k.handle.Fsync(context.Background(), 0)
	}
	if failure := k.report(k.fs.locks.Drop(k.file.ID, match)); errno == 0 {
		return failure
	}
	return errno
}

// clearPages brings mappings and cached reads into the lock's order. If that fails
// for a lock just taken, the lock stays until it is given up or the file is closed.
func (k *locker) clearPages(ctx context.Context) syscall.Errno {
	if k.private() {
		return 0
	}
	return k.fs.serve(ctx, "lock", k.name(), func(ctx context.Context) error {
		if err := k.fs.lockServer.clear(ctx, k.node, k.number, k.fs.mountPoint, k.name()); err != nil {
			return refuse(syscall.ENOLCK, "the kernel's copy of the file cannot be renewed: %w", err)
		}
		return nil
	})
}

// lockPlace returns where the files of an array or a group lock.
func (f *FS) lockPlace(path string, layout locks.Layout) locks.Place {
	p := locks.Place{Name: "/" + path, Alone: f.cfg.SingleWriter, Layout: layout}
	if root := f.localRoot(); root != "" {
		p.Dir = filepath.Join(root, path)
	}
	return p
}

func (f *file) lockable() locks.File { return locks.File{ID: f.id.Ino, Place: f.lockPlace} }

func (f *file) lockPlace() locks.Place {
	if status := f.Status(); status.Phase == edit.Stored {
		v := f.version()
		// While a header is being rewritten its length is unknown, and a draft's
		// elements may be in another order.
		if d, made := status.Body.(*draft); status.Body == nil || made && !d.layout.IsNative() {
			return f.fs.lockPlace(v.Path, locks.Layout{Whole: true})
		}
		return f.fs.lockPlace(v.Path, locks.Layout{Header: status.Size - v.Meta.Size()})
	}
	p := locks.Place{Name: strconv.FormatUint(f.id.Ino, 10)}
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

func (f *file) isPrivate() bool {
	phase := f.Status().Phase
	return phase == edit.Staged || phase == edit.Discarded
}

func (n *viewNode) lockable() locks.File {
	b, layout := n.built, locks.Layout{Whole: true}
	if b.kind.OfGroup {
		layout = locks.Layout{Apart: b.kind.Name}
	}
	return locks.File{ID: b.id.Ino, Place: func() locks.Place { return n.fs.lockPlace(b.node.Path, layout) }}
}
