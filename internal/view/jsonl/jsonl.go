// Package jsonl is NAME.jsonl: a variable-length array, one JSON value a line.
//
// The file's size is known only after every chunk has been decoded. That pass
// keeps nothing but the offsets of pages, which are runs of whole lines. A read
// renders its page again, through a small cache that all files share.
package jsonl

import (
	"context"
	"fmt"

	"github.com/zarrfs/zarrfs/internal/catalog"
	"github.com/zarrfs/zarrfs/internal/grid"
	"github.com/zarrfs/zarrfs/internal/view"
)

// MaxValues is the most elements of an array.
const MaxValues = 1 << 30

// limits shape the index.
type limits struct {
	blocks               int64 // lengths are summed over at most this many equal runs of lines
	pageLines, pageBytes int64 // a page takes blocks while it stays within both
}

// Large pages keep down how often a chunk that spans several is decoded.
var defaultLimits = limits{blocks: 1 << 20, pageLines: 1 << 20, pageBytes: 8 << 20}

// Kind is NAME.jsonl.
var Kind = view.Kind{
	Name:    "jsonl",
	Applies: func(n *catalog.Node) bool { return n.Array != nil && n.Array.Type.IsVariable() },
	Build: func(ctx context.Context, env view.Env, n *catalog.Node) (view.File, error) {
		return index(ctx, env.Source, n, defaultLimits)
	},
}

// page is lines from number first on, which take size bytes.
type page struct {
	array        *catalog.Node
	first, lines int64
	size         int64
}

func index(ctx context.Context, src view.Source, array *catalog.Node, lim limits) (view.File, error) {
	lines := grid.Volume(array.Array.Shape)
	if lines > MaxValues {
		return nil, fmt.Errorf("array %q has %d variable-length values; the limit is %d", array.Path, lines, MaxValues)
	}
	perBlock := lines/lim.blocks + 1
	sizes := make([]int64, (lines+perBlock-1)/perBlock)
	err := view.EachValue(ctx, src, array, 0, lines, func(i int64, text []byte) error {
		size := &sizes[i/perBlock]
		if *size += int64(len(text)) + 1; *size > view.MaxPageSize {
			return fmt.Errorf("array %q: the values near number %d exceed the limit of %d bytes", array.Path, i, view.MaxPageSize)
		}
		return nil
	})
	if err != nil {
		return nil, err
	}

	var pages []*page
	var last *page
	for block, size := range sizes {
		first := int64(block) * perBlock
		if last == nil || last.size+size > lim.pageBytes || last.lines+perBlock > lim.pageLines {
			last = &page{array: array, first: first}
			pages = append(pages, last)
		}
		last.lines += min(perBlock, lines-first)
		last.size += size
	}
	f := new(view.Layout)
	for _, p := range pages {
		f.Place(f.Size(), (&view.Page{Render: p.render}).Part(0, p.size))
	}
	return f, nil
}
