package tiff

import (
	"context"
	"errors"
	"math"
	"slices"

	"github.com/zarrfs/zarrfs/internal/grid"
	"github.com/zarrfs/zarrfs/internal/meaning"
	"github.com/zarrfs/zarrfs/internal/view"
)

const (
	// tileUnit is what TIFF makes a tile's sides a multiple of.
	tileUnit = 16
	// A reader holds a few tiles, so their sides are bounded.
	longSide, maxTileSize = 1024, 4 << 20
	// pieceSize divides the size of every tile. In OpenSlide, Debian 12's libtiff refuses
	// any other uncompressed one.
	pieceSize = 1024
	// blockSize is the buffer of stdio, through which GDAL and OpenSlide read. A tile
	// that shared a block with its neighbour would have that one's chunk decoded.
	blockSize = 4096
)

// crowds says up to which side tiles grow while a directory has more than some count of
// them. libtiff keeps 16 bytes for each, and refuses a table of 2 GiB.
var crowds = []struct{ count, side int64 }{{1 << 22, 256}, {1 << 27, 1 << 14}}

// tileSide returns a tile's length along an axis, which is a multiple of unit. isEven
// says that the chunks start at multiples of their own length.
func tileSide(length, chunk, unit, longest int64, isEven bool) int64 {
	if chunk >= length && (chunk%unit != 0 || chunk > longest) {
		return grid.CeilDiv(length, grid.CeilDiv(length, longest/2)*unit) * unit
	}
	for side := min(chunk, longest) / unit * unit; isEven && side >= max(min(chunk, 64), unit); side -= unit {
		if chunk%side == 0 {
			return side
		}
	}
	// Such tiles straddle chunks, and so reach into some that a window does not touch.
	// Small ones seldom do, and take more reads.
	return min(max(chunk/4/unit*unit, 32), 128)
}

// tileShape returns the rows and columns of a tile, for a directory of some planes.
func (l *level) tileShape(planes int64) (shape [2]int64, err error) {
	longest, chunks, pixelSize := int64(longSide), l.Node.Array.Chunks, l.samples()*l.sampleSize
	for longest*longest*pixelSize > maxTileSize {
		longest /= 2
	}
	lengths := [2]int64{l.length(meaning.Y), l.length(meaning.X)}
	axes := [2]int{l.dimension(meaning.Y), l.dimension(meaning.X)}
	// The first units that give whole pieces win. The last always do.
	for _, units := range [][2]int64{{tileUnit, tileUnit}, {2 * tileUnit, tileUnit}, {2 * tileUnit, 2 * tileUnit}} {
		for i, axis := range axes {
			chunk, last := chunks.Largest()[axis], chunks.Counts()[axis]-1
			lastStart, _ := chunks.Extent(axis, last)
			shape[i] = min(tileSide(lengths[i], chunk, units[i], longest, lastStart == last*chunk), view.RoundUp(lengths[i], units[i]))
		}
		if shape[0]*shape[1]*pixelSize%pieceSize == 0 {
			break
		}
	}
	count := func() int64 { return planes * grid.CeilDiv(lengths[0], shape[0]) * grid.CeilDiv(lengths[1], shape[1]) }
	for _, crowd := range crowds {
		canGrow := func(i int) bool { return shape[i] < lengths[i] && 2*shape[i] <= crowd.side }
		for count() > crowd.count && (canGrow(0) || canGrow(1)) {
			if canGrow(0) && (shape[0] <= shape[1] || !canGrow(1)) {
				shape[0] *= 2
			} else {
				shape[1] *= 2
			}
		}
	}
	if count() > math.MaxInt32 {
		return shape, errors.New("the image has more tiles than TIFF allows")
	}
	return shape, nil
}

// tiles is a level's pixels: plane after plane, with each tile in blocks of its own.
type tiles struct {
	*view.Tiles
	shape    [2]int64
	perPlane int64
	stride   int64
}

func (l *level) newTiles(planesPerDirectory int64) (*tiles, error) {
	shape, err := l.tileShape(planesPerDirectory)
	if err != nil {
		return nil, err
	}
	whole := slices.Concat(slices.Repeat([]int64{1}, len(l.outerRoles())), shape[:], []int64{l.samples()})
	dense, err := view.NewTiles(l.Node, view.Tiling{Shape: whole[:len(l.order)], Order: l.order})
	if err != nil {
		return nil, err
	}
	t := &tiles{Tiles: dense, shape: shape, perPlane: dense.Len() / l.planes(), stride: dense.TileSize}
	if t.stride > blockSize {
		t.stride = view.RoundUp(t.stride, blockSize)
	}
	return t, nil
}

// Size implements view.File.
func (t *tiles) Size() int64 { return t.Len() * t.stride }

// ReadAt implements view.File. It reads the tiles together, and then moves them apart.
func (t *tiles) ReadAt(ctx context.Context, src view.Source, p []byte, off int64) error {
	dense := func(at int64) int64 { return at/t.stride*t.TileSize + min(at%t.stride, t.TileSize) }
	first, end := dense(off), off+int64(len(p))
	if err := t.Tiles.ReadAt(ctx, src, p[:dense(end)-first], first); err != nil || t.stride == t.TileSize {
		return err
	}
	for end > off {
		start := max((end-1)/t.stride*t.stride, off)
		slot := p[start-off : end-off]
		clear(slot[copy(slot, p[dense(start)-first:dense(end)-first]):])
		end = start
	}
	return nil
}
