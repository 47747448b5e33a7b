package arrayio

import (
	"context"

	"github.com/zarrfs/zarrfs/internal/grid"
	"github.com/zarrfs/zarrfs/internal/mem"
	"github.com/zarrfs/zarrfs/internal/panics"
)

// A reader that sends one request at a time waits for its bytes to be gathered from
// short runs, and then for the kernel to copy them. While cores are idle, another one
// gathers the next request's meanwhile (the benchmark's twelve readers of volume).
const (
	// minGathered is the shortest read that is worth waking a core for.
	minGathered = 128 << 10
	// serialAfter is how much must be read in order. Parallel requests, such as the
	// kernel's read-ahead, overtake each other sooner.
	serialAfter = 8 << 20
)

// gathered is a range of the file that is, or will be, in one piece in the cache. It
// holds no reference, so an idle handle keeps no memory.
type gathered struct {
	entry   *entry // nil for none; its key's Lo and Hi are offsets
	changes int64  // the array's count of them before it began
	since   int64  // the reader's, likewise
}

// gatherAhead returns what was gathered for a read, and starts on the read that
// should follow it. It stays within the band, so it decodes nothing in vain.
func (s *cursor) gatherAhead(off int64, in band) (mine gathered) {
	a := s.array
	if e := s.next.entry; e != nil && e.Key.Lo == off && e.Key.Hi == off+in.length {
		mine, s.next = s.next, gathered{}
	}
	s.dropGathered()
	suits := in.length >= minGathered && a.slabs.Run < minLentRun && s.inOrder >= serialAfter
	affordable := 2*s.share.cursors < a.engine.cores && 4*in.length <= s.share.window
	if from := off + in.length; suits && affordable && from+in.length <= in.end {
		s.next = s.reader.startGathering(from, in)
	}
	return mine
}

func (s *cursor) dropGathered() {
	if s.next.entry != nil {
		s.array.engine.cache.Forget([]mem.Key{s.next.entry.Key})
		s.next = gathered{}
	}
}

// startGathering leaves the entry without a buffer after any failure. The read then
// meets that itself.
func (r *Reader) startGathering(off int64, in band) gathered {
	a := r.array
	e, changes, since := a.engine, a.changeCount.Load(), r.since.Load()
	// No chunk has a negative number, and no other handle this one.
	keys, entries := []mem.Key{{Array: a.id, Chunk: -r.id, Lo: off, Hi: off + in.length}}, make([]*entry, 1)
	e.cache.Acquire(keys, entries, func(int, *content) bool { return true })
	into := entries[0]
	if !into.Claim() {
		e.cache.Release(into)
		return gathered{}
	}
	e.loads.Go(func() {
		defer e.cache.Release(into)
		buf := e.cache.TryAlloc(in.length)
		if buf != nil && panics.Run(func() error { return r.gather(e.ctx, buf.Bytes, a.pieces(off, in.length), in, nil) }) != nil {
			e.cache.Free(buf)
			buf = nil
		}
		e.cache.Finish(into, content{}, buf)
	})
	return gathered{into, changes, since}
}

// serve is gather for a read that was gathered ahead. It reports false if the bytes
// are not there, or no longer current.
func (g gathered) serve(ctx context.Context, r *Reader, p []byte, loan *Loan) bool {
	a, c := r.array, r.array.engine.cache
	if g.entry == nil || !c.Retain(g.entry) {
		return false
	}
	defer c.Release(g.entry)
	defer c.Forget([]mem.Key{g.entry.Key})
	select {
	case <-g.entry.Done():
	case <-ctx.Done():
		return false
	}
	if g.entry.Buffer == nil || a.changeCount.Load() != g.changes || r.since.Load() != g.since {
		return false
	}
	a.handOver(p, grid.Piece{Run: int64(len(g.entry.Buffer.Bytes))}, g.entry, loan)
	return true
}
