package netcdf

import (
	"bytes"
	"context"
	"encoding/binary"
	"encoding/json"
	"errors"
	"fmt"
	"unicode/utf8"

	"github.com/zarrfs/zarrfs/internal/catalog"
	"github.com/zarrfs/zarrfs/internal/dtype"
	"github.com/zarrfs/zarrfs/internal/grid"
	"github.com/zarrfs/zarrfs/internal/meaning"
	"github.com/zarrfs/zarrfs/internal/view"
	"github.com/zarrfs/zarrfs/internal/view/hdf5"
)

// Variable-length strings are decoded to build the file, and stay in its
// metadata. These limits are for a whole file.
const (
	MaxStrings      = 1 << 20
	MaxStringBytes  = 32 << 20
	MaxStringChunks = 4096
)

// MaxStringWidth is the largest element of a fixed-length string type, in bytes.
const MaxStringWidth = 1 << 20

var (
	errNUL            = errors.New("netCDF strings cannot hold NUL")
	errTooManyStrings = fmt.Errorf("beyond the limit of %d variable-length strings, of %d bytes in %d chunks",
		MaxStrings, MaxStringBytes, MaxStringChunks)
)

// stringBudget is what is left of those limits. An array that fails halfway
// keeps what it spent, so that the limits bound time too.
type stringBudget struct{ values, bytes, chunks int64 }

// admits reports whether fixed-length strings fit, however long each proves to be.
func (b *stringBudget) admits(n *catalog.Node) bool {
	return n.Array.Size() <= b.bytes && grid.Volume(n.Array.Shape) <= b.values && n.Array.Chunks.Len() <= b.chunks
}

func (b *stringBudget) load(ctx context.Context, src view.Source, n *catalog.Node) (hdf5.Value, error) {
	count, chunks := grid.Volume(n.Array.Shape), n.Array.Chunks.Len()
	if count > b.values || chunks > b.chunks {
		return hdf5.Value{}, errTooManyStrings
	}
	b.values, b.chunks = b.values-count, b.chunks-chunks
	items, bytesLeft := make([][]byte, count), b.bytes
	err := eachString(ctx, src, n, count, func(i int64, s string) error {
		if bytesLeft -= int64(len(s)); bytesLeft < 0 {
			return errTooManyStrings
		}
		if items[i] = []byte(s); bytes.IndexByte(items[i], 0) >= 0 {
			return errNUL
		}
		return nil
	})
	if err != nil {
		return hdf5.Value{}, err
	}
	b.bytes = min(bytesLeft, b.bytes-n.Array.Size())
	return hdf5.Strings(n.Array.Shape, items), nil
}

func eachString(ctx context.Context, src view.Source, n *catalog.Node, count int64, visit func(int64, string) error) error {
	if n.Array.Type.IsVariable() {
		return view.EachValue(ctx, src, n, 0, count, func(i int64, text []byte) error {
			var s string
			if err := json.Unmarshal(text, &s); err != nil {
				return err
			}
			return visit(i, s)
		})
	}
	width, padded := n.Array.Type.Size, make([]byte, n.Array.Size())
	if err := (view.Fetcher{Source: src}).ReadAt(ctx, n, padded, 0); err != nil {
		return err
	}
	for i := range count {
		s, _, _ := bytes.Cut(padded[i*width:][:width], []byte{0})
		if err := visit(i, string(s)); err != nil {
			return err
		}
	}
	return nil
}

// asCharacters shows fixed-length strings in netCDF's classic way, with a last
// dimension of characters. That needs no decoding until they are read.
func (v *variable) asCharacters() error {
	n := v.array.Node
	t := n.Array.Type
	if t.Size > MaxStringWidth {
		return fmt.Errorf("its strings are wider than %d bytes", MaxStringWidth)
	}
	v.Type, v.elements, v.isStored = hdf5.Char(), view.Elements(n), true
	if t.Kind == dtype.Unicode {
		v.recode = func(p []byte) error { return toUTF8(n, p) }
		v.elements = recodedElements(n, v.recode)
		v.array = v.array.Implying(meaning.Text("_Encoding", "utf-8"))
	}
	if t.Size != 1 { // single bytes are characters already, to xarray too
		v.Shape = append(v.Shape, t.Size)
		v.axes = append(v.axes, axis{name: fmt.Sprintf("string%d", t.Size), length: t.Size, invented: true})
	}
	return nil
}

func recodedElements(n *catalog.Node, recode func([]byte) error) view.File {
	width := n.Array.Type.Size
	fill := func(ctx context.Context, src view.Source, p []byte, first int64) error {
		if err := src.ReadAt(ctx, n, p, first*width); err != nil {
			return err
		}
		return recode(p)
	}
	return view.Records{Count: grid.Volume(n.Array.Shape), Width: width, Fill: fill}
}

// toUTF8 recodes an array's UTF-32 strings in place: UTF-8 is never longer.
func toUTF8(n *catalog.Node, p []byte) error {
	for width := n.Array.Type.Size; len(p) > 0; p = p[width:] {
		used := 0
		for i := int64(0); i < width; i += 4 {
			r := rune(binary.LittleEndian.Uint32(p[i:]))
			if !utf8.ValidRune(r) {
				return fmt.Errorf("array %q holds %#x, which is not a Unicode character", n.Path, uint32(r))
			}
			used += utf8.EncodeRune(p[used:], r)
		}
		clear(p[used:width])
	}
	return nil
}
