package view

import (
	"context"
	"sync"

	"github.com/zarrfs/zarrfs/internal/lru"
)

const (
	// MaxPageSize is the largest Page. The cache holds that much, in at most cachePages.
	MaxPageSize, cachePages = 64 << 20, 64
	// renderers is how many pages are rendered at once, which bounds their memory.
	renderers = 2
)

// Page is bytes that are too costly to compute for each read, and too many to keep.
// They pass through a small cache that all files share.
type Page struct {
	// Render gives the same number of bytes each time, or fails.
	Render func(ctx context.Context, src Source) ([]byte, error)
}

// Part returns some of the page's bytes.
func (p *Page) Part(off, size int64) File { return pagePart{p, off, size} }

type pagePart struct {
	page      *Page
	off, size int64
}

func (f pagePart) Size() int64 { return f.size }

func (f pagePart) ReadAt(ctx context.Context, src Source, p []byte, off int64) error {
	data, err := rendered.get(ctx, src, f.page)
	if err == nil {
		copy(p, data[f.off+off:])
	}
	return err
}

var rendered = pageCache{slots: make(chan struct{}, renderers), pages: lru.New[*Page, []byte](MaxPageSize, cachePages)}

// pageCache keeps the pages that were read last. mu is never held while waiting
// for a slot or rendering.
type pageCache struct {
	slots chan struct{}

	mu    sync.Mutex
	pages *lru.Cache[*Page, []byte]
}

func (c *pageCache) get(ctx context.Context, src Source, p *Page) ([]byte, error) {
	if data := c.find(p); data != nil {
		return data, nil
	}
	select {
	case c.slots <- struct{}{}:
		defer func() { <-c.slots }()
	case <-ctx.Done():
		return nil, ctx.Err()
	}
	if data := c.find(p); data != nil {
		return data, nil
	}
	data, err := p.Render(ctx, src)
	if err == nil {
		c.add(p, data)
	}
	return data, err
}

func (c *pageCache) find(p *Page) []byte {
	c.mu.Lock()
	defer c.mu.Unlock()
	data, _ := c.pages.Get(p)
	return data
}

func (c *pageCache) add(p *Page, data []byte) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.pages.Add(p, data, int64(len(data)))
}
