package compress

import (
	"errors"
	"slices"
	"sync"
	"weak"

	"github.com/klauspost/compress/zstd"

	"github.com/zarrfs/zarrfs/internal/chain/buffers"
)

const (
	// maxZstdWindow is the most that the reference library uses. It costs nothing:
	// the output is the window.
	maxZstdWindow = 1 << 31
	// zstdWindow is what the reference library's default level uses. Each pooled
	// encoder holds about that much.
	zstdWindow = 2 << 20
	// maxThoroughEncoders bounds the encoders of the top levels, which hold 40 MB each.
	maxThoroughEncoders = 3
)

var (
	zstdDecoders sync.Pool
	zstdEncoders [zstd.SpeedBestCompression]sync.Pool
	// A sync.Pool would keep one of these for every thread.
	thoroughEncoders = make(chan weak.Pointer[zstd.Encoder], maxThoroughEncoders)
)

func init() {
	for range maxThoroughEncoders {
		thoroughEncoders <- weak.Pointer[zstd.Encoder]{}
	}
}

// DecodeZstd decodes one or more frames.
func DecodeZstd(dst, src []byte) (int, error) { return DecodeZstdWithSlack(slices.Clip(dst), src) }

// ZstdSlack is the spare capacity that lets the decoder copy in whole words.
const ZstdSlack = 64

// DecodeZstdWithSlack is a faster DecodeZstd that may also overwrite dst's spare
// capacity.
func DecodeZstdWithSlack(dst, src []byte) (int, error) {
	if decodeSimple(dst, src, &runCredit) {
		return len(dst), nil
	}
	d, ok := zstdDecoders.Get().(*zstd.Decoder)
	if !ok {
		var err error
		d, err = zstd.NewReader(nil, zstd.WithDecoderConcurrency(1),
			zstd.WithDecodeAllCapLimit(true), zstd.WithDecoderMaxWindow(maxZstdWindow))
		if err != nil {
			return 0, err
		}
	}
	defer zstdDecoders.Put(d)
	out, err := d.DecodeAll(src, dst[:0:min(cap(dst), len(dst)+ZstdSlack)])
	switch {
	case errors.Is(err, zstd.ErrDecoderSizeExceeded), len(out) > len(dst):
		return 0, ErrTooLong
	case err != nil:
		return 0, truncated(err)
	case len(out) > 0 && &out[0] != &dst[0]:
		copy(dst, out) // DecodeAll only promises to append
	}
	return len(out), nil
}

// EncodeZstd appends one frame that states its size. Levels are the reference
// library's: 0 is its default.
func EncodeZstd(dst, src []byte, level int, checksum bool) ([]byte, error) {
	speed := zstdSpeed(level)
	if speed <= zstd.SpeedDefault {
		var done bool
		if dst, done = appendIfNoise(dst, src, checksum); done {
			return dst, nil
		}
	}
	e, release, err := borrowZstdEncoder(speed)
	defer release()
	if err != nil {
		return nil, err
	}
	frame := buffers.Get(len(src) + len(src)>>8 + 64)
	defer frame.Release()
	return AdoptZstd(dst, e.EncodeAll(src, frame.Bytes[:0]), src, checksum)
}

// borrowZstdEncoder may wait for a thorough encoder to be released.
func borrowZstdEncoder(speed zstd.EncoderLevel) (e *zstd.Encoder, release func(), err error) {
	if speed == zstd.SpeedBestCompression {
		e = (<-thoroughEncoders).Value()
		release = func() { thoroughEncoders <- weak.Make(e) }
	} else {
		e, _ = zstdEncoders[speed].Get().(*zstd.Encoder)
		release = func() { zstdEncoders[speed].Put(e) }
	}
	if e == nil {
		e, err = zstd.NewWriter(nil, zstd.WithEncoderLevel(speed), zstd.WithEncoderConcurrency(1),
			zstd.WithEncoderCRC(false), zstd.WithWindowSize(zstdWindow), zstd.WithLowerEncoderMem(true),
			zstd.WithAllLitEntropyCompression(true), zstd.WithZeroFrames(true))
	}
	return e, release, err
}

func zstdSpeed(level int) zstd.EncoderLevel {
	switch {
	case level >= 16:
		return zstd.SpeedBestCompression
	case level >= 6:
		return zstd.SpeedBetterCompression
	case level >= 3 || level == 0:
		return zstd.SpeedDefault
	default:
		return zstd.SpeedFastest
	}
}
