package scratch

import (
	"cmp"
	"errors"
	"maps"
	"os"
	"slices"
	"sync"
	"sync/atomic"
	"syscall"

	"golang.org/x/sys/unix"
)

// creditStep is how much a Cache may write beyond its promised size before it looks
// at the disk again.
const creditStep = 4 << 20

// caches lists the open ones. Room belongs to a file system, whichever directories,
// stores and engines use it, so the list is the process's.
var caches = struct {
	sync.Mutex
	open map[*Cache]bool
}{open: map[*Cache]bool{}}

// Cache is a sparse scratch file that its owner can do without. It may be closed at
// any moment, after which reads and writes fail with os.ErrClosed: it never gives
// other bytes than were written. It is safe for concurrent use.
type Cache struct {
	device uint64
	credit atomic.Int64 // room that is promised to it, and not yet taken

	mu   sync.RWMutex // Close waits for reads and writes, which keep the room taken
	file *os.File
}

// NewCache returns an empty Cache that is promised room for size bytes, or ENOSPC.
// It may grow beyond that while there is room.
func NewCache(dir string, size int64) (*Cache, error) {
	device, err := deviceOf(dir)
	if err != nil {
		return nil, err
	}
	file, err := createUnlinked(dir)
	if err != nil {
		return nil, err
	}
	c := &Cache{device: device, file: file}
	caches.Lock()
	defer caches.Unlock()
	if _, left := c.room(); size > left {
		return nil, errors.Join(unix.ENOSPC, file.Close())
	}
	c.credit.Store(size)
	caches.open[c] = true
	return c, nil
}

func deviceOf(dir string) (uint64, error) {
	var st unix.Stat_t
	err := unix.Stat(cmp.Or(dir, os.TempDir()), &st)
	return st.Dev, err
}

// room needs the list's lock. It returns what the caches beside c may have together,
// and how much of that is neither taken nor promised.
func (c *Cache) room() (limit, left int64) {
	var disk unix.Statfs_t
	if unix.Fstatfs(int(c.file.Fd()), &disk) != nil {
		return 0, 0
	}
	var taken, promised int64
	for other := range caches.open {
		if other.device == c.device {
			taken, promised = taken+other.taken(), promised+other.credit.Load()
		}
	}
	limit = (available(&disk) + taken) / 2
	return limit, limit - taken - promised
}

func (c *Cache) taken() int64 {
	info, err := c.file.Stat()
	if err != nil {
		return 0 // It is being closed.
	}
	return info.Sys().(*syscall.Stat_t).Blocks * 512
}

// Limit returns the room that this Cache and the others on its file system share.
func (c *Cache) Limit() int64 {
	c.mu.RLock()
	defer c.mu.RUnlock()
	caches.Lock()
	defer caches.Unlock()
	limit, _ := c.room()
	return limit
}

// ReadAt implements io.ReaderAt.
func (c *Cache) ReadAt(p []byte, off int64) (int, error) {
	c.mu.RLock()
	defer c.mu.RUnlock()
	return c.file.ReadAt(p, off)
}

// WriteAt implements io.WriterAt. It fails with ENOSPC if the caches have had their share.
func (c *Cache) WriteAt(p []byte, off int64) (int, error) {
	c.mu.RLock()
	defer c.mu.RUnlock()
	if err := c.spend(off, int64(len(p))); err != nil {
		return 0, err
	}
	return c.file.WriteAt(p, off)
}

// spend needs c.mu. It accounts for a write.
func (c *Cache) spend(off, n int64) error {
	for credit := c.credit.Load(); credit >= n; credit = c.credit.Load() {
		if c.credit.CompareAndSwap(credit, credit-n) {
			return nil
		}
	}
	caches.Lock()
	defer caches.Unlock()
	if !caches.open[c] {
		return os.ErrClosed
	}
	c.credit.Store(0)
	if _, left := c.room(); left >= n {
		c.credit.Store(min(left-n, creditStep))
		return nil
	}
	if hole, err := c.file.Seek(off, unix.SEEK_HOLE); err == nil && hole >= off+n {
		return nil // Bytes that replace others need no room.
	}
	return unix.ENOSPC
}

// Forgo gives up the room that was promised and is not taken. Unlike Close, which
// must still follow, it is quick.
func (c *Cache) Forgo() { c.credit.Store(0) }

// Close frees the file. It may be called again.
func (c *Cache) Close() {
	c.mu.Lock()
	defer c.mu.Unlock()
	_ = c.file.Close() // Its bytes are unwanted.
	caches.Lock()
	defer caches.Unlock()
	delete(caches.open, c)
}

// closeCaches reports whether there were any on the file system of dir.
func closeCaches(dir string) (closed bool) {
	device, err := deviceOf(dir)
	caches.Lock()
	open := slices.Collect(maps.Keys(caches.open))
	caches.Unlock()
	for _, c := range open {
		if err == nil && c.device == device {
			c.Close()
			closed = true
		}
	}
	return closed
}
