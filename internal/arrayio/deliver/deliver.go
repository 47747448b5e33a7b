// Package deliver moves boxes of arrays into other programs' GPU memory, and bytes out of it.
package deliver

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"

	"golang.org/x/sync/errgroup"

	"github.com/zarrfs/zarrfs/internal/chain"
	"github.com/zarrfs/zarrfs/internal/grid"
	"github.com/zarrfs/zarrfs/internal/mem"
	"github.com/zarrfs/zarrfs/internal/metadata"
	"github.com/zarrfs/zarrfs/internal/offload"
	"github.com/zarrfs/zarrfs/internal/panics"
	"github.com/zarrfs/zarrfs/internal/stats"
)

const (
	// maxInFlight fills the GPU's lanes with huge chunks. Others do that in maxTasks sets,
	// which take half as much: pinning the rest cost a first read a tenth of its time.
	maxInFlight, maxTasks = 1 << 30, 32
	// maxParts bounds the bookkeeping of a delivery: larger ones go in rounds.
	maxParts = 1 << 15
	// maxPlacing bounds the plans of small chunks that are on their way.
	maxPlacing = 1 << 14
	// maxStaged is the most that passes through the host in one piece.
	maxStaged = 16 << 20
)

// Courier serves all the arrays of one cache.
type Courier struct {
	gpu      *offload.Client
	buffers  mem.Allocator
	stats    *stats.Counters
	inFlight mem.Budget
	// Staging buffers are held while the cache loads, so they have a limit of their own.
	stagers chan struct{}
	staged  int64 // the size of each
}

// New returns a Courier with room for so many bytes of chunks on their way, and of
// pieces that pass through the host.
func New(gpu *offload.Client, buffers mem.Allocator, counters *stats.Counters, cores int, inFlight, staging int64) *Courier {
	return &Courier{
		gpu: gpu, buffers: buffers, stats: counters, inFlight: mem.NewBudget(min(inFlight, maxInFlight)),
		stagers: make(chan struct{}, 2*cores), staged: min(maxStaged, staging/int64(2*cores)),
	}
}

// Source is an array that is being read.
type Source struct {
	Meta *metadata.Array
	// OnGPU reports whether the GPU may decode a chunk from its stored form.
	OnGPU func(chunk int64) bool
	// Stored returns some chunks as they are stored, which last until release. That is
	// called even after an error, with those of which every element was wanted.
	Stored func(ctx context.Context, chunks []grid.Cell) (_ []Stored, release func(usedUp []grid.Cell), _ error)
	// Decoded fills p with a box that lies within one chunk.
	Decoded func(ctx context.Context, p []byte, box grid.Box) error
}

// Stored is a chunk's stored form. Its job has no buffer if the GPU cannot take it.
type Stored struct {
	Chunk   int64
	Missing bool
	Job     offload.Job
}

// Boxes places boxes inside the array, each in C order and one after another.
func (c *Courier) Boxes(ctx context.Context, from Source, boxes []grid.Box, dst offload.Foreign) error {
	err := (&delivery{Courier: c, Source: from, boxes: boxes}).run(ctx, dst)
	if errors.Is(err, offload.ErrWorkerLost) {
		// A corrupt chunk may have killed it, and would kill the next one too.
		from.OnGPU = func(int64) bool { return false }
		err = (&delivery{Courier: c, Source: from, boxes: boxes}).run(ctx, dst)
	}
	if err == nil {
		c.stats.BytesDelivered.Add(dst.Length)
	}
	return err
}

// delivery is one attempt at a call of Boxes.
type delivery struct {
	*Courier
	Source
	boxes  []grid.Box
	target *offload.Attachment
}

// part is one box's share of one chunk.
type part struct {
	grid.Piece // its buffer is the target
	box        grid.Box
	base       int64 // of the box in the target
}

func (d *delivery) run(ctx context.Context, dst offload.Foreign) (err error) {
	if d.target, err = d.gpu.Attach(ctx, dst); err != nil {
		return err
	}
	defer d.target.Close()
	byChunk, count, base := map[int64][]part{}, 0, int64(0)
	for _, box := range d.boxes {
		for piece := range d.Meta.Chunks.Pieces(d.Meta.Type.Size, box) {
			piece.BufOff += base
			byChunk[piece.Chunk] = append(byChunk[piece.Chunk], part{piece, box, base})
			if count++; count%maxParts == 0 {
				if err := d.round(ctx, byChunk); err != nil {
					return err
				}
				clear(byChunk)
			}
		}
		base += grid.Volume(box.Shape) * d.Meta.Type.Size
	}
	return d.round(ctx, byChunk)
}

// round returns only when the GPU has stopped writing, even if ctx ends.
func (d *delivery) round(ctx context.Context, byChunk map[int64][]part) error {
	tasks, ctx := errgroup.WithContext(ctx)
	tasks.SetLimit(maxTasks)
	// Each task is a few chunks, which a remote shard can serve in one request.
	weight := max(grid.Volume(d.Meta.Chunks.Largest())*d.Meta.Type.Size, maxInFlight/maxPlacing)
	for chunks := range slices.Chunk(slices.Sorted(maps.Keys(byChunk)), int(max(1, d.inFlight.Size()/2/maxTasks/weight))) {
		held, err := d.inFlight.Take(ctx, weight*int64(len(chunks)))
		tasks.Go(func() error {
			defer d.inFlight.Give(held)
			if err != nil {
				return err
			}
			return panics.Run(func() error { return d.deliver(ctx, chunks, byChunk) })
		})
		if err != nil {
			break
		}
	}
	return tasks.Wait()
}

