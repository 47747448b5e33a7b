package writeback

import "golang.org/x/sys/unix"

const (
	noSlot = -1
	// populatePages is the shortest stretch whose pages are faulted in by one
	// system call rather than one by one.
	populatePages = 8
)

// blob is a sparse array of bytes whose pages are in memory, in the scratch
// file, or nowhere because they were never written. Paging is what keeps a slab
// larger than the budget cheap: each chunk holds, and spills, only the band that
// was written since its last spill.
//
// Its owner locks it. Methods that only inspect or free it accept nil.
type blob struct {
	pool    *Pool
	size    int64
	buf     *buffer // nil if no page is loaded
	loaded  set     // pages of buf that are current
	slot    int64
	spilled set // pages of the slot that are current unless loaded
}

func (p *Pool) newBlob(size int64) *blob {
	pages := set{size: pagesFor(size)}
	return &blob{pool: p, size: size, loaded: pages, slot: noSlot, spilled: pages}
}

// keep returns a blob of data, which is usually at the start of buf, and takes
// buf over. Data that would leave much of buf unused is moved.
func (p *Pool) keep(data []byte, buf *buffer) (*blob, error) {
	b := p.newBlob(int64(len(data)))
	if b.size > buf.resident()/4*3 && &data[0] == &buf.bytes[0] {
		b.buf = buf
		b.loaded.add(0, b.loaded.size)
		return b, nil
	}
	defer p.arena.put(buf)
	dst, err := b.open(0, b.size, true)
	copy(dst, data)
	return b, err
}

// open returns the blob's bytes, of which those from lo up to hi may be changed.
// dense promises that all of those will be.
func (b *blob) open(lo, hi int64, dense bool) ([]byte, error) {
	if b.buf == nil {
		buf, err := b.pool.arena.get(b.size)
		if err != nil {
			return nil, err
		}
		b.buf = buf
	}
	first, end := lo/pageSize, pagesFor(hi)
	if !b.loaded.covers(first, end) {
		if b.pool.arena.touch(b.buf, first, end) && dense && end-first >= populatePages {
			// Kernels before 5.14 refuse, and the copy takes the faults instead.
			_ = unix.Madvise(b.buf.bytes[first*pageSize:end*pageSize], unix.MADV_POPULATE_WRITE)
		}
		if err := b.readSpilled(b.buf.bytes, first, end); err != nil {
			return nil, err
		}
		b.loaded.add(first, end)
	}
	return b.buf.bytes[:b.size], nil
}

// extent returns the bytes of the pages from first up to end.
func (b *blob) extent(first, end int64) (lo, hi int64) {
	return first * pageSize, min(end*pageSize, b.size)
}

// readSpilled copies the pages that are only in scratch to their place in dst.
func (b *blob) readSpilled(dst []byte, first, end int64) error {
	for from, to := range b.loaded.gaps(first, end) {
		for from, to := range b.spilled.within(from, to) {
			lo, hi := b.extent(from, to)
			if err := b.pool.scratch.readAt(dst[lo:hi], b.slot+lo); err != nil {
				return err
			}
		}
	}
	return nil
}

// view returns the blob's bytes, of which those from lo up to hi are current if
// they were ever written. It changes nothing. The caller ends with done.
func (b *blob) view(lo, hi int64) (data []byte, done func(), err error) {
	first, end := lo/pageSize, pagesFor(hi)
	if b.buf != nil && !b.spilled.overlaps(first, end) {
		return b.buf.bytes[:b.size], func() {}, nil
	}
	arena := b.pool.arena
	buf, err := arena.get(b.size)
	if err != nil {
		return nil, nil, err
	}
	arena.touch(buf, first, end)
	if err := b.readSpilled(buf.bytes, first, end); err != nil {
		arena.put(buf)
		return nil, nil, err
	}
	for from, to := range b.loaded.within(first, end) {
		lo, hi := b.extent(from, to)
		copy(buf.bytes[lo:hi], b.buf.bytes[lo:hi])
	}
	return buf.bytes[:b.size], func() { arena.put(buf) }, nil
}

// spill moves every loaded page to scratch. After a failure they are all still
// loaded.
func (b *blob) spill() error {
	if b == nil || b.buf == nil {
		return nil
	}
	if b.slot == noSlot {
		slot, err := b.pool.scratch.reserve(b.size)
		if err != nil {
			return err
		}
		b.slot = slot
	}
	for from, to := range b.loaded.within(0, b.loaded.size) {
		lo, hi := b.extent(from, to)
		if err := b.pool.scratch.writeAt(b.buf.bytes[lo:hi], b.slot+lo); err != nil {
			return err
		}
		b.spilled.add(from, to)
	}
	b.pool.arena.cool(b.buf)
	b.buf = nil
	b.loaded.reset()
	return nil
}

func (b *blob) hasSpilled() bool { return b != nil && b.spilled.count > 0 }

func (b *blob) resident() int64 {
	if b == nil || b.buf == nil {
		return 0
	}
	if b.pool.arena.addresses > 0 {
		return int64(len(b.buf.bytes)) // a ulimit counts untouched pages too
	}
	return b.buf.resident()
}

func (b *blob) free() {
	if b == nil {
		return
	}
	if b.buf != nil {
		b.pool.arena.put(b.buf)
	}
	if b.slot != noSlot {
		b.pool.scratch.release(b.slot, b.size)
	}
	*b = blob{slot: noSlot}
}
