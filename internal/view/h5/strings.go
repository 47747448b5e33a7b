package h5

import (
	"bytes"
	"context"
	"encoding/binary"
	"encoding/json"
	"errors"
	"fmt"
	"slices"

	"github.com/cespare/xxhash/v2"

	"github.com/zarrfs/zarrfs/internal/catalog"
	"github.com/zarrfs/zarrfs/internal/dtype"
	"github.com/zarrfs/zarrfs/internal/grid"
	"github.com/zarrfs/zarrfs/internal/view"
	"github.com/zarrfs/zarrfs/internal/view/hdf5"
)

// stringBudget is what is left of the limits on a file's variable-length strings. An
// array that fails halfway keeps what it spent, so that they bound the time of an open.
type stringBudget struct{ values, bytes, chunks int64 }

// The size of the file depends on the lengths of such strings, so building it decodes
// them. That keeps only a sum for each block, and a read renders its page of blocks again.
//
// A mere "ls -l" needs group.json, and so the omissions. Therefore only an array that fits
// checkedStrings is left out for what it holds. Any other stays, and fails its reads.
var (
	checkedStrings = stringBudget{values: 1 << 20, bytes: 1 << 30, chunks: 4096}
	otherStrings   = stringBudget{values: 1 << 26, bytes: 4 << 30, chunks: view.MaxValueChunks}
)

const (
	// blockLength strings share a collection of the heap.
	blockLength = 1024
	// A page takes blocks while it stays within pageBytes. Large pages keep down how
	// often a chunk that spans several is decoded.
	pageBytes = 8 << 20
	// maxBlockBytes leaves room in a page for the descriptors.
	maxBlockBytes = view.MaxPageSize / 2
)

var (
	errNUL            = errors.New("HDF5 strings cannot hold NUL")
	errLongStrings    = fmt.Errorf("%d strings in a row exceed the limit of %d bytes", blockLength, maxBlockBytes)
	errTooManyBytes   = errors.New("beyond the limit on the bytes of all variable-length strings")
	errTooManyStrings = fmt.Errorf("beyond the limit of %d variable-length strings in %d chunks", otherStrings.values, otherStrings.chunks)
)

// take spends an array's values and chunks, if there are enough.
func (b *stringBudget) take(n *catalog.Node) bool {
	count, chunks := grid.Volume(n.Array.Shape), n.Array.Chunks.Len()
	if count > b.values || chunks > b.chunks {
		return false
	}
	b.values, b.chunks = b.values-count, b.chunks-chunks
	return true
}

// strings returns the type and the elements of an array of Text or Blob.
func (p *planner) strings(ctx context.Context, n *catalog.Node) (hdf5.Type, elements, error) {
	if p.checked.take(n) {
		return p.measure(ctx, n, &p.checked)
	}
	if !p.others.take(n) {
		return hdf5.Type{}, nil, errTooManyStrings
	}
	if p.env.OnlyOmissions() {
		return hdf5.String(), unreadable(n, errors.ErrUnsupported), nil
	}
	t, place, err := p.measure(ctx, n, &p.others)
	if err != nil {
		return hdf5.String(), unreadable(n, err), nil
	}
	return t, place, nil
}

func unreadable(n *catalog.Node, why error) elements {
	fail := func(context.Context, view.Source, []byte, int64) error {
		return fmt.Errorf("array %q: %w", n.Path, why)
	}
	return func(hdf5.Address) view.File {
		return view.Records{Count: grid.Volume(n.Array.Shape), Width: hdf5.DescriptorSize, Fill: fail}
	}
}

// block sums up blockLength strings, or the last few.
type block struct {
	items   int64  // their hdf5.ItemSizes
	lengths uint64 // a digest that the order of adding does not affect
}

func (b *block) add(index int64, item []byte) {
	var key [16]byte
	binary.LittleEndian.PutUint64(key[:], uint64(index))
	binary.LittleEndian.PutUint64(key[8:], uint64(len(item)))
	b.items, b.lengths = b.items+hdf5.ItemSize(int64(len(item))), b.lengths+xxhash.Sum64(key[:])
}

