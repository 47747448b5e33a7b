package copier

import (
	"fmt"
	"sync"

	"github.com/zarrfs/zarrfs/internal/grid"
	"github.com/zarrfs/zarrfs/internal/scratch"
)

// spill copies a span by way of the scratch directory. The file has one block after
// another, each as it is loaded: its parts are what it has of each slab. So a slab is
// written in one piece for each block, a block is read at once, and no index is needed.
func (t *transfer) spill(group *sync.WaitGroup, span grid.Box) {
	give := t.take(t.spills, 1)
	if give == nil {
		return
	}
	file, err := scratch.Create(t.Scratch)
	if err != nil {
		t.fail(scratchError(t.Scratch, err))
		give()
		return
	}
	tiles := cut(span, every(t.Array.Objects, t.plan.tile))
	inTile := every(t.Array.Chunks, t.plan.block)
	s := spilled{t, file, span, cut(span, t.from.ruler(t.plan.slab)), cut(span, func(axis int, at int64) int64 {
		return min(inTile(axis, at), tiles.next(axis, at))
	})}
	s.write()
	stored := new(sync.WaitGroup)
	for _, tile := range tiles.touching(span) {
		if !t.failed() {
			t.copyTile(stored, tile, s.load)
		}
	}
	t.start(group, nil, 0, func() error {
		stored.Wait()
		file.Close()
		give()
		return nil
	})
}

func scratchError(dir string, err error) error {
	if err == nil {
		return nil
	}
	return fmt.Errorf("the scratch directory %s: %w; choose another with --scratch", dir, err)
}

// spilled is a span in the scratch directory.
type spilled struct {
	*transfer
	file          *scratch.File
	span          grid.Box
	slabs, places cuts // the places are those of the blocks
}

// write returns when all of the span that is wanted is in the file, or after a failure.
func (s spilled) write() {
	if err := s.file.OS.Truncate(s.bytes(s.span)); err != nil {
		s.fail(scratchError(s.Scratch, err))
	}
	wanted := make([]bool, s.places.len())
	for n, block := range s.places.touching(s.span) {
		wanted[n] = s.wants(block)
	}
	var slabs sync.WaitGroup
	for _, slab := range s.slabs.touching(s.span) {
		if s.failed() {
			break
		}
		s.startBlock(&slabs, s.bytes(slab), func() error {
			defer s.Advanced(s.bytes(slab) - s.share(slab))
			if !s.holds(slab) {
				return nil
			}
			return s.writeSlab(slab, wanted)
		})
	}
	slabs.Wait()
}

func (s spilled) writeSlab(slab grid.Box, wanted []bool) error {
	l, err := s.read(slab)
	defer s.arena.Free(l.buf)
	var pieces sync.WaitGroup
	for n, block := range s.places.touching(slab) {
		piece := block.Intersect(slab)
		if err != nil || wanted[n] && s.holds(piece) && !s.start(&pieces, s.chunks, s.bytes(piece), func() error {
			elements, buf := s.gather(l, piece)
			defer s.arena.Free(buf)
			s.Engine.Config().Stats.BytesSpilled.Add(int64(len(elements)))
			_, err := s.file.WriteAt(elements, (packedAt(s.span, block)+packedAt(block, piece))*s.itemSize)
			return scratchError(s.Scratch, err)
		}) {
			break
		}
	}
	pieces.Wait()
	return err
}

// load is the loader of the span's blocks.
func (s spilled) load(block grid.Box) (loaded, error) {
	l, at := s.newLoaded(block, s.slabs.next), packedAt(s.span, block)*s.itemSize
	_, err := s.file.ReadAt(l.buf.Bytes, at)
	s.file.Discard(at, s.bytes(block))
	return l, scratchError(s.Scratch, err)
}
