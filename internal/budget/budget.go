// Package budget divides a process's memory, within its control group and its ulimits.
package budget

import (
	"cmp"
	"errors"
	"fmt"

	"github.com/dustin/go-humanize"

	"github.com/zarrfs/zarrfs/internal/addrspace"
	"github.com/zarrfs/zarrfs/internal/grid"
	"github.com/zarrfs/zarrfs/internal/metadata"
	"github.com/zarrfs/zarrfs/internal/writeback"
)

const (
	maxDefaultCache = 6 << 30
	maxDefaultDirty = 2 << 30
	// maxBudget is half of a process's addresses. The tables for much more would end it.
	maxBudget = 1 << 46
	// minRoom is the least in which the default budgets are of any use.
	minRoom = 128 << 20
	// minIndex holds some hundred thousand references.
	minIndex = 64 << 20
	// chunkCopies is how many buffers of a chunk's size may be outside the budgets
	// at once: stored, decoded and between codecs, for one chunk and the next.
	chunkCopies = 6
	// smallChunk is a size whose copies the heap's own reserve has room for.
	smallChunk = 16 << 20
)

// Budgets are sizes in bytes.
type Budgets struct {
	Cache, Dirty int64
	// These are zero unless a ulimit applies, which cause then names.
	DirtyAddresses, maxChunk int64
	cause                    string
}

// Wish is what a user has asked for. Zero chooses a default.
type Wish struct {
	Cache, Dirty int64
	Writable     bool
	CacheExists  bool // and so has taken its addresses already
}

// Plan fills in the defaults, or refuses what a ulimit has no room for.
func Plan(w Wish) (Budgets, error) {
	if w.Cache < 0 || w.Dirty < 0 {
		return Budgets{}, errors.New("a memory budget is negative")
	}
	if max(w.Cache, w.Dirty) > maxBudget {
		return Budgets{}, fmt.Errorf("a memory budget exceeds %s", byteSize(maxBudget))
	}
	room, cause := addrspace.Room()
	if w.CacheExists && cause != "" {
		room += w.Cache
	}
	if w.Writable {
		room -= writeback.AddressOverhead
	}
	usable := min(usableRAM(), max(room, minRoom))
	b := Budgets{Cache: cmp.Or(w.Cache, min(usable/4, maxDefaultCache)), cause: cause}
	if w.Writable {
		b.Dirty = cmp.Or(w.Dirty, min(usable/8, maxDefaultDirty))
	}
	if cause == "" {
		return b, nil
	}
	spare := room - b.Cache - b.Dirty
	if short := max(minRoom-room, -spare); short > 0 {
		return b, fmt.Errorf("`%s` is %s too low for zarrfs with %s of --cache and --dirty",
			cause, byteSize(short), byteSize(b.Cache+b.Dirty))
	}
	if w.Writable {
		// Freed buffers keep their addresses, for others of the same size.
		spare /= 2
		b.DirtyAddresses = writeback.AddressOverhead + b.Dirty + spare
	}
	b.maxChunk = max(spare/chunkCopies, smallChunk)
	return b, nil
}

// Index is the memory for what says where chunks are: Icechunk's manifests, or a file
// of references.
func (b Budgets) Index() int64 { return max(b.Cache/4, minIndex) }

// Admit refuses an array whose chunks would exhaust a ulimit.
func (b Budgets) Admit(a *metadata.Array) error {
	if size := grid.Volume(a.Chunks.Largest()) * a.Type.Size; b.maxChunk > 0 && size > b.maxChunk {
		return fmt.Errorf("its chunks are %s, and `%s` leaves room for chunks of %s", byteSize(size), b.cause, byteSize(b.maxChunk))
	}
	return nil
}

func byteSize(n int64) string { return humanize.IBytes(uint64(n)) }
