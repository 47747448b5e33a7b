// Package prefetch decides, from what a reader has asked for, what is fetched and
// in which form it is kept. It does no I/O and keeps no state: Next is a pure function.
//
// A read is an ordered sequence of boxes of one file, which is an array or a region
// of one. Nearby reads make a Scan, and it is evidence of more to come once it is long
// enough and has left few gaps. Nothing is read ahead or spilled without that.
//
//   - The window of read-ahead is earned. At first it is an eighth of the chunks that
//     the scan has needed, so that a crop, a plane or a series wastes little. A scan from
//     the start of the file doubles. One that is trusted soon has all that is of use.
//   - Chunks are kept whole unless those that one row needs exceed the scan's share of
//     the cache. An LRU would then decode them again for each row, so only a band of each
//     is kept. Where that means too many passes, a scan spills them instead.
package prefetch

import "github.com/zarrfs/zarrfs/internal/grid"

const (
	// The reads of one scan may overtake each other by what it has read, within these.
	minReach, maxReach = 1 << 20, 64 << 20
	// scanAfter exceeds one request, so that random reads are never a scan.
	scanAfter = 1<<20 + 1<<16
	// headerBytes exceeds what programs read of a file to learn what it is.
	headerBytes = 192 << 10
	// faultBytes is what the kernel reads around a page fault. A larger request is a
	// program's own.
	faultBytes = 128 << 10
	// A scan may skip one part in slack, and waste as much on read-ahead.
	slack = 8
	// trustAfter is more than a large window of an image spans. Readers that scan side
	// by side reach it together.
	trustAfter = 128 << 20
)

// Scan is what a run of nearby reads has shown so far. The zero value has seen none.
type Scan struct {
	// Promised says that the whole file will be read, in about its order.
	Promised bool

	start, end int64 // of all its reads, in the file
	latest     int64 // where the last one began
	furthest   int64 // where any did
	bytes      int64
	reads      int64
	large      bool // some request was a program's own
	disordered bool

	row    row
	across int64 // the most chunks that one row of this slab has needed
	slab   int64 // the offset of the one that it is in
	height int64 // of its bands
	grain  int64 // that those were chosen for

	window
	passed int64 // the offset up to which cells have been given up
}

// row is the chunks that the reads within one row have touched.
type row struct {
	n      int64
	lo, hi int64
	sum    int64 // with repeats
}

func (r row) chunks() int64 { return min(r.sum, r.hi-r.lo+1) }

// Read is one request for parts of a file, which follow one another and are not empty.
type Read struct {
	covers      []grid.Cover
	first, end  int64
	bytes       int64
	chunks      int64
	tallestPart int64
}

// NewRead measures a request.
func NewRead(file *grid.Slabs, parts []grid.Part) Read {
	r := Read{covers: make([]grid.Cover, len(parts))}
	for i, p := range parts {
		c := file.Cover(p)
		r.covers[i], r.end, r.tallestPart = c, c.Last+p.Skip+p.Bytes, max(r.tallestPart, c.Height)
		r.bytes, r.chunks = r.bytes+p.Size(), r.chunks+c.Chunks
	}
	r.first = r.covers[0].First + parts[0].Skip
	return r
}

// Claim says how well a read fits the scan: zero if it does not, and otherwise more
// for a longer scan, so that those which reordering split off die out.
func (s Scan) Claim(r Read) int64 {
	reach := min(max(s.bytes, minReach), maxReach)
	switch {
	case s.Promised || r.first == s.end && s.Scanning():
		return grid.MaxProduct
	case r.end >= s.latest-reach && r.first <= s.end+reach:
		return s.bytes
	}
	return 0
}

// Range returns the part of the file that the scan's reads lie in.
func (s Scan) Range() (start, end int64) { return s.start, s.end }

// Returns reports whether the scan has gone on to another row, and so come back to chunks.
func (s Scan) Returns(file *grid.Slabs) bool { return s.start/file.RowBytes != (s.end-1)/file.RowBytes }

// Finished reports whether the scan has read all that is left of the file.
func (s Scan) Finished(file *grid.Slabs) bool { return s.end == file.Size && s.bytes == s.end-s.start }

// InOrder reports whether the scan's reads have come one at a time.
func (s Scan) InOrder() bool { return !s.disordered }

// after adds a read to the evidence.
func (s Scan) after(file *grid.Slabs, r Read) Scan {
	if s.reads++; s.reads == 1 {
		s.start, s.latest, s.row.n, s.slab = r.first, r.first, -1, -1
	}
	s.large, s.disordered = s.large || r.bytes > faultBytes, s.disordered || r.first < s.latest
	s.start, s.end, s.latest, s.furthest = min(s.start, r.first), max(s.end, r.end), r.first, max(s.furthest, r.first)
	// Reading the same bytes again and again is not progress.
	s.bytes = min(s.bytes+r.bytes, s.end-s.start)
	for _, c := range r.covers {
		if n := c.First / file.RowBytes; n != s.row.n {
			s.row = row{n: n, lo: c.Lo}
		}
		s.row.lo, s.row.hi, s.row.sum = min(s.row.lo, c.Lo), max(s.row.hi, c.Hi), min(s.row.sum+c.Across, grid.MaxProduct)
		s.across = max(s.across, s.row.chunks())
	}
	return s
}

// Scanning reports whether there is evidence of a scan. Gaps count only up to the
// furthest read's first byte, since a tile leaves some behind that the next ones fill.
func (s Scan) Scanning() bool {
	long := s.bytes > scanAfter || s.start == 0 && s.bytes > headerBytes
	return s.Promised || long && s.reads > 1 && s.furthest-s.start-s.bytes <= s.bytes/slack
}

// meant reports whether the scan is more than page faults that happen to lie in a row.
func (s Scan) meant() bool { return s.Scanning() && (s.Promised || s.large || s.start == 0) }

// trusted reports whether waiting for more evidence would cost more than being wrong.
// With a remote store, each step of growth costs a round trip.
func (s Scan) trusted(room Room) bool {
	return s.Promised || s.meant() && room.Remote || s.Scanning() && s.bytes >= trustAfter/max(1, room.Readers)
}
