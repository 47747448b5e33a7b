package jsonl

import (
	"context"
	"fmt"
	"sync"

	"github.com/zarrfs/zarrfs/internal/lru"
	"github.com/zarrfs/zarrfs/internal/view"
)

const (
	// The cache holds this much text in at most this many pages.
	cacheBytes, cachePages = MaxPageSize, 64
	// renderers is how many pages are rendered at once, which bounds their memory.
	renderers = 2
)

var rendered = pageCache{slots: make(chan struct{}, renderers), texts: lru.New[*page, []byte](cacheBytes, cachePages)}

// pageCache keeps the pages that were read last. mu is never held while waiting
// for a slot or rendering.
type pageCache struct {
	slots chan struct{}

	mu    sync.Mutex
	texts *lru.Cache[*page, []byte]
}

func (c *pageCache) get(ctx context.Context, src view.Source, p *page) ([]byte, error) {
	if text := c.find(p); text != nil {
		return text, nil
	}
	select {
	case c.slots <- struct{}{}:
		defer func() { <-c.slots }()
	case <-ctx.Done():
		return nil, ctx.Err()
	}
	if text := c.find(p); text != nil {
		return text, nil
	}
	text, err := p.render(ctx, src)
	if err == nil {
		c.add(p, text)
	}
	return text, err
}

func (c *pageCache) find(p *page) []byte {
	c.mu.Lock()
	defer c.mu.Unlock()
	text, _ := c.texts.Get(p)
	return text
}

func (c *pageCache) add(p *page, text []byte) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.texts.Add(p, text, int64(len(text)))
}

// render returns the page's text. Lines arrive chunk by chunk, and are copied
// so that only a few decoded chunks are alive at a time.
func (p *page) render(ctx context.Context, src view.Source) ([]byte, error) {
	changed := fmt.Errorf("array %q has changed since the file was opened", p.array.Path)
	type span struct{ start, end int32 }
	spans, unordered := make([]span, p.lines), make([]byte, 0, p.size)
	err := view.EachValue(ctx, src, p.array, p.first, p.lines, func(i int64, text []byte) error {
		start := len(unordered)
		if int64(start+len(text)) >= p.size {
			return changed
		}
		unordered = append(append(unordered, text...), '\n')
		spans[i-p.first] = span{int32(start), int32(len(unordered))}
		return nil
	})
	if err != nil {
		return nil, err
	}
	if int64(len(unordered)) != p.size {
		return nil, changed
	}
	text := make([]byte, 0, p.size)
	for _, s := range spans {
		text = append(text, unordered[s.start:s.end]...)
	}
	return text, nil
}
