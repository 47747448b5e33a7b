package arrayio

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"sync"

	"golang.org/x/sync/errgroup"

	"github.com/zarrfs/zarrfs/internal/chain"
	"github.com/zarrfs/zarrfs/internal/grid"
	"github.com/zarrfs/zarrfs/internal/mem"
	"github.com/zarrfs/zarrfs/internal/offload"
	"github.com/zarrfs/zarrfs/internal/panics"
)

const (
	// maxParts bounds the bookkeeping of a delivery: larger ones go in rounds.
	maxParts = 1 << 15
	// maxPlacing bounds their goroutines, which mostly wait for batches.
	maxPlacing = 2048
	// quickDelivery is what a core decodes in about the least time of a batch.
	quickDelivery = 2 << 20
	// maxStaged is the most that passes through the host in one piece.
	maxStaged = 16 << 20
)

// Unsaved is written data that is not in the store yet.
type Unsaved interface {
	// Touches reports whether any of the chunk's bytes differ from the store's.
	Touches(chunk int64) bool
	// ReadBox is Reader.ReadBox with those bytes laid over the stored ones.
	ReadBox(ctx context.Context, r *Reader, p []byte, box grid.Box) error
}

// Deliver places boxes in another process's GPU memory, each in C order and one
// after another. Their total size must equal the buffer's Length. unsaved may
// be nil. Errors include offload.ErrUnavailable and offload.ErrBadBuffer.
func (r *Reader) Deliver(ctx context.Context, dst offload.Foreign, boxes []grid.Box, unsaved Unsaved) error {
	a, e := r.array, r.array.engine
	var total int64
	for _, box := range boxes {
		if err := a.Meta.Chunks.Check(box); err != nil {
			return err
		}
		total = min(total+grid.Volume(box.Shape)*a.Meta.Type.Size, grid.MaxProduct)
	}
	if total != dst.Length {
		return fmt.Errorf("%w: the boxes hold %d bytes and the buffer %d", offload.ErrBadBuffer, total, dst.Length)
	}
	parts := grid.Parts(a.Meta.Type.Size, boxes...)
	d := delivery{Reader: r, boxes: boxes, unsaved: unsaved, decodeOnGPU: a.Meta.Codec.Plannable() && !a.quickerOnCPU(parts)}
	if len(parts) == 1 && d.decodeOnGPU {
		r.plan(a.slabs.Region, parts, true, nil)
	}
	err := d.run(ctx, dst)
	if errors.Is(err, offload.ErrWorkerLost) {
		// A corrupt chunk may have killed it, and would kill the next one too.
		d.decodeOnGPU = false
		err = d.run(ctx, dst)
	}
	if err == nil {
		e.cfg.Stats.BytesDelivered.Add(total)
	}
	return err
}

// quickerOnCPU reports whether the cores have decoded a few small chunks before the GPU
// has begun a batch.
func (a *Array) quickerOnCPU(parts []grid.Part) bool {
	if a.engine.cfg.Device != Auto || len(a.Meta.Shape) == 0 {
		return false
	}
	left := min(int64(a.engine.cores)*quickDelivery/a.slabs.ChunkBytes, int64(a.engine.cores))
	for _, p := range parts {
		if left -= a.slabs.Cover(p).Chunks; left < 0 {
			return false
		}
	}
	return true
}

func (e *Engine) needGPU() error {
	if e.gpu != nil || e.gpuMissing != nil {
		return e.gpuMissing
	}
	return fmt.Errorf("%w: the store is mounted with --device cpu", offload.ErrUnavailable)
}

// delivery is one attempt at a Deliver call.
type delivery struct {
	*Reader
	boxes       []grid.Box
	unsaved     Unsaved
	decodeOnGPU bool

	target func() (*offload.Attachment, error)
}

// part is one box's share of one chunk.
type part struct {
	grid.Piece // its buffer is the target
	box        grid.Box
	base       int64 // of the box in the target
}

