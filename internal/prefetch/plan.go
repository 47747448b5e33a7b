package prefetch

import (
	"cmp"
	"math/bits"

	"github.com/zarrfs/zarrfs/internal/grid"
)

// A scan is expected to need its whole slab once one row has filled this part of its
// share. What it loaded until then is decoded again.
const earlyBands = 16

// Room is what a scan has to work with.
type Room struct {
	Share
	Cores  int64
	Remote bool
	Far    bool  // chunks are decoded in batches that take long, as on a GPU
	Grain  int64 // the height of bands that cost nothing, or zero
	Passes int64 // how often a chunk may be decoded before it is spilled instead
	Limit  int64 // the offset at which read-ahead stops
	Sheds  bool  // what the scan has passed is not worth keeping
}

// Plan is what to do for one read.
type Plan struct {
	Height int64 // of the bands to keep; zero for whole chunks
	Passes int64 // how often each chunk is then decoded, unless it is spilled
	Spill  bool
	Ahead  []grid.Cell // to be loaded, in this order
	Passed []grid.Cell // to be given up

	Scanning bool
	// Holds is what the scan would like to keep. Its Reader and File are left unset.
	Holds Use
	// Neighbours is how many chunks that lie side by side its rows come back to.
	Neighbours int64
}

// Next plans a read, and returns the scan that includes it.
func Next(s Scan, file *grid.Slabs, r Read, room Room) (Scan, Plan) {
	if slab, _ := file.BandAt(r.first, 0); slab != s.slab && s.reads > 0 {
		s.across, s.slab = 0, -1
	}
	s = s.after(file, r)
	chunks, tallest := s.chunksKept(file, room), cmp.Or(room.Grain, file.Height)
	height := grid.CeilDiv(tallest, grid.CeilDiv(tallest, file.RowsFor(chunks, room.Slab)))
	// A read that is taller than a band would decode its chunks once for each.
	tall := r.tallestPart > height && grid.CeilDiv(tallest, r.tallestPart) <= room.Passes
	if tall {
		height = tallest
	}
	// A new height discards the band in the cache, so within a slab only real pressure brings it.
	if now := cmp.Or(s.height, file.Height); s.slab < 0 || s.grain != room.Grain || tall || height < now*3/4 || now == tallest {
		s.slab, _ = file.BandAt(r.first, 0)
		s.grain = room.Grain
		if height != now {
			s.height, s.window = height%file.Height, window{earned: s.earned}
		}
	}

	height = cmp.Or(s.height, file.Height)
	p := Plan{Height: s.height, Passes: min(grid.CeilDiv(tallest, height), file.RowsIn(tallest)), Scanning: s.Scanning()}
	// A plane looks like a scan, but ends with its row.
	p.Spill = p.Scanning && p.Passes > room.Passes && (s.trusted(room) || s.bytes/file.RowBytes >= max(2, file.RowsIn(height)/2))
	p.Holds.Band, _ = file.BandAt(r.first, room.Grain)
	p.Holds.Bytes = min(chunks, grid.MaxProduct/file.ChunkBytes) * file.CellBytes(room.Grain)
	if s.row.hi-s.row.lo < 2*s.row.sum {
		p.Neighbours = s.row.chunks()
	}
	s, p.Ahead = s.readAhead(file, r, room, p.Passes)
	s, p.Passed = s.shed(file, room)
	return s, p
}

// chunksKept returns how many chunks of a slab the scan is expected to come back to.
func (s Scan) chunksKept(file *grid.Slabs, room Room) int64 {
	banded := s.height != room.Grain && s.height != 0
	if s.trusted(room) || s.meant() && (banded || s.across > room.Slab/earlyBands/file.CellBytes(room.Grain)) {
		return file.Chunks
	}
	if s.across <= room.Slab/file.CellBytes(room.Grain) {
		return s.across
	}
	// The row may not have ended, and each new height costs what was loaded for the last.
	return min(file.Chunks, 1<<bits.Len64(uint64(s.across-1)))
}
