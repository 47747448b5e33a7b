package hdf5

// A variable-length element is a descriptor, which names an item in a collection of
// the global heap. Collections lie anywhere in the file, and readers load each whole.

const (
	// DescriptorSize is that of a variable-length element in a dataset.
	DescriptorSize = 16
	// MaxItems is the most in one collection.
	MaxItems = 1<<16 - 1

	heapHeaderSize    = 16 // of a collection, and of an item
	minCollectionSize = 4096
)

// ItemSize returns what an item of n bytes takes in a collection.
func ItemSize(n int64) int64 { return heapHeaderSize + (n+7)&^7 }

// CollectionSize returns the size of a collection, given the sum of its ItemSizes.
func CollectionSize(items int64) int64 { return max(heapHeaderSize+items, minCollectionSize) }

// AppendDescriptor appends the element that has count parts, in the item of a collection
// that was added at the given index.
func AppendDescriptor(dst []byte, count int, collection Address, index int) []byte {
	return encoder(dst).u32(count).at(collection).u32(index + 1)
}

// Collection encodes a collection in place. It is complete after every call.
type Collection struct {
	buf         []byte
	used, items int
}

// NewCollection makes all of buf, which is a CollectionSize long, an empty collection.
func NewCollection(buf []byte) *Collection {
	clear(buf)
	c := &Collection{buf: buf, used: heapHeaderSize}
	encoder(buf[:0]).text("GCOL").u8(1, 0, 0, 0).u64(int64(len(buf)))
	c.markFree()
	return c
}

// Add appends an item, for which there must be room, and returns its index.
func (c *Collection) Add(item []byte) (index int) {
	if !c.hasRoom(item) {
		panic("hdf5: a collection is full")
	}
	c.items++
	c.header(c.items, len(item)).u8(item...)
	c.used += int(ItemSize(int64(len(item))))
	c.markFree()
	return c.items - 1
}

func (c *Collection) hasRoom(item []byte) bool {
	return c.items < MaxItems && ItemSize(int64(len(item))) <= int64(len(c.buf)-c.used)
}

func (c *Collection) header(number, size int) encoder {
	return encoder(c.buf[:c.used]).u16(number).u16(0).u32(0).u64(int64(size))
}

// markFree makes the rest item number zero, if it can hold a header.
func (c *Collection) markFree() {
	if left := len(c.buf) - c.used; left >= heapHeaderSize {
		c.header(0, left)
	}
}

// addToHeap returns the collection that has taken an item, and the item's index.
func (w *Writer) addToHeap(item []byte) (at Address, index int) {
	const usualSize = 16 << 10
	if w.heap == nil || !w.heap.hasRoom(item) {
		w.heapStart = len(w.buf)
		w.heap = NewCollection(make([]byte, max(usualSize, CollectionSize(ItemSize(int64(len(item)))))))
		w.put(w.heap.buf)
	}
	w.heap.buf = w.buf[w.heapStart:][:len(w.heap.buf)] // The block moves as it grows.
	return w.base + Address(w.heapStart), w.heap.Add(item)
}
