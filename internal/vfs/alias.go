package vfs

import (
	"context"
	"slices"
	"strconv"
	"sync"
	"time"
)

// aliasTable gives a process another inode number for a file that it opens again
// after a change, if the file's readers share opens by that number (view.Kind's
// SharedByInode). They would otherwise close the new descriptor and go on with the old
// one, and with the header and the elements that they remember of it.
//
// Only that process sees the alias, and only while that open lasts. To all others the
// number must hold still: cp refuses a file whose number differs before and after open.
type aliasTable struct {
	mu   sync.Mutex
	open map[uint64][]*sharedOpen // by the true number, the newest last
	made uint64
}

// sharedOpen is one handle of such a file.
type sharedOpen struct {
	id      ID
	changed time.Time // the file's last change before the open; zero if unknown
	process int
	shown   uint64
}

// add records an open, which its handle's release removes.
func (t *aliasTable) add(ctx context.Context, id ID, changed time.Time) *sharedOpen {
	process := processOf(threadOf(ctx))
	holders := append(forkedFrom(process), process)
	added := &sharedOpen{id, changed, process, id.Inode}

	t.mu.Lock()
	defer t.mu.Unlock()
	switch held := t.newest(id.Inode, func(o *sharedOpen) bool { return slices.Contains(holders, o.process) }); {
	case held == nil:
	case held.id == id && !changed.IsZero() && held.changed.Equal(changed):
		added.shown = held.shown
	default:
		t.made++
		added.shown = inodeNumber("", strconv.FormatUint(t.made, 10))
	}
	if t.open == nil {
		t.open = map[uint64][]*sharedOpen{}
	}
	t.open[id.Inode] = append(t.open[id.Inode], added)
	return added
}

// remove accepts nil.
func (t *aliasTable) remove(gone *sharedOpen) {
	if gone == nil {
		return
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	inode := gone.id.Inode
	if t.open[inode] = slices.DeleteFunc(t.open[inode], func(o *sharedOpen) bool { return o == gone }); len(t.open[inode]) == 0 {
		delete(t.open, inode)
	}
}

// shown returns the number that the caller sees. The kernel does not say which
// descriptor fstat was given, but readers ask right after they open.
func (t *aliasTable) shown(ctx context.Context, id ID) uint64 {
	if t.find(id.Inode, func(o *sharedOpen) bool { return o.shown != id.Inode }) == nil {
		return id.Inode
	}
	process := processOf(threadOf(ctx))
	if own := t.find(id.Inode, func(o *sharedOpen) bool { return o.id == id && o.process == process }); own != nil {
		return own.shown
	}
	return id.Inode
}

func (t *aliasTable) find(inode uint64, match func(*sharedOpen) bool) *sharedOpen {
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.newest(inode, match)
}

// newest is find for a caller that holds mu.
func (t *aliasTable) newest(inode uint64, match func(*sharedOpen) bool) *sharedOpen {
	for _, o := range slices.Backward(t.open[inode]) {
		if match(o) {
			return o
		}
	}
	return nil
}
