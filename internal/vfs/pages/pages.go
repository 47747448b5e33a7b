// Package pages remembers what the kernel was given for each page of a file that
// may be mapped for writing.
//
// The kernel writes a mapping back by whole pages. Only the bytes that differ from
// what it was given are the program's; the rest may be older than the store's.
//
// The kernel never says which pages it has dropped, so a copy of each could grow as
// large as the file. Instead every page has a checksum in memory, and the copies
// share a scratch file of fixed size. A page whose copy is gone can still be told by the
// file's present bytes, unless another writer has changed those.
package pages

import (
	"errors"
	"os"
	"sync"

	"github.com/cespare/xxhash/v2"

	"github.com/zarrfs/zarrfs/internal/scratch"
)

const (
	// maxCopies and copiesShare, a part of the room for caches, bound one file's copies.
	maxCopies   = 4 << 30
	copiesShare = 2
	blockSums   = 128
)

var (
	// Size is that of a page.
	Size = int64(os.Getpagesize())

	zeroSum = sum(make([]byte, Size))
)

// ErrForgotten means that the program's changes to a page cannot be told apart.
var ErrForgotten = errors.New("another writer changed a mapped page, and the scratch directory no longer has what it held before")

// sum is never zero, which stands for a page that is not known.
func sum(page []byte) uint64 { return xxhash.Sum64(page) | 1 }

// Given is the pages of one inode. It remembers only while it is held, and is safe
// for concurrent use. The kernel has one request at a time for any page.
type Given struct {
	mu      sync.RWMutex // shared by those who use the copies
	holders int

	sumsMu sync.Mutex
	sums   map[int64]*[blockSums]uint64
	copies func() *copies
}

// copies has each page at its offset modulo size. Only a checksum
// says whether it is still there, so failures need no notice.
type copies struct {
	file *scratch.Cache // nil if there can be none
	size int64
}

// Hold precedes an open that allows a writable mapping. That open drops the pages
// which the kernel was given before.
func (g *Given) Hold(scratchDir string) {
	g.mu.Lock()
	defer g.mu.Unlock()
	if g.holders++; g.holders == 1 {
		g.sums = map[int64]*[blockSums]uint64{}
		g.copies = sync.OnceValue(func() *copies { return openCopies(scratchDir) })
	}
}

// Release follows the end of such an open, and of its mappings.
func (g *Given) Release() {
	g.mu.Lock()
	defer g.mu.Unlock()
	if g.holders--; g.holders > 0 {
		return
	}
	if len(g.sums) > 0 && g.copies().file != nil {
		g.copies().file.Close()
	}
	g.sums, g.copies = nil, nil
}

// Held reports whether pages are being remembered.
func (g *Given) Held() bool {
	g.mu.RLock()
	defer g.mu.RUnlock()
	return g.holders > 0
}

func openCopies(dir string) *copies {
	file, err := scratch.NewCache(dir, 0)
	if err != nil {
		return &copies{}
	}
	return &copies{file, max(1, min(file.Limit()/copiesShare, maxCopies)/Size) * Size}
}

// each splits a range where the file ends.
func (c *copies) each(p []byte, off int64, do func(*scratch.Cache, []byte, int64) (int, error)) {
	for c.file != nil && len(p) > 0 {
		n := min(int64(len(p)), c.size-off%c.size)
		_, _ = do(c.file, p[:n], off%c.size)
		p, off = p[n:], off+n
	}
}

// swapSum returns a page's checksum, and with set replaces it.
func (g *Given) swapSum(off int64, set bool, next uint64) (old uint64) {
	g.sumsMu.Lock()
	defer g.sumsMu.Unlock()
	page := off / Size
	block := g.sums[page/blockSums]
	if block == nil {
		block = new([blockSums]uint64)
		g.sums[page/blockSums] = block
	}
	if old = block[page%blockSums]; set {
		block[page%blockSums] = next
	}
	return old
}

// Pad returns p, which starts a page, with zeros up to the end of its last one.
func Pad(p []byte) []byte {
	return append(p[:len(p):len(p)], make([]byte, (Size-int64(len(p))%Size)%Size)...)
}

// Record notes whole pages as the kernel now has them.
func (g *Given) Record(p []byte, off int64) {
	g.mu.RLock()
	defer g.mu.RUnlock()
	if g.holders > 0 {
		g.record(p, off)
	}
}

func (g *Given) record(p []byte, off int64) {
	blank := true
	for at := int64(0); at < int64(len(p)); at += Size {
		s := sum(p[at:][:Size])
		g.swapSum(off+at, true, s)
		blank = blank && s == zeroSum
	}
	if !blank {
		g.copies().each(p, off, (*scratch.Cache).WriteAt)
	}
}

// Recall fills p with whole pages as they were recorded. present, if it is not nil,
// fills a buffer with the file as it is now, and is asked only if a copy is gone.
func (g *Given) Recall(p []byte, off int64, present func(p []byte, off int64) error) error {
	g.mu.RLock()
	defer g.mu.RUnlock()
	if g.holders == 0 {
		return ErrForgotten
	}
	return g.recall(p, off, present)
}

func (g *Given) recall(p []byte, off int64, present func(p []byte, off int64) error) error {
	g.copies().each(p, off, (*scratch.Cache).ReadAt)
	var now []byte
	for at := int64(0); at < int64(len(p)); at += Size {
		page, want := p[at:][:Size], g.swapSum(off+at, false, 0)
		if want == zeroSum {
			clear(page)
		}
		if sum(page) == want {
			continue
		}
		if now == nil && present != nil {
			now = make([]byte, len(p))
			if err := present(now, off); err != nil {
				return err
			}
		}
		if now == nil || sum(now[at:][:Size]) != want {
			return ErrForgotten
		}
		copy(page, now[at:])
	}
	return nil
}

// Amend notes a write that the kernel has also made to its pages. A part of a page
// that it does not have changes nothing: it asks for that page before it maps it.
func (g *Given) Amend(p []byte, off int64) {
	g.mu.RLock()
	defer g.mu.RUnlock()
	for g.holders > 0 && len(p) > 0 {
		n := int64(len(p)) / Size * Size
		if within := off % Size; within > 0 || n == 0 {
			page := make([]byte, Size)
			known := g.recall(page, off-within, nil) == nil
			if n = int64(copy(page[within:], p)); known {
				g.record(page, off-within)
			} else {
				g.swapSum(off, true, 0)
			}
		} else {
			g.record(p[:n], off)
		}
		p, off = p[n:], off+n
	}
}
