//go:build !nogpu

package cuda

import (
	"fmt"

	"github.com/zarrfs/zarrfs/internal/chain"
	"github.com/zarrfs/zarrfs/internal/dynlib"
	"github.com/zarrfs/zarrfs/internal/offload/wire"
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

// properties is nvcompProperties_t.
type properties struct {
	version uint32 // 5100 for 5.1
	runtime uint32 // the CUDA that it was built for, as 13000
}

// release allows for a minor version of two digits.
func (p properties) release() (major, minor uint32) {
	if p.version >= 10000 {
		return p.version / 10000, p.version / 100 % 100
	}
	return p.version / 1000, p.version / 100 % 10
}

type nvcomp struct {
	formats map[chain.Format]*functions
	built   properties // zeros if it does not say
}

// loadNVCOMP passes over libraries that the driver, if there is one, cannot run.
func loadNVCOMP(cudaMajor uint32) (*nvcomp, string, error) {
	n := new(nvcomp)
	path, err := wantNVCOMP(nvcompName).Open(func(lib *dynlib.Library) error {
		*n = nvcomp{formats: map[chain.Format]*functions{}}
		var describe func(*properties) int32
		if lib.Bind(map[string]any{"nvcompGetProperties": &describe}) != nil || describe(&n.built) != 0 {
			n.built = properties{}
		}
		switch major, minor := n.built.release(); {
		case major != 0 && major != 5:
			return fmt.Errorf("is nvCOMP %d.%d, and zarrfs loads only nvCOMP 5", major, minor)
		case cudaMajor != 0 && n.built.runtime/1000 > cudaMajor:
			return fmt.Errorf("is built for CUDA %d, and the driver is for CUDA %d", n.built.runtime/1000, cudaMajor)
		}
		return n.bind(lib)
	})
	if major, minor := n.built.release(); major != 0 {
		path = fmt.Sprintf("%s, version %d.%d for CUDA %d", path, major, minor, n.built.runtime/1000)
	}
	return n, path, err
}

// soundZstd follows the notes of 5.1, which mended zstd for some types of block, in both
// directions, and for large batches.
func (n *nvcomp) soundZstd() bool {
	_, minor := n.built.release()
	return minor >= 1
}

// Limits are the strictest that the headers of nvCOMP 5 give.
func (n *nvcomp) Limits() wire.Limits {
	const decoded, compressed = 1<<31 - 1, 1 << 24
	limits := wire.Limits{chain.LZ4: {Decode: decoded, Compress: compressed}, chain.Deflate: {Decode: decoded}}
	if n.soundZstd() {
		limits[chain.Zstd] = limits[chain.LZ4]
	}
	return limits
}

func (n *nvcomp) bind(lib *dynlib.Library) error {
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
		n.formats[format] = f
	}
	return nil
}

func status(what string, code int32) error {
	if code != 0 {
		return fmt.Errorf("nvCOMP failed to %s, with status %d", what, code)
	}
	return nil
}

func (n *nvcomp) Alignments(f chain.Format, compress bool) (input, output int64) {
	a := n.formats[f].decompressAlign
	if compress {
		a = n.formats[f].compressAlign
	}
	return a.Input, a.Output
}

func (n *nvcomp) ScratchSize(b Batch) (size int64, err error) {
	query, o := n.formats[b.Format].decompressScratch, decompressOptions
	if b.Compress {
		query, o = n.formats[b.Format].compressScratch, options{}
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

func (n *nvcomp) Bound(f chain.Format, size int64) (bound int64, err error) {
	err = status("bound a compressed size", n.formats[f].bound(size, options{}, &bound))
	return bound, err
}

func (n *nvcomp) Run(b Batch, s Queue) error {
	f := n.formats[b.Format]
	if b.Compress {
		return status("compress", f.compress(b.Inputs, b.InputSizes, b.Largest, b.Count, b.Scratch, b.ScratchSize,
			b.Outputs, b.OutputSizes, options{}, b.Statuses, s.Handle()))
	}
	return status("decompress", f.decompress(b.Inputs, b.InputSizes, b.Capacities, b.OutputSizes, b.Count, b.Scratch, b.ScratchSize,
		b.Outputs, decompressOptions, b.Statuses, s.Handle()))
}
