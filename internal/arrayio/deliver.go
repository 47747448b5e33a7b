package arrayio

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"sync"

	"golang.org/x/sync/errgroup"

	"github.com/zarrfs/zarrfs/internal/cache"
	"github.com/zarrfs/zarrfs/internal/codec"
	"github.com/zarrfs/zarrfs/internal/gpu"
	"github.com/zarrfs/zarrfs/internal/grid"
)

const (
	// maxParts bounds the bookkeeping of a delivery: larger ones go in rounds.
	maxParts = 1 << 15
	// maxPlacing bounds a delivery's goroutines, which mostly wait for batches.
	maxPlacing = 2048
	// deliveryBytes is how much a delivery has in flight. More fills the GPU no
	// better, and has to be pinned first.
	deliveryBytes = 1 << 30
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
// be nil. Errors include gpu.ErrUnavailable and gpu.ErrBadBuffer.
func (r *Reader) Deliver(ctx context.Context, dst gpu.Foreign, boxes []grid.Box, unsaved Unsaved) error {
	a, e := r.array, r.array.engine
	var total int64
	for _, box := range boxes {
		if err := a.Meta.Chunks.Check(box); err != nil {
			return err
		}
		total = min(total+grid.Volume(box.Shape)*a.Meta.Type.Size, grid.MaxProduct)
	}
	if total != dst.Length {
		return fmt.Errorf("%w: the boxes hold %d bytes and the buffer %d", gpu.ErrBadBuffer, total, dst.Length)
	}
	d := delivery{Reader: r, boxes: boxes, unsaved: unsaved, decodeOnGPU: a.Meta.Codec.Plannable()}
	err := d.run(ctx, dst)
	if errors.Is(err, gpu.ErrWorkerLost) {
		// A corrupt chunk may have killed it, and would kill the next one too.
		d.decodeOnGPU = false
		err = d.run(ctx, dst)
	}
	if err == nil {
		e.cfg.Stats.BytesDelivered.Add(total)
	}
	return err
}

func (e *Engine) needGPU() error {
	if e.gpu != nil || e.gpuMissing != nil {
		return e.gpuMissing
	}
	return fmt.Errorf("%w: the store is mounted with --device cpu", gpu.ErrUnavailable)
}

// delivery is one attempt at a Deliver call.
type delivery struct {
	*Reader
	boxes       []grid.Box
	unsaved     Unsaved
	decodeOnGPU bool

	target   func() (*gpu.Attachment, error)
	inFlight budget
	fetchers chan struct{}
}

// part is one box's share of one chunk.
type part struct {
	grid.Piece // its buffer is the target
	box        grid.Box
	base       int64 // of the box in the target
}

func (d *delivery) run(ctx context.Context, dst gpu.Foreign) (err error) {
	a := d.array
	if err := a.engine.needGPU(); err != nil {
		return err
	}
	// Opening the buffer takes milliseconds, during which the first chunks are fetched.
	d.target = sync.OnceValues(func() (*gpu.Attachment, error) { return a.engine.gpu.Attach(ctx, dst) })
	go d.target() //nolint:errcheck // whoever calls it next gets the result
	defer func() {
		if target, failure := d.target(); failure == nil {
			target.Close()
		} else {
			err = failure
		}
	}()
	// Fetching on every core would keep the GPU's lanes waiting for one.
	d.inFlight, d.fetchers = newBudget(deliveryBytes), make(chan struct{}, a.queue.limit*3/4)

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
	tasks.SetLimit(maxPlacing)
	for _, chunk := range slices.Sorted(maps.Keys(byChunk)) {
		tasks.Go(func() error {
			return contain(func() error { return d.deliver(ctx, chunk, byChunk[chunk]) })
		})
	}
	return tasks.Wait()
}

func (d *delivery) deliver(ctx context.Context, chunk int64, parts []part) error {
	if d.decodeOnGPU && (d.unsaved == nil || !d.unsaved.Touches(chunk)) {
		if done, err := d.decodeAndPlace(ctx, chunk, parts); done || err != nil {
			return err
		}
	}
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
	return min(maxStaged, e.cfg.CacheBytes/8/int64(cap(e.stagers)))
}

// decodeAndPlace reports whether the chunk was delivered without the host
// decoding it.
func (d *delivery) decodeAndPlace(ctx context.Context, chunk int64, parts []part) (bool, error) {
	a, e := d.array, d.array.engine
	shape, size := a.geometry(chunk)
	for _, b := range []budget{d.inFlight, e.transit} {
		held, err := b.take(ctx, size)
		if err != nil {
			return false, err
		}
		defer b.give(held)
	}
	f, buf := d.fetchChunk(ctx, chunk, size)
	defer e.cache.Free(buf)
	if f.err != nil {
		return false, a.ChunkError(chunk, f.err)
	}
	if buf == nil {
		return false, nil
	}
	job, ok := a.gpuJob(buf, f.data, shape)
	if f.missing {
		job, ok = storedJob(buf, int64(copy(buf.Bytes, a.Meta.Fill))), true
	}
	if !ok {
		return false, nil
	}
	for _, p := range parts {
		if f.missing {
			p.Piece = p.FromElement(a.Meta.Type.Size)
		}
		job.Places = append(job.Places, p.Piece)
	}
	target, err := d.target()
	if err != nil {
		return false, err
	}
	err = target.Place(job)
	if err == nil && !f.missing {
		e.cfg.Stats.BytesDecodedGPU.Add(size)
	}
	if errors.Is(err, gpu.ErrWorkerLost) {
		return false, err
	}
	return err == nil, nil
}

// fetchChunk fetches nothing if the arena has no room. The caller frees the buffer.
func (d *delivery) fetchChunk(ctx context.Context, chunk, size int64) (fetch, *cache.Buffer) {
	d.fetchers <- struct{}{}
	defer func() { <-d.fetchers }()
	a, f := d.array, fetch{chunk: chunk}
	buf := a.engine.cache.TryAlloc(room(size))
	if buf != nil {
		f.into = buf.Bytes
		a.fetch(ctx, a.needed(chunk, d.since), &f)
	}
	return f, buf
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
		err = d.ReadBox(ctx, buf.Bytes, box)
	}
	if err != nil {
		return err
	}
	piece := box.Within(of.box, itemSize)
	piece.BufOff += of.base
	job := storedJob(buf, size)
	job.Places = []grid.Piece{piece}
	e.cfg.Stats.BytesUploaded.Add(size)
	return target.Place(job)
}

// storedJob is a job whose first size bytes need no decoding.
func storedJob(buf *cache.Buffer, size int64) gpu.Job {
	plan := codec.Plan{Size: size, Streams: []codec.Stream{{Format: codec.Stored, SrcLen: size, DstLen: size}}}
	return gpu.Job{Buffer: buf, Length: size, Plan: plan}
}

// Collect copies the bytes of another process's GPU buffer to the host, and
// passes them to use in order, in parts. A part is valid only during its call.
func (e *Engine) Collect(ctx context.Context, src gpu.Foreign, use func(part []byte, off int64) error) error {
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
