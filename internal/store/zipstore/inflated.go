package zipstore

import (
	"archive/zip"
	"errors"
	"fmt"
	"io"
	"os"
	"sync"
	"syscall"

	"github.com/zarrfs/zarrfs/internal/lru"
	"github.com/zarrfs/zarrfs/internal/scratch"
)

const (
	// MaxInflated bounds the scratch space for deflated entries that are read in
	// parts, and so the size of one.
	MaxInflated = 4 << 30
	// maxInflatedFiles bounds their descriptors.
	maxInflatedFiles = 256
)

// inflatedCache keeps deflated entries, inflated, in scratch files. A deflate
// stream cannot be entered in the middle, so without one each inner chunk of a
// shard would cost the whole shard.
type inflatedCache struct {
	scratch string

	mu    sync.Mutex
	files *lru.Cache[*zip.File, *inflatedFile]
}

type inflatedFile struct {
	load  sync.Once
	file  *scratch.Cache // nil if the entry is damaged, or the scratch directory failed
	err   error          // the entry's own
	users int            // the cache and each reader, under inflatedCache.mu; the last closes file
}

func newInflatedCache(dir string) *inflatedCache {
	return &inflatedCache{scratch: dir, files: lru.New[*zip.File, *inflatedFile](MaxInflated, maxInflatedFiles)}
}

func (c *inflatedCache) readAt(o object, p []byte, offset int64) error {
	if o.UncompressedSize64 > MaxInflated {
		return fmt.Errorf("a deflated zip entry of %d bytes is too large to read in parts; make the archive with zip -0", o.UncompressedSize64)
	}
	f := c.acquire(o)
	f.load.Do(func() { f.file, f.err = inflate(o, c.scratch) })
	answered := f.err != nil
	if f.file != nil {
		_, err := f.file.ReadAt(p, offset)
		answered = err == nil
	}
	c.release(o, f, answered)
	if answered {
		return f.err
	}
	return o.stream(func(r io.Reader) error {
		if _, err := io.CopyN(io.Discard, r, offset); err != nil {
			return err
		}
		_, err := io.ReadFull(r, p)
		return err
	})
}

func (c *inflatedCache) acquire(o object) *inflatedFile {
	c.mu.Lock()
	defer c.mu.Unlock()
	f, ok := c.files.Get(o.File)
	if !ok {
		f = &inflatedFile{users: 1}
		leave(c.files.Add(o.File, f, o.info().Size)...)
	}
	f.users++
	return f
}

// release follows acquire. A failure of the scratch directory may pass, unlike damage
// to the entry, so it is not kept.
func (c *inflatedCache) release(o object, f *inflatedFile, keep bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if listed, _ := c.files.Peek(o.File); listed == f && !keep {
		c.files.Remove(o.File)
		leave(f)
	}
	leave(f)
}

// leave takes one user from each file.
func leave(files ...*inflatedFile) {
	for _, f := range files {
		if f.users--; f.users == 0 && f.file != nil {
			f.file.Close()
		}
	}
}

func (c *inflatedCache) purge() {
	c.mu.Lock()
	defer c.mu.Unlock()
	leave(c.files.Purge()...)
}

// inflate returns neither a file nor an error if the entry is not at fault.
func inflate(o object, dir string) (*scratch.Cache, error) {
	file, err := scratch.NewCache(dir, o.info().Size)
	if err != nil {
		return nil, nil
	}
	err = o.stream(func(r io.Reader) error {
		_, err := io.Copy(io.NewOffsetWriter(file, 0), r)
		return err
	})
	if err == nil {
		return file, nil
	}
	file.Close()
	if _, ofDisk := errors.AsType[*os.PathError](err); ofDisk || isFetchError(err) || errors.Is(err, syscall.ENOSPC) || errors.Is(err, os.ErrClosed) {
		return nil, nil
	}
	return nil, err
}
