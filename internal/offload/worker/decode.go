package worker

import (
	"hash/adler32"
	"slices"

	"github.com/zarrfs/zarrfs/internal/chain"
	"github.com/zarrfs/zarrfs/internal/grid"
	"github.com/zarrfs/zarrfs/internal/offload/cuda"
	"github.com/zarrfs/zarrfs/internal/offload/kernels"
	"github.com/zarrfs/zarrfs/internal/offload/wire"
)

// guard surrounds each chunk's output, where it shows a write out of bounds.
var (
	guard    = []byte("zarrfs guard: if nvCOMP writes here, the whole batch is redone..")
	guardSum = adler32.Checksum(guard)
)

// decoding collects a batch's operations, by stage.
type decoding struct {
	*program
	guardAt cuda.Ptr

	before     copies // guards, stored streams, and inputs that need aligning
	streams    formats
	sums       []kernels.Sum
	wantSums   []uint32
	after      copies // outputs that needed aligning
	unshuffles []kernels.Rearrange
	swaps      []kernels.Rearrange
	transposes copies
	places     copies
}

func (l *lane) decode(jobs []wire.Job) error {
	return l.run(func(p *program) error {
		d := &decoding{program: p, guardAt: p.reserve(int64(len(guard)))}
		p.then(func() error { return p.queue.Upload(d.guardAt, guard) })
		for _, job := range jobs {
			if err := d.deliver(job, d.finish(job.Plan, d.decompress(job))); err != nil {
				return err
			}
		}
		return d.emit()
	})
}

// guarded returns a new region with a guard on each side.
func (d *decoding) guarded(size int64) cuda.Ptr {
	n := int64(len(guard))
	at := d.reserve(padding + size + n).Add(padding)
	for _, side := range []cuda.Ptr{at - cuda.Ptr(n), at.Add(size)} {
		d.before.addRun(side, d.guardAt, n)
		d.expect(side, n, chain.Adler32, guardSum)
	}
	return at
}

func (d *decoding) expect(at cuda.Ptr, size int64, kind chain.Checksum, sum uint32) {
	d.sums = append(d.sums, kernels.Sum{Src: at, Size: size, Kind: int64(kind)})
	d.wantSums = append(d.wantSums, sum)
}

// decompress returns where the job's streams will be, side by side.
func (d *decoding) decompress(job wire.Job) cuda.Ptr {
	input, output := d.upload(job.Offset, job.Length), d.guarded(job.Plan.Size)
	for _, s := range job.Plan.Streams {
		src, dst := input.Add(s.Src), output.Add(s.Dst)
		if s.Format == chain.Stored {
			d.before.addRun(dst, src, s.DstLen)
		} else {
			inAlign, outAlign := d.compressor.Alignments(s.Format, false)
			if s.Checksum == chain.XXH64 {
				outAlign = max(outAlign, 8)
			}
			if home := dst; int64(dst)%outAlign != 0 {
				dst = d.guarded(s.DstLen)
				d.after.addRun(home, dst, s.DstLen)
			}
			d.streams[s.Format].add(d.aligned(src, s.SrcLen, inAlign, &d.before), s.SrcLen, dst, s.DstLen, s.Blocks)
		}
		if s.Checksum != chain.NoChecksum {
			d.expect(dst, s.DstLen, s.Checksum, s.Sum)
		}
	}
	return output
}

// finish undoes shuffling, byte order and transposition, each from one region to
// the other, and returns where the chunk ends up.
func (d *decoding) finish(plan chain.Plan, at cuda.Ptr) cuda.Ptr {
	var spare cuda.Ptr
	move := func() (src, dst cuda.Ptr) {
		if spare == 0 {
			spare = d.reserve(plan.Size)
		}
		at, spare = spare, at
		return spare, at
	}
	if plan.Shuffle != chain.NoShuffle {
		op := kernels.Rearrange{Size: plan.Size, BlockSize: min(plan.BlockSize, plan.Size), TypeSize: plan.TypeSize, Mode: kernels.Unshuffle}
		if plan.Shuffle == chain.BitShuffle {
			op.Mode = kernels.BitUnshuffle
		}
		op.Src, op.Dst = move()
		d.unshuffles = append(d.unshuffles, op)
	}
	if plan.SwapUnit > 1 {
		op := kernels.Rearrange{Size: plan.Size, BlockSize: plan.Size, TypeSize: int64(plan.SwapUnit), Mode: kernels.Swap}
		op.Src, op.Dst = move()
		d.swaps = append(d.swaps, op)
	}
	if plan.Strides != nil {
		src, dst := move()
		d.transposes.add(dst, src, grid.Packing(plan.Shape, plan.Strides, plan.ItemSize))
	}
	return at
}

func (d *decoding) deliver(job wire.Job, chunk cuda.Ptr) error {
	if job.Target == 0 {
		d.addDownload(job.Offset, job.Plan.Size, chunk)
		return nil
	}
	to := d.targets.get(job.Target)
	for _, place := range job.Places {
		if err := to.check(place); err != nil {
			return err
		}
		d.places.add(to.start, chunk, place)
	}
	return nil
}

// emit turns the operations into steps.
func (d *decoding) emit() error {
	d.transfer(&d.uploads)
	d.copy(&d.before)
	checkStatuses, err := d.call(&d.streams, false)
	if err != nil {
		return err
	}
	sums := make([]uint32, len(d.sums))
	sumsAt := result(d.program, sums)
	d.launch(kernels.SumKernel, len(d.sums), 0, tabulate(d.program, d.sums), sumsAt)
	d.copy(&d.after)
	d.rearrange(d.unshuffles)
	d.rearrange(d.swaps)
	d.copy(&d.transposes)

	d.then(d.collect)
	d.then(checkStatuses)
	d.then(func() error { return d.verify(sums) })

	d.copy(&d.places)
	d.transfer(&d.downloads)
	return nil
}

func (d *decoding) rearrange(ops []kernels.Rearrange) {
	var bytes int64
	for _, op := range ops {
		bytes += op.Size
	}
	d.launch(kernels.RearrangeKernel, len(ops), bytes, tabulate(d.program, ops), section{})
}

func (d *decoding) verify(sums []uint32) error {
	for _, s := range d.streams {
		if !slices.Equal(s.outputSizes, s.capacities) {
			return refuse("a stream decoded to the wrong length")
		}
	}
	if !slices.Equal(sums, d.wantSums) {
		return refuse("a checksum or a guard does not match")
	}
	return nil
}
