//go:build !nogpu

package cuda

import (
	"fmt"

	"github.com/zarrfs/zarrfs/internal/chain"
	"github.com/zarrfs/zarrfs/internal/dynlib"
)

// options is any of nvCOMP's 64-byte option structs, which are passed by value.
type options struct {
	Words [8]uint64
}

// decompressOptions selects the CUDA back end. The default may choose a hardware
// engine, which reports no errors. Compression takes the zero value.
var decompressOptions = options{Words: [8]uint64{2}}

type alignments struct {
	Input, Output, Scratch int64
}

// functions are one format's part of nvCOMP.
type functions struct {
	decompressAlign, compressAlign     alignments
	decompressScratch, compressScratch func(count, largest int64, o options, size *int64, total int64) int32

	bound      func(largest int64, o options, size *int64) int32
	decompress func(in, inSizes, capacities, outSizes Ptr, count int64, scratch Ptr, scratchSize int64, out Ptr, o options, statuses Ptr, stream uintptr) int32
	compress   func(in, inSizes Ptr, largest, count int64, scratch Ptr, scratchSize int64, out, outSizes Ptr, o options, statuses Ptr, stream uintptr) int32
}

type nvcomp map[chain.Format]*functions

func loadNVCOMP() (nvcomp, string, error) {
	n := nvcomp{}
	path, err := wantNVCOMP(nvcompName).Open(n.bind)
	return n, path, err
}

func (n nvcomp) bind(lib *dynlib.Library) error {
	for format, name := range map[chain.Format]string{chain.Zstd: "Zstd", chain.LZ4: "LZ4", chain.Deflate: "Deflate"} {
		f, prefix := new(functions), "nvcompBatched"+name
		var decompressAlign, compressAlign func(options, *alignments) int32
		err := lib.Bind(map[string]any{
			prefix + "DecompressGetRequiredAlignments": &decompressAlign,
			prefix + "CompressGetRequiredAlignments":   &compressAlign,
			prefix + "DecompressGetTempSizeAsync":      &f.decompressScratch,
			prefix + "CompressGetTempSizeAsync":        &f.compressScratch,
			prefix + "CompressGetMaxOutputChunkSize":   &f.bound,
			prefix + "DecompressAsync":                 &f.decompress,
			prefix + "CompressAsync":                   &f.compress,
		})
		if err != nil {
			return err
		}
		if decompressAlign(decompressOptions, &f.decompressAlign) != 0 || compressAlign(options{}, &f.compressAlign) != 0 {
			return fmt.Errorf("refuses the options for %s", name)
		}
		n[format] = f
	}
	return nil
}

func status(what string, code int32) error {
	if code != 0 {
		return fmt.Errorf("nvCOMP failed to %s, with status %d", what, code)
	}
	return nil
}

func (n nvcomp) Alignments(f chain.Format, compress bool) (input, output int64) {
	a := n[f].decompressAlign
	if compress {
		a = n[f].compressAlign
	}
	return a.Input, a.Output
}

func (n nvcomp) ScratchSize(b Batch) (size int64, err error) {
	query, o := n[b.Format].decompressScratch, decompressOptions
	if b.Compress {
		query, o = n[b.Format].compressScratch, options{}
	}
	err = status("size its scratch memory", query(b.Count, b.Largest, o, &size, b.Total))
	if err != nil || b.Blocks == 0 {
		return size, err
	}
	// nvCOMP needs room for each zstd block, but assumes that they are full, and faults
	// if there are many more. Asked about that many small frames, it allows for them.
	var forBlocks int64
	err = status("size its scratch memory", query(b.Blocks, 1, o, &forBlocks, b.Total))
	return max(size, forBlocks), err
}

func (n nvcomp) Bound(f chain.Format, size int64) (bound int64, err error) {
	err = status("bound a compressed size", n[f].bound(size, options{}, &bound))
	return bound, err
}

func (n nvcomp) Run(b Batch, s Queue) error {
	f := n[b.Format]
	if b.Compress {
		return status("compress", f.compress(b.Inputs, b.InputSizes, b.Largest, b.Count, b.Scratch, b.ScratchSize,
			b.Outputs, b.OutputSizes, options{}, b.Statuses, s.Handle()))
	}
	return status("decompress", f.decompress(b.Inputs, b.InputSizes, b.Capacities, b.OutputSizes, b.Count, b.Scratch, b.ScratchSize,
		b.Outputs, decompressOptions, b.Statuses, s.Handle()))
}
