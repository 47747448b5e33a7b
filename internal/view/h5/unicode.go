package h5

import (
	"context"
	"encoding/binary"
	"fmt"
	"unicode/utf8"

	"github.com/zarrfs/zarrfs/internal/catalog"
	"github.com/zarrfs/zarrfs/internal/dtype"
	"github.com/zarrfs/zarrfs/internal/grid"
	"github.com/zarrfs/zarrfs/internal/view"
	"github.com/zarrfs/zarrfs/internal/view/hdf5"
)

// collectionBytes is about how much a reader loads to get one string.
const collectionBytes = 64 << 10

// slot is where a stored element has a Unicode string.
type slot struct{ offset, size int64 }

// appendSlots finds the strings of a type in order. It stops once there are too many.
func appendSlots(slots []slot, t dtype.Type, offset int64) []slot {
	if t.Kind == dtype.Unicode {
		return append(slots, slot{offset, t.Size})
	}
	for _, f := range t.Fields {
		for at := int64(0); f.Name != "" && at < f.Size() && len(slots) <= hdf5.MaxItems; at += f.Type.Size {
			before := len(slots)
			if slots = appendSlots(slots, f.Type, offset+at); len(slots) == before {
				break
			}
		}
		offset += f.Size()
	}
	return slots
}

// unicodeArray shows fixed-length UTF-32, alone or in records, as strings of variable
// length. Each heap item has its slot's size, which UTF-8 never exceeds, and is padded
// with NUL, where readers end it. So every address follows from the metadata.
type unicodeArray struct {
	node  *catalog.Node
	slots []slot
	count int64

	storedSize, shownSize         int64 // of an element
	perCollection, collectionSize int64 // in elements, and in bytes
}

func unicodeElements(n *catalog.Node, shown hdf5.Type, slots []slot) (elements, error) {
	if len(slots) > hdf5.MaxItems {
		return nil, fmt.Errorf("a record has more than %d strings", hdf5.MaxItems)
	}
	u := &unicodeArray{node: n, slots: slots, count: grid.Volume(n.Array.Shape), storedSize: n.Array.Type.Size, shownSize: shown.Size()}
	var items int64
	for _, s := range slots {
		items += hdf5.ItemSize(s.size)
	}
	// The second bound keeps a collection from needing many large records.
	u.perCollection = max(1, min(collectionBytes/items, collectionBytes/u.storedSize, u.count))
	u.collectionSize = hdf5.CollectionSize(u.perCollection * items)
	if u.count/u.perCollection >= view.MaxFileSize/(u.perCollection*u.shownSize+u.collectionSize) {
		return nil, view.ErrFileTooLarge
	}
	return func(at hdf5.Address) view.File {
		heap := at + hdf5.Address(u.count*u.shownSize)
		fill := func(ctx context.Context, src view.Source, p []byte, first int64) error {
			return u.fillElements(ctx, src, p, first, heap)
		}
		return view.Concat(
			view.Records{Count: u.count, Width: u.shownSize, Fill: fill},
			view.Records{Count: (u.count + u.perCollection - 1) / u.perCollection, Width: u.collectionSize, Fill: u.fillCollections})
	}, nil
}

func (u *unicodeArray) fillElements(ctx context.Context, src view.Source, p []byte, first int64, heap hdf5.Address) error {
	end := first + int64(len(p))/u.shownSize
	out := p[:0]
	for ; first < end; first += u.perCollection {
		err := u.each(ctx, src, first, min(first+u.perCollection, end), func(i int64, element []byte) error {
			collection, index := heap+hdf5.Address(i/u.perCollection*u.collectionSize), int(i%u.perCollection)*len(u.slots)
			var done int64
			for j, s := range u.slots {
				out = hdf5.AppendDescriptor(append(out, element[done:s.offset]...), int(s.size), collection, index+j)
				done = s.offset + s.size
			}
			out = append(out, element[done:]...)
			return nil
		})
		if err != nil {
			return err
		}
	}
	return nil
}

func (u *unicodeArray) fillCollections(ctx context.Context, src view.Source, p []byte, number int64) error {
	for first := number * u.perCollection; len(p) > 0; first, p = first+u.perCollection, p[u.collectionSize:] {
		c := hdf5.NewCollection(p[:u.collectionSize])
		err := u.each(ctx, src, first, min(first+u.perCollection, u.count), func(i int64, element []byte) error {
			for _, s := range u.slots {
				text := element[s.offset:][:s.size]
				if !recode(text) {
					return fmt.Errorf("array %q, element %d: HDF5 strings hold only Unicode characters, and no NUL", u.node.Path, i)
				}
				c.Add(text)
			}
			return nil
		})
		if err != nil {
			return err
		}
	}
	return nil
}

// each visits copies of the stored elements from first up to end.
func (u *unicodeArray) each(ctx context.Context, src view.Source, first, end int64, visit func(i int64, element []byte) error) error {
	stored := make([]byte, (end-first)*u.storedSize)
	err := src.ReadAt(ctx, u.node, stored, first*u.storedSize)
	for i := first; i < end && err == nil; i++ {
		err = visit(i, stored[(i-first)*u.storedSize:][:u.storedSize])
	}
	return err
}

// recode turns padded UTF-32 into padded UTF-8 in place, unless that would lose something.
func recode(text []byte) bool {
	used, ended := 0, false
	for i := 0; i < len(text); i += 4 {
		switch r := rune(binary.LittleEndian.Uint32(text[i:])); {
		case r == 0:
			ended = true
		case ended || !utf8.ValidRune(r):
			return false
		default:
			used += utf8.EncodeRune(text[used:], r)
		}
	}
	clear(text[used:])
	return true
}