func (d *delivery) deliver(ctx context.Context, chunks []int64, byChunk map[int64][]part) error {
	placed, err := d.decodeAndPlace(ctx, chunks, byChunk)
	var rest errgroup.Group
	for _, chunk := range chunks {
		if err == nil && !placed[chunk] {
			rest.Go(func() error { return panics.Run(func() error { return d.throughHost(ctx, chunk, byChunk[chunk]) }) })
		}
	}
	return cmp.Or(rest.Wait(), err)
}

func (d *delivery) throughHost(ctx context.Context, chunk int64, parts []part) error {
	select {
	case d.stagers <- struct{}{}:
		defer func() { <-d.stagers }()
	case <-ctx.Done():
		return ctx.Err()
	}
	bounds := d.Meta.Chunks.Bounds(chunk)
	for _, p := range parts {
		both, most := p.box.Intersect(bounds), max(1, d.staged/d.Meta.Type.Size)
		for at, end := int64(0), grid.Volume(both.Shape); at < end; at += most {
			for _, piece := range both.Region().Parts(1, at, min(most, end-at)) {
				if err := d.upload(ctx, piece.Hull(), p); err != nil {
					return err
				}
			}
		}
	}
	return nil
}

// decodeAndPlace returns the chunks that it delivered without the host decoding them.
func (d *delivery) decodeAndPlace(ctx context.Context, chunks []int64, byChunk map[int64][]part) (map[int64]bool, error) {
	var onGPU, usedUp []grid.Cell
	for _, chunk := range chunks {
		if d.OnGPU(chunk) {
			onGPU = append(onGPU, grid.Cell{Chunk: chunk})
		}
	}
	stored, release, err := d.Stored(ctx, onGPU)
	defer func() { release(usedUp) }()
	if err != nil {
		return nil, err
	}
	itemSize := d.Meta.Type.Size
	fill := d.buffers.TryAlloc(itemSize)
	defer d.buffers.Free(fill)
	stored = slices.DeleteFunc(stored, func(s Stored) bool { return s.Job.Buffer == nil && (!s.Missing || fill == nil) })
	jobs := make([]offload.Job, len(stored))
	for i, s := range stored {
		if jobs[i] = s.Job; s.Missing {
			jobs[i] = storedJob(fill, int64(copy(fill.Bytes, d.Meta.Fill)))
		}
		whole := grid.Volume(d.Meta.Chunks.Clipped(s.Chunk).Shape) * itemSize
		for _, p := range byChunk[s.Chunk] {
			if p.Size() == whole {
				usedUp = append(usedUp, grid.Cell{Chunk: s.Chunk})
			}
			if s.Missing {
				p.Piece = p.FromElement(itemSize)
			}
			jobs[i].Places = append(jobs[i].Places, p.Piece)
		}
	}
	placed := make(map[int64]bool, len(jobs))
	for i, err := range d.target.Place(jobs...) {
		if errors.Is(err, offload.ErrWorkerLost) {
			return nil, err
		}
		placed[stored[i].Chunk] = err == nil
		if err == nil {
			d.stats.BytesDecodedGPU.Add(stored[i].Job.Plan.Size)
		}
	}
	return placed, nil
}

// upload reads a box that lies within a part on the host, and places it.
func (d *delivery) upload(ctx context.Context, box grid.Box, of part) error {
	itemSize := d.Meta.Type.Size
	size := grid.Volume(box.Shape) * itemSize
	buf := d.buffers.TryAlloc(size)
	if buf == nil {
		return fmt.Errorf("no room in the cache to stage %d bytes for the GPU", size)
	}
	defer d.buffers.Free(buf)
	if err := d.Decoded(ctx, buf.Bytes, box); err != nil {
		return err
	}
	piece := box.Within(of.box, itemSize)
	piece.BufOff += of.base
	job := storedJob(buf, size)
	job.Places, job.Apart = []grid.Piece{piece}, true
	d.stats.BytesUploaded.Add(size)
	return d.target.Place(job)[0]
}

// storedJob is a job whose first size bytes need no decoding.
func storedJob(buf *mem.Buffer, size int64) offload.Job {
	plan := chain.Plan{Size: size, Streams: []chain.Stream{{Format: chain.Stored, SrcLen: size, DstLen: size}}}
	return offload.Job{Buffer: buf, Length: size, Plan: plan}
}

// Collect copies the bytes of another process's GPU buffer to the host, and
// passes them to use in order, in parts. A part is valid only during its call.
func (c *Courier) Collect(ctx context.Context, src offload.Foreign, use func(part []byte, off int64) error) error {
	source, err := c.gpu.Attach(ctx, src)
	if err != nil {
		return err
	}
	defer source.Close()
	buf := c.buffers.TryAlloc(max(1, min(src.Length, c.staged)))
	if buf == nil {
		return errors.New("no room in the cache to stage data from the GPU")
	}
	defer c.buffers.Free(buf)
	for off := int64(0); off < src.Length && err == nil; off += int64(len(buf.Bytes)) {
		size := min(int64(len(buf.Bytes)), src.Length-off)
		if err = errors.Join(ctx.Err(), source.Download(storedJob(buf, size), off)); err == nil {
			err = use(buf.Bytes[:size], off)
		}
	}
	return err
}
