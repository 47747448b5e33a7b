package copier

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"sync"

	"github.com/zarrfs/zarrfs/internal/grid"
	"github.com/zarrfs/zarrfs/internal/mem"
	"github.com/zarrfs/zarrfs/internal/store"
)

// maxReads is how many parts of one box are read at once.
const maxReads = 64

// loaded is a box of decoded elements. Its parts follow one another, each in C order, so
// that they are read side by side. Those that hold only the fill value are left undefined.
type loaded struct {
	box   grid.Box
	parts cuts
	blank []bool
	buf   *mem.Buffer
}

// loader returns a loaded box, whose buffer the caller frees even after an error.
type loader func(grid.Box) (loaded, error)

func (t *transfer) newLoaded(box grid.Box, next ruler) loaded {
	l := loaded{box: box, parts: cut(box, next), buf: t.arena.Alloc(t.bytes(box))}
	l.blank = make([]bool, l.parts.len())
	if t.from.absent > 0 {
		for n, part := range l.parts.touching(box) {
			l.blank[n] = !t.holds(part)
		}
	}
	return l
}

func (t *transfer) bytesOf(l loaded, part grid.Box) []byte {
	size := t.bytes(part)
	return l.buf.Bytes[packedAt(l.box, part)*t.itemSize:][:size:size]
}

// read is the loader that decodes the original.
func (t *transfer) read(box grid.Box) (loaded, error) {
	l, reading := t.newLoaded(box, t.from.ruler(t.plan.part)), newLimiter(0, maxReads)
	var reads sync.WaitGroup
	for n, part := range l.parts.touching(box) {
		if !l.blank[n] && !t.start(&reads, reading, 1, func() error {
			return t.reader.Lend(t.ctx, t.bytesOf(l, part), 0, t.from.Locate(part), nil)
		}) {
			break
		}
	}
	reads.Wait()
	return l, context.Cause(t.ctx)
}

// gather returns the elements of a box, of which only those inside the array were loaded.
// The caller frees the buffer, which is nil if they needed none.
func (t *transfer) gather(l loaded, box grid.Box) ([]byte, *mem.Buffer) {
	inside := box.Intersect(l.box)
	gaps := !sameBox(inside, box)
	for n, part := range l.parts.touching(inside) {
		if gaps = gaps || l.blank[n]; !gaps && sameBox(part, box) {
			return t.bytesOf(l, part), nil
		} else if gaps || t.from.absent == 0 {
			break
		}
	}
	buf := t.arena.Alloc(t.bytes(box))
	if gaps {
		grid.Repeat(buf.Bytes, t.Array.Fill)
	}
	for n, part := range l.parts.touching(inside) {
		if !l.blank[n] {
			part.Within(box, t.itemSize).Gather(buf.Bytes, t.bytesOf(l, part))
		}
	}
	return buf.Bytes, buf
}

// copyBlock returns once the block's chunks have been given to the output.
func (t *transfer) copyBlock(out *output, block grid.Box, load loader) error {
	if t.asStored { // and so the block is one chunk
		if chunk, ok := t.from.exactly(t.from.meta.Chunks, block); ok {
			if encoded, err := t.reader.Stored(t.ctx, chunk); err == nil {
				return out.add(first(chunksIn(t.Array.Chunks, block)), encoded)
			} else if !errors.Is(err, store.ErrNotFound) {
				return err
			}
		}
	}
	if t.Array.Type.IsVariable() {
		return t.copyValues(out, block)
	}
	l, err := load(block)
	defer t.arena.Free(l.buf)
	if err != nil {
		return err
	}
	t.eachChunk(block, func(chunk int64) error { return t.copyChunk(out, l, chunk) })
	return nil
}

// eachChunk runs a task for each chunk of a block that is wanted, and waits for them.
func (t *transfer) eachChunk(block grid.Box, task func(chunk int64) error) {
	var tasks sync.WaitGroup
	for chunk := range chunksIn(t.Array.Chunks, block) {
		// It is held decoded and encoded.
		if t.wants(t.Array.Chunks.Clipped(chunk)) &&
			!t.start(&tasks, t.chunks, 2*t.bytes(t.Array.Chunks.Bounds(chunk)), func() error { return task(chunk) }) {
			break
		}
	}
	tasks.Wait()
}

func (t *transfer) copyChunk(out *output, l loaded, chunk int64) error {
	encoded, buf, err := t.encode(l, chunk)
	defer t.arena.Free(buf)
	if err != nil || encoded == nil {
		return err
	}
	return out.add(chunk, encoded)
}

// encode returns nil for a chunk that need not be stored. The caller frees the buffer.
func (t *transfer) encode(l loaded, chunk int64) (encoded []byte, buf *mem.Buffer, err error) {
	give := t.take(t.encoders, t.encoders.size/int64(t.encoder.Width()))
	if give == nil {
		return nil, nil, context.Cause(t.ctx)
	}
	defer give()
	box := t.Array.Chunks.Bounds(chunk)
	decoded, gathered := t.gather(l, box)
	defer t.arena.Free(gathered)
	// With a null fill value, readers disagree about what an absent chunk holds.
	if !t.Array.FillIsNull && bytes.HasPrefix(decoded, t.Array.Fill) && bytes.HasPrefix(decoded, decoded[t.itemSize:]) {
		return nil, nil, nil
	}
	size := int64(len(decoded))
	buf = t.arena.Alloc(size + size/64 + 1024) // A longer result goes to the heap.
	if encoded, err = t.encoder.Chunk(buf.Bytes[:0], decoded, box.Shape); err != nil {
		return nil, buf, fmt.Errorf("%s: encoding the chunk at %v: %w", t.label, box.Origin, err)
	}
	return encoded, buf, nil
}
