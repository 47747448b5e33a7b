package prefetch

import "github.com/zarrfs/zarrfs/internal/grid"

const (
	// growth is how much more than it has done a trusted scan is expected to do.
	growth = 16
	// nearWindow keeps the cores busy for one reader.
	nearWindow = 32 << 20
	// farWindow covers a GPU batch's latency, or a remote store's, at one reader's rate.
	farWindow = 256 << 20
	// farWindows does that for all of a GPU's readers. More would only be more memory to pin.
	farWindows = 400 << 20
	// maxCells bounds the bookkeeping for tiny chunks.
	maxCells = 4096
)

// window is a scan's read-ahead. Cells are named by their offset plus one, so that
// zero is none.
type window struct {
	needed, queued int64 // the furthest cell of each kind
	ahead          int64 // how many lie between those
	earned         int64 // how many cells the scan has needed
}

// Queued returns the offset before which every byte's cell has been needed or read ahead.
func (s Scan) Queued() int64 { return s.queued }

// readAhead moves the window on. It is refilled a quarter at a time, which makes the
// GPU's batches and lets remote requests be merged.
func (s Scan) readAhead(file *grid.Slabs, r Read, room Room, passes int64) (_ Scan, cells []grid.Cell) {
	s.window = s.advance(file, r, s.height)
	if !s.Scanning() {
		return s, nil
	}
	size, distance := s.earned/slack, s.bytes
	switch {
	case s.Promised:
		size, distance = maxCells, file.Size
	case s.trusted(room):
		size, distance = growth*min(s.earned, maxCells), growth*min(s.bytes, grid.MaxProduct/growth)
	case s.start == 0 && s.large:
		size = s.earned
	}
	cellBytes := file.CellBytes(s.height)
	size = min(size, useful(file, cellBytes, room)/cellBytes, room.Window/cellBytes, maxCells)
	if passes > 1 {
		size = min(size, file.Chunks) // two bands of one chunk in flight would both decode it
	}
	if size-s.ahead < max(1, size/4) {
		return s, nil
	}
	limit := min(s.end+distance, room.Limit)
	for c := range file.Cells(s.queued-1, s.height) {
		if c.Off >= limit || s.ahead == size {
			break
		}
		if c.Off >= s.queued {
			cells, s.queued, s.ahead = append(cells, c), c.Off+1, s.ahead+1
		}
	}
	return s, cells
}

// advance takes the cells that a read needs out of the window.
func (w window) advance(file *grid.Slabs, r Read, height int64) window {
	needed, passed := w.needed, int64(0)
	for _, c := range r.covers {
		needed, passed = max(needed, file.CellAt(c.Last, height).Off+1), max(passed, c.Chunks)
	}
	if w.needed == needed {
		return w
	}
	if w.needed > 0 {
		passed = -1
		for c := range file.Cells(w.needed-1, height) {
			if c.Off >= needed || passed == w.ahead+r.chunks {
				break
			}
			passed++
		}
	}
	return window{needed, max(w.queued, needed), max(0, w.ahead-passed), w.earned + min(passed, r.chunks)}
}

// useful returns the bytes of window beyond which a scan gets no faster.
func useful(file *grid.Slabs, cellBytes int64, room Room) int64 {
	scans := max(1, room.Scans)
	cells := max(2*grid.CeilDiv(room.Cores, scans), file.Chunks)
	near := max(nearWindow, min(cells, grid.MaxProduct/cellBytes)*cellBytes)
	switch {
	case room.Remote:
		return max(near, farWindow)
	case room.Far:
		return max(near, min(farWindow, farWindows/scans))
	case scans >= room.Cores:
		return max(cellBytes, nearWindow/scans) // the readers' own loads keep every core busy
	}
	return near
}

// shed gives up the bands that a trusted scan has left behind. Another reader's part
// may end in the band where it began, so that one stays.
func (s Scan) shed(file *grid.Slabs, room Room) (_ Scan, cells []grid.Cell) {
	behind := s.latest
	if s.disordered {
		behind = min(behind, s.end-maxReach)
	}
	if s.bytes < nearWindow || behind <= max(s.passed, s.start) || !s.Scanning() {
		return s, nil
	}
	behind, _ = file.BandAt(behind, s.height)
	if first, end := file.BandAt(s.start, s.height); first < s.start {
		s.passed = max(s.passed, end)
	}
	if from := max(s.passed, s.start); room.Sheds && from < behind {
		for c := range file.Cells(from, s.height) {
			if c.Off >= behind || len(cells) == growth*maxCells {
				break
			}
			cells = append(cells, c)
		}
	}
	s.passed = max(s.passed, behind)
	return s, cells
}
