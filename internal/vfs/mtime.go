package vfs

import (
	"context"
	"fmt"
	"slices"
	"sync"
	"time"

	"golang.org/x/sys/unix"
)

// openers is the open handles of one inode.
//
// A file whose time of change would cost too much to find out seems to have changed
// just now, so that no backup skips it. For a process that has it open, that time
// holds still: tar and its kin compare it before and after they read.
type openers struct {
	mu    sync.Mutex
	open  []*opener // the newest last
	count int64     // of all there have been
}

type opener struct {
	thread uint32
	at     time.Time
}

// add returns what the handle's release removes, and the handle's number.
func (o *openers) add(ctx context.Context) (*opener, int64) {
	o.mu.Lock()
	defer o.mu.Unlock()
	added := &opener{threadOf(ctx), time.Now()}
	o.open, o.count = append(o.open, added), o.count+1
	return added, o.count
}

func (o *openers) remove(gone *opener) {
	o.mu.Lock()
	defer o.mu.Unlock()
	o.open = slices.DeleteFunc(o.open, func(other *opener) bool { return other == gone })
}

// bump counts an open that has no handle.
func (o *openers) bump() {
	o.mu.Lock()
	defer o.mu.Unlock()
	o.count++
}

func (o *openers) any() bool {
	o.mu.Lock()
	defer o.mu.Unlock()
	return len(o.open) > 0
}

func (o *openers) total() int64 {
	o.mu.Lock()
	defer o.mu.Unlock()
	return o.count
}

// guess returns the time to show the caller for want of the true one.
func (o *openers) guess(ctx context.Context) time.Time {
	o.mu.Lock()
	open := slices.Clone(o.open)
	o.mu.Unlock()
	thread := threadOf(ctx)
	for _, other := range slices.Backward(open) {
		if other.thread == thread || unix.Access(fmt.Sprintf("/proc/%d/task/%d", thread, other.thread), unix.F_OK) == nil {
			return other.at
		}
	}
	return time.Now()
}
