package writeback

import (
	"sync"

	"github.com/zarrfs/zarrfs/internal/grid"
	"github.com/zarrfs/zarrfs/internal/panics"
)

// gate limits how many goroutines encode at once. The limit is given at each
// entry, because it changes when the GPU comes or goes.
type gate struct {
	mu     sync.Mutex
	free   sync.Cond
	inside int
}

func (g *gate) enter(limit int) {
	g.mu.Lock()
	defer g.mu.Unlock()
	for g.inside >= max(limit, 1) {
		g.free.Wait()
	}
	g.inside++
}

func (g *gate) leave() {
	g.mu.Lock()
	defer g.mu.Unlock()
	g.inside--
	g.free.Signal()
}

// roomFor returns a size that the encoding of n bytes rarely exceeds. One that
// does goes to the heap.
func roomFor(n int64) int64 { return n + n/64 + 1024 }

// encode returns a decoded chunk's stored form, which is empty if it needs none.
// The caller frees it.
func (a *Array) encode(decoded []byte, f frame) (*blob, error) {
	if a.isFill(decoded) {
		return a.pool.newBlob(0), nil
	}
	room, buf, err := a.pool.arena.borrow(roomFor(int64(len(decoded))))
	if err != nil {
		return nil, err
	}
	encoded, err := func() (_ []byte, err error) {
		defer panics.Contain(&err)
		return a.base.Encoder.Chunk(room[:0], decoded, f.stored)
	}()
	if err != nil {
		a.pool.arena.put(buf)
		return nil, err
	}
	return a.pool.keep(encoded, buf)
}

// encodeTight is encode for a chunk whose padding is to hold the fill value.
func (a *Array) encodeTight(tight []byte, f frame) (*blob, error) {
	if !f.padded() {
		return a.encode(tight, f)
	}
	decoded, buf, err := a.pool.arena.borrow(a.bytesIn(f.stored))
	if err != nil {
		return nil, err
	}
	defer a.pool.arena.put(buf)
	grid.Repeat(decoded, a.meta.Fill)
	a.interior(f).Scatter(decoded, tight)
	return a.encode(decoded, f)
}

// decode fills dst from a stored chunk, or with the fill value if that is nil.
// It always uses the CPU: a GPU's error must never be stored.
func (a *Array) decode(dst, stored []byte, f frame) (err error) {
	if stored == nil {
		grid.Repeat(dst, a.meta.Fill)
		return nil
	}
	defer panics.Contain(&err)
	return a.meta.Codec.Decode(dst, stored, f.stored)
}

// decodeTight is decode without the padding.
func (a *Array) decodeTight(tight, stored []byte, f frame) error {
	if stored == nil || !f.padded() {
		return a.decode(tight, stored, f)
	}
	decoded, buf, err := a.pool.arena.borrow(a.bytesIn(f.stored))
	if err != nil {
		return err
	}
	defer a.pool.arena.put(buf)
	if err := a.decode(decoded, stored, f); err != nil {
		return err
	}
	a.interior(f).Gather(tight, decoded)
	return nil
}

// unseal reverses encodeTight.
func (a *Array) unseal(tight []byte, sealed *blob, f frame) error {
	stored, done, err := storedBytes(sealed)
	if err != nil {
		return err
	}
	defer done()
	return a.decodeTight(tight, stored, f)
}

// storedBytes views a result of encode. It gives nil for a chunk that is not stored.
func storedBytes(b *blob) (data []byte, done func(), err error) {
	if b.size == 0 {
		return nil, func() {}, nil
	}
	return b.view(0, b.size)
}
