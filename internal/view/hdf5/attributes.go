package hdf5

import (
	"cmp"
	"math"
	"slices"
	"strings"

	"github.com/zarrfs/zarrfs/internal/chain/checksum"
)

const (
	// MaxAttributes is the most on one object: their index is a single B-tree leaf.
	MaxAttributes = 1<<16 - 1
	// maxCompact is the most that stay in an object's header, which readers
	// search from the start for every name.
	maxCompact = 256

	heapIDSize = 8
)

// Attribute is a named Value.
type Attribute struct {
	Name  string
	Value Value
}

// entry is an encoded attribute message.
type entry struct {
	name string
	body []byte
}

// attributes returns the header messages for an object's attributes. Many, or
// one too long for a message, go to dense storage instead.
func (w *Writer) attributes(attributes []Attribute) encoder {
	entries, dense := make([]entry, len(attributes)), len(attributes) > maxCompact
	for i, a := range attributes {
		entries[i] = entry{a.Name, w.attribute(a)}
		dense = dense || len(entries[i].body) > math.MaxUint16
	}
	if dense {
		return encoder{}.message(msgAttributeInfo, storage(w.fractalHeap(entries), w.nameIndex(entries)))
	}
	messages := encoder{}.message(msgAttributeInfo, storage(Undefined, Undefined))
	for _, e := range entries {
		messages = messages.message(msgAttribute, e.body)
	}
	return messages
}

func (w *Writer) attribute(a Attribute) []byte {
	data, space, kind := w.data(a.Value), dataspace(a.Value.Shape, false), a.Value.Type.encoded
	if a.Value.null {
		space = nullDataspace
	}
	return encoder{3, 0}.u16(len(a.Name) + 1).u16(len(kind)).u16(len(space)).u8(utf8Charset).
		text(a.Name).u8(0).u8(kind...).u8(space...).u8(data...)
}

// fractalHeap stores entry i as "huge" object i+1. Those lie anywhere in the
// file and have any size, so the heap needs no blocks.
func (w *Writer) fractalHeap(entries []entry) Address {
	const hugeObjects = 1 // B-tree type
	records, total := make([][]byte, len(entries)), int64(0)
	for i, e := range entries {
		records[i] = encoder{}.at(w.put(e.body)).u64(int64(len(e.body))).u64(int64(i + 1))
		total += int64(len(e.body))
	}
	count, index := int64(len(entries)), w.btree(hugeObjects, records)

	// libhdf5's defaults for the blocks that there are none of.
	const maxManaged, width, firstBlock, largestBlock, heapBits = 4096, 4, 1024, 65536, 40
	e := encoder("FRHP").u8(0).u16(heapIDSize).u16(0).u8(0).u32(maxManaged).u64(count).at(index)
	e = e.u64(0).at(Undefined).zeros(4 * 8) // managed objects
	e = e.u64(total).u64(count)             // huge objects
	e = e.zeros(2 * 8)                      // tiny objects
	e = e.u16(width).u64(firstBlock).u64(largestBlock).u16(heapBits).u16(1).at(Undefined).u16(0)
	return w.put(e.summed())
}

// nameIndex writes the B-tree that finds an entry by the hash of its name.
func (w *Writer) nameIndex(entries []entry) Address {
	const hugeID, attributeNames = 0x10, 8
	order, hashes := make([]int, len(entries)), make([]uint32, len(entries))
	for i, e := range entries {
		order[i], hashes[i] = i, checksum.Lookup3([]byte(e.name), 0)
	}
	slices.SortFunc(order, func(i, j int) int {
		return cmp.Or(cmp.Compare(hashes[i], hashes[j]), strings.Compare(entries[i].name, entries[j].name))
	})
	records := make([][]byte, len(entries))
	for slot, i := range order {
		id := encoder{hugeID}.u64(int64(i + 1))[:heapIDSize]
		records[slot] = id.u8(0).u32(i).u32(int(hashes[i]))
	}
	return w.btree(attributeNames, records)
}

// btree writes a version 2 B-tree whose root is a leaf of just the right size.
func (w *Writer) btree(kind byte, sorted [][]byte) Address {
	if len(sorted) > MaxAttributes {
		panic("hdf5: too many attributes")
	}
	const depth, splitPercent, mergePercent = 0, 100, 40
	leaf := encoder("BTLF").u8(0, kind).u8(slices.Concat(sorted...)...).summed()
	return w.put(encoder("BTHD").u8(0, kind).u32(len(leaf)).u16(len(sorted[0])).u16(depth).u8(splitPercent, mergePercent).
		at(w.put(leaf)).u16(len(sorted)).u64(int64(len(sorted))).summed())
}
