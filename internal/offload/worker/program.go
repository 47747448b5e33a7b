package worker

import (
	"unsafe"

	"github.com/zarrfs/zarrfs/internal/grid"
	"github.com/zarrfs/zarrfs/internal/offload/cuda"
	"github.com/zarrfs/zarrfs/internal/offload/kernels"
)

// padding separates and aligns the regions of a program. nvCOMP and the screens
// may read a little beyond an input.
const padding = 256

// program is a batch laid out in device memory: regions for data, then one
// table that holds every kernel's operations and goes up in a single copy.
type program struct {
	*lane
	next    cuda.Ptr
	table   []byte
	tableAt cuda.Ptr // known once sealed
	steps   []step
	results []outcome

	uploads, downloads transfers
}

type step func() error

// reserve returns a new region.
func (p *program) reserve(size int64) cuda.Ptr {
	at := p.next
	p.next = at.Add((size + 2*padding - 1) / padding * padding)
	return at
}

// section is part of a program's table.
type section struct {
	off, size int64
}

func bytesOf[T any](items []T) []byte {
	return unsafe.Slice((*byte)(unsafe.Pointer(unsafe.SliceData(items))), len(items)*int(unsafe.Sizeof(*new(T))))
}

// tabulate adds items that hold no Go pointers to the table.
func tabulate[T any](p *program, items []T) section {
	s := section{int64(len(p.table)), int64(len(bytesOf(items)))}
	p.table = append(p.table, bytesOf(items)...)
	p.table = append(p.table, make([]byte, -s.size&7)...)
	return s
}

// outcome is a section that kernels write, and its copy on the host.
type outcome struct {
	section
	host []byte
}

// result is tabulate for items that collect will overwrite.
func result[T any](p *program, items []T) section {
	s := tabulate(p, items)
	p.results = append(p.results, outcome{s, bytesOf(items)})
	return s
}

// collect waits for the queue, and fetches all results in a single copy.
func (p *program) collect() error {
	if err := p.queue.Wait(); err != nil || len(p.results) == 0 {
		return err
	}
	first, last := p.results[0], p.results[len(p.results)-1]
	if err := p.queue.Download(p.table[first.off:last.off+last.size], p.at(first.section)); err != nil {
		return err
	}
	for _, r := range p.results {
		copy(r.host, p.table[r.off:])
	}
	return nil
}

func (p *program) at(s section) cuda.Ptr { return p.tableAt.Add(s.off) }

func (p *program) seal() { p.tableAt = p.reserve(int64(len(p.table))) }

func (p *program) then(s step) { p.steps = append(p.steps, s) }

func (p *program) execute() error {
	if err := p.queue.Upload(p.tableAt, p.table); err != nil {
		return err
	}
	for _, s := range p.steps {
		if err := s(); err != nil {
			return err
		}
	}
	return p.queue.Wait()
}

// launch runs a kernel over ops operations that have bytes in all.
func (p *program) launch(kernel string, ops int, bytes int64, a, b section) {
	if ops > 0 {
		p.then(func() error {
			return p.queue.Launch(kernel, ops, blocksFor(ops, bytes), kernels.Threads, p.at(a), p.at(b))
		})
	}
}

// blocksFor returns how many blocks should share an operation of average size.
func blocksFor(ops int, bytes int64) int {
	const bytesPerBlock, maxBlocks = 16 << 10, 256
	return int(min(maxBlocks, 1+bytes/int64(ops)/bytesPerBlock))
}

// copies are the operations of one launch of the copy kernel.
type copies struct {
	ops   []kernels.Copy
	dims  []kernels.Dim
	bytes int64
}

// add copies a piece from the chunk at src to the buffer at dst.
func (c *copies) add(dst, src cuda.Ptr, p grid.Piece) {
	op := kernels.Copy{Src: src.Add(p.ChunkOff), Dst: dst.Add(p.BufOff), FirstDim: int64(len(c.dims)), Rank: int64(len(p.Dims))}
	divisible := int64(op.Src|op.Dst) | p.Run | widestWord
	for _, d := range p.Dims {
		c.dims = append(c.dims, kernels.Dim{Count: d.Count, SrcStride: d.ChunkStride, DstStride: d.BufStride})
		divisible |= d.ChunkStride | d.BufStride
	}
	op.Word = divisible & -divisible
	op.RunWords, op.Words = p.Run/op.Word, p.Size()/op.Word
	c.ops, c.bytes = append(c.ops, op), c.bytes+p.Size()
}

func (c *copies) addRun(dst, src cuda.Ptr, size int64) { c.add(dst, src, grid.Piece{Run: size}) }

func (p *program) copy(c *copies) {
	p.launch(kernels.CopyKernel, len(c.ops), c.bytes, tabulate(p, c.ops), tabulate(p, c.dims))
}

// aligned returns the address of size bytes at src, or of a copy of them if
// alignment does not divide src.
func (p *program) aligned(src cuda.Ptr, size, alignment int64, first *copies) cuda.Ptr {
	if int64(src)%alignment == 0 {
		return src
	}
	moved := p.reserve(size)
	first.addRun(moved, src, size)
	return moved
}
