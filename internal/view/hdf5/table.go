package hdf5

import (
	"cmp"
	"math"
	"slices"
	"strings"
)

// maxCompact is the most entries that stay in an object's header, which readers
// search from the start for every name.
const maxCompact = 256

// entry is an encoded link or attribute message.
type entry struct {
	name string
	body []byte
}

// tableKind is how links and attributes differ in storage.
type tableKind struct {
	info, message byte // message types
	index         byte // B-tree type
	idSize        int
	heapBits      int
	record        func(id []byte, hash uint32, order int) []byte
}

var (
	linkTable = tableKind{
		info: msgLinkInfo, message: msgLink, index: 5, idSize: 7, heapBits: 32,
		record: func(id []byte, hash uint32, _ int) []byte { return encoder{}.u32(int(hash)).u8(id...) },
	}
	attributeTable = tableKind{
		info: msgAttributeInfo, message: msgAttribute, index: 8, idSize: 8, heapBits: 40,
		record: func(id []byte, hash uint32, order int) []byte {
			return encoder{}.u8(id...).u8(0).u32(order).u32(int(hash))
		},
	}
)

// table returns the header messages for an object's links or attributes. Many
// entries, or one too long for a message, go to dense storage instead.
func (w *Writer) table(kind tableKind, entries []entry) encoder {
	info := func(heap, index Address) encoder {
		return encoder{}.message(kind.info, encoder{0, 0}.at(heap).at(index))
	}
	tooLong := func(e entry) bool { return len(e.body) > math.MaxUint16 }
	if len(entries) > maxCompact || slices.ContainsFunc(entries, tooLong) {
		return info(w.fractalHeap(kind, entries), w.nameIndex(kind, entries))
	}
	messages := info(Undefined, Undefined)
	for _, e := range entries {
		messages = messages.message(kind.message, e.body)
	}
	return messages
}

// fractalHeap stores entry i as "huge" object i+1. Those lie anywhere in the
// file and have any size, so the heap needs no blocks.
func (w *Writer) fractalHeap(kind tableKind, entries []entry) Address {
	const hugeObjects = 1 // B-tree type
	records, total := make([][]byte, len(entries)), int64(0)
	for i, e := range entries {
		records[i] = encoder{}.at(w.put(e.body)).u64(int64(len(e.body))).u64(int64(i + 1))
		total += int64(len(e.body))
	}
	count, index := int64(len(entries)), w.btree(hugeObjects, records)

	// libhdf5's defaults for the blocks that there are none of.
	const maxManaged, width, firstBlock, largestBlock = 4096, 4, 1024, 65536
	e := encoder("FRHP").u8(0).u16(kind.idSize).u16(0).u8(0).u32(maxManaged).u64(count).at(index)
	e = e.u64(0).at(Undefined).zeros(4 * 8) // managed objects
	e = e.u64(total).u64(count)             // huge objects
	e = e.zeros(2 * 8)                      // tiny objects
	e = e.u16(width).u64(firstBlock).u64(largestBlock).u16(kind.heapBits).u16(1).at(Undefined).u16(0)
	return w.put(e.summed())
}

// nameIndex writes the B-tree that finds an entry by the hash of its name.
func (w *Writer) nameIndex(kind tableKind, entries []entry) Address {
	const hugeID = 0x10
	order, hashes := make([]int, len(entries)), make([]uint32, len(entries))
	for i, e := range entries {
		order[i], hashes[i] = i, lookup3([]byte(e.name))
	}
	slices.SortFunc(order, func(i, j int) int {
		return cmp.Or(cmp.Compare(hashes[i], hashes[j]), strings.Compare(entries[i].name, entries[j].name))
	})
	records := make([][]byte, len(entries))
	for slot, i := range order {
		records[slot] = kind.record(encoder{hugeID}.u64(int64(i + 1))[:kind.idSize], hashes[i], i)
	}
	return w.btree(kind.index, records)
}

// btree writes a version 2 B-tree whose root is a leaf of just the right size.
func (w *Writer) btree(kind byte, sorted [][]byte) Address {
	if len(sorted) > MaxEntries {
		panic("hdf5: too many entries")
	}
	const depth, splitPercent, mergePercent = 0, 100, 40
	leaf := encoder("BTLF").u8(0, kind).u8(slices.Concat(sorted...)...).summed()
	return w.put(encoder("BTHD").u8(0, kind).u32(len(leaf)).u16(len(sorted[0])).u16(depth).u8(splitPercent, mergePercent).
		at(w.put(leaf)).u16(len(sorted)).u64(int64(len(sorted))).summed())
}
