package gputest

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"sync"

	"github.com/klauspost/compress/flate"
	"github.com/klauspost/compress/zstd"
	"github.com/pierrec/lz4/v4"

	"github.com/zarrfs/zarrfs/internal/chain"
	"github.com/zarrfs/zarrfs/internal/offload/cuda"
	"github.com/zarrfs/zarrfs/internal/offload/wire"
)

const cannotDecompress = 12

// Like nvCOMP, these neither write nor check zstd's checksum.
var (
	zstdReader = sync.OnceValues(func() (*zstd.Decoder, error) {
		return zstd.NewReader(nil, zstd.IgnoreChecksum(true), zstd.WithDecodeAllCapLimit(true), zstd.WithDecoderMaxWindow(1<<31))
	})
	zstdWriter = sync.OnceValues(func() (*zstd.Encoder, error) { return zstd.NewWriter(nil, zstd.WithEncoderCRC(false)) })
)

type compressor struct{ *driver }

func (c *compressor) Limits() wire.Limits {
	if c.gpu.Limits != nil {
		return *c.gpu.Limits
	}
	const most = chain.MaxChunkSize
	return wire.Limits{chain.Zstd: {Decode: most, Compress: most}, chain.LZ4: {Decode: most, Compress: most}, chain.Deflate: {Decode: most}}
}

func (c *compressor) Alignments(f chain.Format, compress bool) (input, output int64) {
	switch {
	case compress:
		return 4, 2
	case f == chain.Zstd:
		return 1, 8
	case f == chain.Deflate:
		return 4, 1
	}
	return 1, 1
}

func (c *compressor) ScratchSize(b cuda.Batch) (int64, error) { return 3 * b.Total, nil }

func (c *compressor) Bound(_ chain.Format, size int64) (int64, error) {
	return size + size/64 + 64, nil
}

func (c *compressor) Run(b cuda.Batch, on cuda.Queue) error {
	s, ok := on.(*queue)
	if !ok {
		return errors.New("a queue of another driver")
	}
	if limit := c.Limits()[b.Format]; b.Compress && b.Largest > limit.Compress || !b.Compress && b.Largest > limit.Decode {
		return errors.New("nvCOMP's behaviour is undefined beyond its limits")
	}
	s.queued = append(s.queued, func() {
		inputs, inputSizes := array[cuda.Ptr](c.driver, b.Inputs, b.Count), array[int64](c.driver, b.InputSizes, b.Count)
		outputs, capacities := array[cuda.Ptr](c.driver, b.Outputs, b.Count), array[int64](c.driver, b.Capacities, b.Count)
		sizes, statuses := array[int64](c.driver, b.OutputSizes, b.Count), array[int32](c.driver, b.Statuses, b.Count)
		clear(c.bytes(b.Scratch, b.ScratchSize))
		inAlign, outAlign := c.Alignments(b.Format, b.Compress)
		for i := range inputs {
			mustAlign(inputs[i], inAlign)
			mustAlign(outputs[i], outAlign)
			result, err := convert(b, c.bytes(inputs[i], inputSizes[i]), capacities[i])
			if err != nil {
				panic(fault{fmt.Errorf("nvCOMP's behaviour is undefined: %w", err)})
			}
			sizes[i], statuses[i] = int64(copy(c.bytes(outputs[i], capacities[i]), result)), 0
		}
		if c.gpu.Fault != nil && !c.selfTesting() {
			c.misbehave(c.gpu.Fault(b), outputs[b.Count-1], &sizes[b.Count-1], &statuses[b.Count-1])
		}
	})
	return nil
}

func (c *compressor) misbehave(how Fault, output cuda.Ptr, size *int64, status *int32) {
	switch how {
	case None:
	case Crash:
		panic(fault{errors.New("unspecified launch failure")})
	case Hang:
		<-c.killed
	case WrongByte:
		c.bytes(output.Add(*size/2), 1)[0] ^= 0x55
	case ShortOutput:
		*size--
	case Refusal:
		*status = cannotDecompress
	case Overrun:
		clear(c.bytes(output.Add(*size), 16))
	}
}

func convert(b cuda.Batch, src []byte, capacity int64) ([]byte, error) {
	switch {
	case !b.Compress:
		return decompress(b.Format, src, capacity)
	case b.Format == chain.LZ4:
		dst := make([]byte, capacity)
		n, err := new(lz4.Compressor).CompressBlock(src, dst)
		return dst[:n], err
	}
	w, err := zstdWriter()
	if err != nil {
		return nil, err
	}
	return w.EncodeAll(src, nil), nil
}

// decompress fails unless all of src decodes to at most size bytes.
func decompress(format chain.Format, src []byte, size int64) (dst []byte, err error) {
	switch dst = make([]byte, size); format {
	case chain.Deflate:
		input := bytes.NewReader(src)
		if dst, err = io.ReadAll(io.LimitReader(flate.NewReader(input), size+1)); err == nil && input.Len() > 0 {
			err = errors.New("bytes follow the stream")
		}
	case chain.LZ4:
		var n int
		n, err = lz4.UncompressBlock(src, dst)
		dst = dst[:n]
	default:
		var r *zstd.Decoder
		if r, err = zstdReader(); err == nil {
			dst, err = r.DecodeAll(src, dst[:0])
		}
	}
	if err == nil && int64(len(dst)) > size {
		err = fmt.Errorf("a stream has %d bytes, more than %d", len(dst), size)
	}
	return dst, err
}
