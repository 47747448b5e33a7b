package main

import (
	"fmt"

	"github.com/zarrfs/zarrfs/internal/addrspace"
	"github.com/zarrfs/zarrfs/internal/daemon"
	"github.com/zarrfs/zarrfs/internal/grid"
	"github.com/zarrfs/zarrfs/internal/metadata"
	"github.com/zarrfs/zarrfs/internal/writeback"
)

const (
	maxDefaultCache = 6 << 30
	maxDefaultDirty = 2 << 30
	// minRoom is the least in which the default budgets are of any use.
	minRoom = 128 << 20
	// chunkCopies is how many buffers of a chunk's size may be outside the budgets
	// at once: stored, decoded and between codecs, for one chunk and the next.
	chunkCopies = 6
	// smallChunk is a size whose copies the heap's own reserve has room for.
	smallChunk = 16 << 20
)

// budgets divide a process's memory.
type budgets struct {
	cache, dirty int64
	// These are zero unless a ulimit applies, which cause then names.
	dirtyAddresses, maxChunk int64
	cause                    string
}

// newBudgets fills in the defaults, or refuses what a ulimit has no room for.
func newBudgets(cache, dirty sizeValue, writable bool) (budgets, error) {
	room, cause := addrspace.Room()
	if writable {
		room -= writeback.AddressOverhead
	}
	usable := min(daemon.UsableRAM(), max(room, minRoom))
	b := budgets{cache: cache.or(min(usable/4, maxDefaultCache)), cause: cause}
	if writable {
		b.dirty = dirty.or(min(usable/8, maxDefaultDirty))
	}
	if cause == "" {
		return b, nil
	}
	spare := room - b.cache - b.dirty
	if short := max(minRoom-room, -spare); short > 0 {
		return b, fmt.Errorf("`%s` is %s too low for zarrfs with %s of --cache and --dirty",
			cause, byteSize(short), byteSize(b.cache+b.dirty))
	}
	if writable {
		// Freed buffers keep their addresses, for others of the same size.
		spare /= 2
		b.dirtyAddresses = writeback.AddressOverhead + b.dirty + spare
	}
	b.maxChunk = max(spare/chunkCopies, smallChunk)
	return b, nil
}

// admit refuses an array whose chunks would exhaust a ulimit.
func (b budgets) admit(a *metadata.Array) error {
	if size := grid.Volume(a.Chunks.Largest()) * a.Type.Size; b.maxChunk > 0 && size > b.maxChunk {
		return fmt.Errorf("its chunks are %s, and `%s` leaves room for chunks of %s", byteSize(size), b.cause, byteSize(b.maxChunk))
	}
	return nil
}
