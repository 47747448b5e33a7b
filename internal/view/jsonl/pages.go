package jsonl

import (
	"context"
	"fmt"

	"github.com/zarrfs/zarrfs/internal/view"
)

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
