package zipstore

import (
	"archive/zip"
	"errors"
	"fmt"
	"io"
	"os"
	"sync"

	"github.com/hashicorp/golang-lru/v2/simplelru"
)

const (
	// MaxInflated bounds the scratch space for deflated entries that are read in
	// parts, and so the size of one.
	MaxInflated = 4 << 30
	// maxInflatedFiles bounds their descriptors.
	maxInflatedFiles = 256
)

// inflatedCache keeps deflated entries, inflated, in scratch files. A deflate
// stream cannot be entered in the middle, so without it each inner chunk of a
// shard would cost the whole shard.
type inflatedCache struct {
	scratch string

	mu    sync.Mutex
	files *simplelru.LRU[*zip.File, *inflatedFile]
	bytes int64
}

type inflatedFile struct {
	load  sync.Once
	file  *os.File
	err   error
	users int // the cache and each reader, under inflatedCache.mu; the last closes file
}

func newInflatedCache(scratch string) *inflatedCache {
	c := &inflatedCache{scratch: scratch}
	c.files, _ = simplelru.NewLRU(maxInflatedFiles, func(entry *zip.File, f *inflatedFile) { // the size is valid
		c.bytes -= int64(entry.UncompressedSize64)
		f.release()
	})
	return c
}

func (c *inflatedCache) readAt(o object, p []byte, offset int64) error {
	if o.UncompressedSize64 > MaxInflated {
		return fmt.Errorf("a deflated zip entry of %d bytes is too large to read in parts; make the archive with zip -0", o.UncompressedSize64)
	}
	f := c.acquire(o)
	f.load.Do(func() { f.file, f.err = inflate(o, c.scratch) })
	err := f.err
	if err == nil {
		_, err = f.file.ReadAt(p, offset)
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	if _, scratchFailed := errors.AsType[*os.PathError](err); scratchFailed {
		c.files.Remove(o.File) // unlike damage to the entry, that may pass
	}
	f.release()
	return err
}

func (c *inflatedCache) acquire(o object) *inflatedFile {
	c.mu.Lock()
	defer c.mu.Unlock()
	f, ok := c.files.Get(o.File)
	if !ok {
		f = &inflatedFile{users: 1}
		c.files.Add(o.File, f)
		for c.bytes += o.info().Size; c.bytes > MaxInflated; {
			c.files.RemoveOldest()
		}
	}
	f.users++
	return f
}

func (f *inflatedFile) release() {
	if f.users--; f.users == 0 && f.file != nil {
		_ = f.file.Close()
	}
}

func (c *inflatedCache) purge() {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.files.Purge()
}

func inflate(o object, scratch string) (*os.File, error) {
	file, err := scratchFile(scratch)
	if err != nil {
		return nil, err
	}
	err = o.stream(func(r io.Reader) error {
		_, err := io.Copy(file, r)
		return err
	})
	if err != nil {
		return nil, errors.Join(err, file.Close())
	}
	return file, nil
}

// scratchFile returns a file with no name, which nothing can leave behind.
func scratchFile(dir string) (*os.File, error) {
	file, err := os.CreateTemp(dir, "zarrfs-zip-")
	if err != nil {
		return nil, err
	}
	if err := os.Remove(file.Name()); err != nil {
		return nil, errors.Join(err, file.Close())
	}
	return file, nil
}
