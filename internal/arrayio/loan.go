package arrayio

import (
	"cmp"
	"slices"

	"github.com/zarrfs/zarrfs/internal/grid"
)

const (
	// minLentRun is the shortest run that the kernel takes from the cache in less
	// time than it costs to gather it first.
	minLentRun = 16 << 10
	// maxLentRuns leaves room, in one writev, for a gap beside each run.
	maxLentRuns = 500
)

// Loan is the runs of one read that were left in the cache instead of being
// copied into its buffer. The zero value is empty. Where runs are
// long, np.load takes a quarter less time.
type Loan struct {
	engine  *Engine
	entries []*entry
	held    int64 // of the engine's lent bytes
	runs    []lentRun
}

type lentRun struct {
	fromEnd int64 // of the buffer
	bytes   []byte
}

// take reports whether the loan stands in for copying a piece into a buffer of
// which rest bytes remain. Loans keep chunks from being evicted, so all of them
// together hold at most an eighth of the cache.
func (l *Loan) take(e *Engine, from *entry, piece grid.Piece, rest int64) bool {
	if l == nil || piece.Run < minLentRun || int64(len(l.runs))+piece.Size()/piece.Run > maxLentRuns {
		return false
	}
	size := int64(len(from.Buffer.Bytes))
	if e.lent.Add(size) > e.room.lent {
		e.lent.Add(-size)
		return false
	}
	e.cache.Retain(from)
	l.engine, l.entries, l.held = e, append(l.entries, from), l.held+size
	for inChunk, inBuffer := range piece.Runs() {
		l.runs = append(l.runs, lentRun{rest - inBuffer, from.Buffer.Bytes[inChunk-from.Value.skip:][:piece.Run]})
	}
	return true
}

// Slices returns the bytes of p in order, with the lent runs in their places. p
// ends where the read's buffer ends. They are valid until Release.
func (l *Loan) Slices(p []byte) [][]byte {
	slices.SortFunc(l.runs, func(a, b lentRun) int { return cmp.Compare(b.fromEnd, a.fromEnd) })
	parts := make([][]byte, 0, len(l.runs)+2)
	for _, run := range l.runs {
		gap := len(p) - int(run.fromEnd)
		if gap > 0 {
			parts = append(parts, p[:gap])
		}
		parts, p = append(parts, run.bytes), p[gap+len(run.bytes):]
	}
	if len(p) > 0 {
		parts = append(parts, p)
	}
	return parts
}

// Release empties the loan.
func (l *Loan) Release() {
	for _, e := range l.entries {
		l.engine.cache.Release(e)
	}
	if l.held > 0 {
		l.engine.lent.Add(-l.held)
	}
	*l = Loan{}
}
