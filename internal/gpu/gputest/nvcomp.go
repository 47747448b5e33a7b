package gputest

import (
	"bytes"
	"errors"
	"io"
	"sync"

	"github.com/klauspost/compress/flate"
	"github.com/klauspost/compress/zstd"
	"github.com/pierrec/lz4/v4"

	"github.com/zarrfs/zarrfs/internal/codec"
	"github.com/zarrfs/zarrfs/internal/gpu/cuda"
)

const cannotDecompress = 12

// Like nvCOMP, these neither write nor check zstd's checksum.
var (
	zstdReader = sync.OnceValues(func() (*zstd.Decoder, error) { return zstd.NewReader(nil, zstd.IgnoreChecksum(true)) })
	zstdWriter = sync.OnceValues(func() (*zstd.Encoder, error) { return zstd.NewWriter(nil, zstd.WithEncoderCRC(false)) })
)

type compressor struct{ *driver }

func (c *compressor) Alignments(f codec.Format, compress bool) (input, output int64) {
	switch {
	case compress:
		return 4, 2
	case f == codec.Zstd:
		return 1, 8
	case f == codec.Deflate:
		return 4, 1
	}
	return 1, 1
}

func (c *compressor) ScratchSize(b cuda.Batch) (int64, error) { return 3 * b.Total, nil }

func (c *compressor) Bound(_ codec.Format, size int64) (int64, error) {
	return size + size/64 + 64, nil
}

func (c *compressor) Run(b cuda.Batch, on cuda.Stream) error {
	s, ok := on.(*stream)
	if !ok {
		return errors.New("a stream of another driver")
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
			sizes[i], statuses[i] = int64(copy(c.bytes(outputs[i], capacities[i]), result)), 0
			if err != nil || int64(len(result)) > capacities[i] {
				statuses[i] = cannotDecompress
			}
		}
		if c.gpu.Fault != nil && !c.selfTesting() {
			c.misbehave(c.gpu.Fault(b), outputs[b.Count-1], &sizes[b.Count-1])
		}
	})
	return nil
}

func (c *compressor) misbehave(how Fault, output cuda.Ptr, size *int64) {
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
	case Overrun:
		clear(c.bytes(output.Add(*size), 16))
	}
}

func convert(b cuda.Batch, src []byte, capacity int64) ([]byte, error) {
	switch {
	case b.Format == codec.Deflate:
		return io.ReadAll(io.LimitReader(flate.NewReader(bytes.NewReader(src)), capacity+1))
	case b.Format == codec.LZ4:
		dst, convert := make([]byte, capacity), lz4.UncompressBlock
		if b.Compress {
			convert = new(lz4.Compressor).CompressBlock
		}
		n, err := convert(src, dst)
		return dst[:n], err
	case b.Compress:
		w, err := zstdWriter()
		if err != nil {
			return nil, err
		}
		return w.EncodeAll(src, nil), nil
	}
	r, err := zstdReader()
	if err != nil {
		return nil, err
	}
	return r.DecodeAll(src, nil)
}