func (p *planner) measure(ctx context.Context, n *catalog.Node, b *stringBudget) (hdf5.Type, elements, error) {
	count := grid.Volume(n.Array.Shape)
	a := &stringArray{node: n, count: count, blocks: make([]block, (count+blockLength-1)/blockLength)}
	err := a.each(ctx, p.env.Source, 0, count, func(i int64, item []byte) error {
		a.hasNUL = a.hasNUL || bytes.IndexByte(item, 0) >= 0
		sum := &a.blocks[i/blockLength]
		sum.add(i, item)
		if b.bytes -= int64(len(item)); b.bytes < 0 {
			return errTooManyBytes
		}
		if sum.items > maxBlockBytes {
			return errLongStrings
		}
		return nil
	})
	if _, unfetched := errors.AsType[view.FetchError](err); unfetched && view.MayPass(ctx, p.env.Catalog, err) {
		p.failure = err
	}
	switch isText := n.Array.Type.Kind == dtype.Text; {
	case err != nil:
		return hdf5.Type{}, nil, err
	case isText && a.hasNUL:
		return hdf5.Type{}, nil, errNUL
	case isText:
		return hdf5.String(), a.place, nil
	case a.hasNUL:
		return hdf5.Sequence(hdf5.Integer(1, false)), a.place, nil
	}
	return hdf5.ByteString(), a.place, nil
}

type stringArray struct {
	node   *catalog.Node
	count  int64
	blocks []block
	hasNUL bool
}

// each is view.EachValue with the strings' own bytes.
func (a *stringArray) each(ctx context.Context, src view.Source, first, count int64, visit func(i int64, item []byte) error) error {
	return view.EachValue(ctx, src, a.node, first, count, func(i int64, text []byte) error {
		item, err := unquote(a.node.Array.Type.Kind, text)
		if err != nil {
			return err
		}
		return visit(i, item)
	})
}

func unquote(kind dtype.Kind, text []byte) ([]byte, error) {
	if kind == dtype.Blob {
		var blob []byte
		err := json.Unmarshal(text, &blob)
		return blob, err
	}
	if text[0] == '"' && bytes.IndexByte(text, '\\') < 0 {
		return text[1 : len(text)-1], nil
	}
	var s string
	err := json.Unmarshal(text, &s)
	return []byte(s), err
}

// place returns all descriptors, and then all collections. A page has its part of both.
func (a *stringArray) place(at hdf5.Address) view.File {
	var descriptors, collections []view.File
	heap := at + hdf5.Address(a.count*hdf5.DescriptorSize)
	for next := 0; next < len(a.blocks); {
		first, start, size := next, heap, int64(0)
		for ; next < len(a.blocks); next++ {
			more := hdf5.CollectionSize(a.blocks[next].items)
			if next > first && size+more > pageBytes {
				break
			}
			size += more
		}
		blocks, from := a.blocks[first:next], int64(first)*blockLength
		count := min(int64(len(blocks))*blockLength, a.count-from)
		page := &view.Page{Render: func(ctx context.Context, src view.Source) ([]byte, error) {
			return a.render(ctx, src, blocks, from, count, start, size)
		}}
		descriptors = append(descriptors, page.Part(size, count*hdf5.DescriptorSize))
		collections = append(collections, page.Part(0, size))
		heap += hdf5.Address(size)
	}
	return view.Concat(append(descriptors, collections...)...)
}

// render returns the collections of some blocks, which take size bytes at an address, and
// then their descriptors. A reader may have got either from an earlier rendering, so
// every string must still have the length that was measured.
func (a *stringArray) render(ctx context.Context, src view.Source, blocks []block, first, count int64, at hdf5.Address, size int64) ([]byte, error) {
	changed := fmt.Errorf("array %q has changed since the file was opened", a.node.Path)
	items, unordered, found := make([][]byte, count), make([]byte, 0, size), make([]block, len(blocks))
	err := a.each(ctx, src, first, count, func(i int64, item []byte) error {
		if len(item) > cap(unordered)-len(unordered) || !a.hasNUL && bytes.IndexByte(item, 0) >= 0 {
			return changed
		}
		// The copy lets the decoded chunk go.
		unordered = append(unordered, item...)
		items[i-first] = unordered[len(unordered)-len(item):]
		found[(i-first)/blockLength].add(i, item)
		return nil
	})
	if err != nil {
		return nil, err
	}
	if !slices.Equal(found, blocks) {
		return nil, changed
	}
	page, offset := make([]byte, size, size+count*hdf5.DescriptorSize), int64(0)
	for i, b := range blocks {
		end := offset + hdf5.CollectionSize(b.items)
		c := hdf5.NewCollection(page[offset:end])
		for _, item := range items[i*blockLength : min((i+1)*blockLength, len(items))] {
			page = hdf5.AppendDescriptor(page, len(item), at+hdf5.Address(offset), c.Add(item))
		}
		offset = end
	}
	return page, nil
}
