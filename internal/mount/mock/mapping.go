package mock

import (
	"cmp"
	"errors"
	"io"
	"maps"
	"os"
	"slices"
	"sync"

	"github.com/hanwen/go-fuse/v2/fuse"
)

var pageSize = int64(os.Getpagesize())

// cache is the pages of one inode, which all its mappings share.
type cache struct {
	mu      sync.Mutex
	pages   map[int64]*page // by offset
	failure error           // of a write-back that nobody has heard of
}

type page struct {
	bytes   []byte // as far as the file goes
	dirtyBy *File
}

// lockCache returns the file's cache, locked.
func (f *File) lockCache() *cache {
	known, _ := f.call.caches.LoadOrStore(f.in.NodeId, &cache{pages: map[int64]*page{}})
	c := known.(*cache)
	c.mu.Lock()
	return c
}

// Load reads through a shared mapping of the file. An error stands for SIGBUS.
func (f *File) Load(p []byte, off int64) error {
	return f.touch(p, off, func(pg *page, part []byte, at int64) int { return copy(part, pg.bytes[at:]) })
}

// Store writes through a shared mapping of the file.
func (f *File) Store(p []byte, off int64) error {
	return f.touch(p, off, func(pg *page, part []byte, at int64) int {
		pg.dirtyBy = f
		return copy(pg.bytes[at:], part)
	})
}

func (f *File) touch(p []byte, off int64, use func(pg *page, part []byte, at int64) int) error {
	c := f.lockCache()
	defer c.mu.Unlock()
	for len(p) > 0 {
		start := off - off%pageSize
		if c.pages[start] == nil {
			buf := make([]byte, pageSize)
			n, err := f.read(0, buf, start)
			if err != nil && !errors.Is(err, io.EOF) {
				return err
			}
			c.pages[start] = &page{bytes: buf[:n]}
		}
		if off-start >= int64(len(c.pages[start].bytes)) {
			return io.EOF
		}
		n := use(c.pages[start], p, off-start)
		p, off = p[n:], off+int64(n)
	}
	return nil
}

// clean needs c.mu. As in Linux, a page is clean afterwards whatever the outcome.
func (c *cache) clean(chosen func(off int64, pg *page) bool) {
	for _, off := range slices.Sorted(maps.Keys(c.pages)) {
		if pg := c.pages[off]; pg.dirtyBy != nil && chosen(off, pg) {
			_, err := pg.dirtyBy.write(fuse.InHeader{NodeId: pg.dirtyBy.in.NodeId}, fuse.WRITE_CACHE, pg.bytes, off)
			pg.dirtyBy, c.failure = nil, cmp.Or(c.failure, err)
		}
	}
}

// WriteBack is the kernel's write-back of dirty pages, which may come at any time.
func (f *File) WriteBack() error {
	c := f.lockCache()
	defer c.mu.Unlock()
	c.clean(func(int64, *page) bool { return true })
	err := c.failure
	c.failure = nil
	return err
}

func (f *File) unmap() {
	c := f.lockCache()
	defer c.mu.Unlock()
	c.clean(func(int64, *page) bool { return true })
}

// dropPages writes back and forgets the pages of a range.
func (f *File) dropPages(lo, hi int64) {
	c := f.lockCache()
	defer c.mu.Unlock()
	within := func(off int64, _ *page) bool { return off < hi && off+pageSize > lo }
	c.clean(within)
	maps.DeleteFunc(c.pages, within)
}