func (d *delivery) run(ctx context.Context, dst offload.Foreign) (err error) {
	a := d.array
	if err := a.engine.needGPU(); err != nil {
		return err
	}
	// Opening the buffer takes milliseconds, during which the first chunks are fetched.
	d.target = sync.OnceValues(func() (*offload.Attachment, error) { return a.engine.gpu.Attach(ctx, dst) })
	go d.target() //nolint:errcheck // whoever calls it next gets the result
	defer func() {
		if target, failure := d.target(); failure == nil {
			target.Close()
		} else {
			err = failure
		}
	}()

	byChunk, count, base := map[int64][]part{}, 0, int64(0)
	for _, box := range d.boxes {
		for piece := range a.Meta.Chunks.Pieces(a.Meta.Type.Size, box) {
			piece.BufOff += base
			byChunk[piece.Chunk] = append(byChunk[piece.Chunk], part{piece, box, base})
			if count++; count%maxParts == 0 {
				if err := d.round(ctx, byChunk); err != nil {
					return err
				}
				clear(byChunk)
			}
		}
		base += grid.Volume(box.Shape) * a.Meta.Type.Size
	}
	return d.round(ctx, byChunk)
}

// round returns only when the GPU has stopped writing, even if ctx ends.
func (d *delivery) round(ctx context.Context, byChunk map[int64][]part) error {
	tasks, ctx := errgroup.WithContext(ctx)
	// Each task is a few chunks, which a remote shard can serve in one request.
	inFlight := d.array.engine.delivering
	weight := max(d.array.slabs.ChunkBytes, deliveryBytes/maxPlacing)
	for chunks := range slices.Chunk(slices.Sorted(maps.Keys(byChunk)), int(max(1, inFlight.size/32/weight))) {
		held, err := inFlight.take(ctx, weight*int64(len(chunks)))
		tasks.Go(func() error {
			defer inFlight.give(held)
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

// deliver caches chunks as they are stored, so that a job which comes back to
// them pays only for the GPU's work.
func (d *delivery) deliver(ctx context.Context, chunks []int64, byChunk map[int64][]part) error {
	a, c := d.array, d.array.engine.cache
	var placing errgroup.Group
	defer placing.Wait() //nolint:errcheck // only a panic gets here with it running
	spawn := func(place func() error) { placing.Go(func() error { return panics.Run(place) }) }
	b := &batch{entries: make([]*entry, len(chunks))}
	for _, chunk := range chunks {
		if d.decodeOnGPU && (d.unsaved == nil || !d.unsaved.Touches(chunk)) {
			b.add(grid.Piece{Chunk: chunk}, mem.Key{Encoded: true, Array: a.id, Chunk: chunk}, d.needed(chunk))
		} else {
			spawn(func() error { return d.throughHost(ctx, chunk, byChunk[chunk]) })
		}
	}
	v := visitor{Reader: d.Reader, way: way{array: a}, use: func(p grid.Piece, e *entry) {
		c.Retain(e)
		spawn(func() error {
			if done, err := d.decodeAndPlace(e, byChunk[p.Chunk]); done || err != nil {
				return err
			}
			return d.throughHost(ctx, p.Chunk, byChunk[p.Chunk])
		})
	}}
	err := v.visit(ctx, b)
	return cmp.Or(placing.Wait(), err)
}

func (d *delivery) throughHost(ctx context.Context, chunk int64, parts []part) error {
	// Staging buffers are held while the cache loads, so they have a limit of
	// their own rather than a share of transit, which the load needs.
	e := d.array.engine
	select {
	case e.stagers <- struct{}{}:
		defer func() { <-e.stagers }()
	case <-ctx.Done():
		return ctx.Err()
	}
	bounds := d.array.Meta.Chunks.Bounds(chunk)
	for _, p := range parts {
		for box := range p.box.Intersect(bounds).Split(d.array.Meta.Type.Size, e.stagingBytes()) {
			if err := d.upload(ctx, box, p); err != nil {
				return err
			}
		}
	}
	return nil
}

func (e *Engine) stagingBytes() int64 {
	return min(maxStaged, e.room.staging/int64(cap(e.stagers)))
}

// decodeAndPlace releases an encoded chunk's entry, and reports whether the chunk
// was delivered without the host decoding it.
func (d *delivery) decodeAndPlace(encoded *entry, parts []part) (bool, error) {
	a, e := d.array, d.array.engine
	defer e.cache.Release(encoded)
	var job offload.Job
	var ok bool
	missing := encoded.Buffer == nil
	shape, size := a.geometry(encoded.Key.Chunk)
	if !missing {
		job, ok = a.gpuJob(encoded.Buffer, encoded.Buffer.Bytes[:encoded.Value.length], shape)
	} else if fill := e.cache.TryAlloc(a.Meta.Type.Size); fill != nil {
		defer e.cache.Free(fill)
		job, ok, size = storedJob(fill, int64(copy(fill.Bytes, a.Meta.Fill))), true, 0
	}
	target, err := d.target()
	if err != nil || !ok {
		return false, err
	}
	for _, p := range parts {
		if missing {
			p.Piece = p.FromElement(a.Meta.Type.Size)
		}
		job.Places = append(job.Places, p.Piece)
	}
	switch err = target.Place(job); {
	case errors.Is(err, offload.ErrWorkerLost):
		return false, err
	case err == nil:
		e.cfg.Stats.BytesDecodedGPU.Add(size)
	}
	return err == nil, nil
}

// upload reads a box that lies within a part on the host, and places it.
func (d *delivery) upload(ctx context.Context, box grid.Box, of part) error {
	target, err := d.target()
	if err != nil {
		return err
	}
	e, itemSize := d.array.engine, d.array.Meta.Type.Size
	size := grid.Volume(box.Shape) * itemSize
	buf := e.cache.TryAlloc(size)
	if buf == nil {
		return fmt.Errorf("%w to stage %d bytes for the GPU", errNoRoom, size)
	}
	defer e.cache.Free(buf)
	if d.unsaved != nil {
		err = d.unsaved.ReadBox(ctx, d.Reader, buf.Bytes, box)
	} else {
		err = d.gather(ctx, buf.Bytes, grid.Parts(itemSize, box), way{array: d.array}, nil)
	}
	if err != nil {
		return err
	}
	piece := box.Within(of.box, itemSize)
	piece.BufOff += of.base
	job := storedJob(buf, size)
	job.Places, job.Apart = []grid.Piece{piece}, true
	e.cfg.Stats.BytesUploaded.Add(size)
	return target.Place(job)
}

// storedJob is a job whose first size bytes need no decoding.
func storedJob(buf *mem.Buffer, size int64) offload.Job {
	plan := chain.Plan{Size: size, Streams: []chain.Stream{{Format: chain.Stored, SrcLen: size, DstLen: size}}}
	return offload.Job{Buffer: buf, Length: size, Plan: plan}
}

// Collect copies the bytes of another process's GPU buffer to the host, and
// passes them to use in order, in parts. A part is valid only during its call.
func (e *Engine) Collect(ctx context.Context, src offload.Foreign, use func(part []byte, off int64) error) error {
	if err := e.needGPU(); err != nil {
		return err
	}
	source, err := e.gpu.Attach(ctx, src)
	if err != nil {
		return err
	}
	defer source.Close()
	buf := e.cache.TryAlloc(max(1, min(src.Length, e.stagingBytes())))
	if buf == nil {
		return fmt.Errorf("%w to stage data from the GPU", errNoRoom)
	}
	defer e.cache.Free(buf)
	for off := int64(0); off < src.Length && err == nil; off += int64(len(buf.Bytes)) {
		size := min(int64(len(buf.Bytes)), src.Length-off)
		if err = errors.Join(ctx.Err(), source.Download(storedJob(buf, size), off)); err == nil {
			err = use(buf.Bytes[:size], off)
		}
	}
	return err
}
