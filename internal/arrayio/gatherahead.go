package arrayio

import (
	"context"

	"github.com/zarrfs/zarrfs/internal/grid"
	"github.com/zarrfs/zarrfs/internal/mem"
	"github.com/zarrfs/zarrfs/internal/panics"
)

// A reader that sends one request at a time waits for its bytes to be gathered from
// short runs, and then for the kernel to copy them. While cores are idle, another one
// gathers the next request's meanwhile. On 16 cores, np.load takes a quarter less time.
const (
	// minGathered is the shortest read that is worth waking a core for.
	minGathered = 128 << 10
	// serialAfter is how much must be read in order. Parallel requests overtake each other sooner.
	serialAfter = 8 << 20
)

// gathered is a range of the file that is, or will be, in one piece in the cache. It
// holds no reference, so an idle handle keeps no memory.
type gathered struct {
	entry   *entry // nil for none; its key's Lo and Hi are offsets
	changes int64  // the array's last, before it began
	since   int64  // the reader's, likewise
}

// gatherAhead returns what was gathered for a read, and starts on the read that
// should follow it. It stays within the band or the window, so it decodes nothing in vain.
func (s *cursor) gatherAhead(off, length int64, in way) (mine gathered) {
	if e := s.next.entry; e != nil && e.Key.Lo == off && e.Key.Hi == off+length {
		mine, s.next = s.next, gathered{}
	}
	s.dropGathered()
	start, end := s.scan.Range()
	suits := length >= minGathered && s.file.Run < minLentRun && s.scan.InOrder() && end == off+length && end-start >= serialAfter
	if suits && 2*s.share.Scans < int64(s.array.engine.cores) && 4*length <= s.share.Window {
		if _, bandEnd := s.file.BandAt(end-1, in.height); end+length <= max(bandEnd, s.scan.Queued()) {
			s.next = s.startGathering(end, length, in)
		}
	}
	return mine
}

func (s *cursor) dropGathered() {
	if s.next.entry != nil {
		s.array.engine.cache.Forget(s.next.entry.Key)
		s.next = gathered{}
	}
}

// startGathering leaves the entry without a buffer after any failure. The read then
// meets that itself.
func (s *cursor) startGathering(off, length int64, in way) gathered {
	r, a, e := s.reader, s.array, s.array.engine
	parts, changes, since := s.file.Region.Parts(a.Meta.Type.Size, off, length), a.LastChange(), r.since.Load()
	// No chunk has a negative number, and nothing else this one.
	key := mem.Key{Array: a.ID, Chunk: -a.Tick(), Lo: off, Hi: off + length}
	into := e.cache.Acquire([]mem.Key{key}, nil)[0]
	into.Claim()
	e.loads.Go(func() {
		defer e.cache.Release(into)
		buf := e.cache.TryAlloc(length)
		if buf != nil && panics.Run(func() error { return r.gather(e.ctx, buf.Bytes, parts, in, nil) }) != nil {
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
	defer c.Forget(g.entry.Key)
	if g.entry.Wait(ctx) != nil || g.entry.Buffer == nil || a.LastChange() != g.changes || r.since.Load() != g.since {
		return false
	}
	a.handOver(p, grid.Piece{Run: int64(len(g.entry.Buffer.Bytes))}, g.entry, loan)
	return true
}
