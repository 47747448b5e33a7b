package chain

import (
	"bytes"
	"errors"
	"image"
	"image/color"
	"image/png"
	"io"
	"sync"

	"github.com/zarrfs/zarrfs/internal/chain/native"
	"github.com/zarrfs/zarrfs/internal/chain/native/clib"
)

// pngStage gives a PNG's samples as libpng does for imagecodecs: a palette is looked up,
// a transparent colour becomes an alpha channel, and gray of under 8 bits is stretched to 8.
type pngStage struct{ samples }

func (b *binder) png(*params) error {
	s, err := b.takeSamples()
	b.add(pngStage{s})
	return err
}

func (pngStage) guards([]byte) bool { return true }

// Where the header has the bit depth and the colour type, and the latter's bits.
const (
	pngDepthAt, pngTypeAt = 24, 25
	pngHasColor           = 2
)

var hasLibpng = sync.OnceValue(func() bool {
	_, err := native.Library(clib.PNG)
	return err == nil
})

// decode prefers libpng, which takes half the time of image/png, but leaves the latter
// the last word.
func (s pngStage) decode(dst, src []byte, _ form) (int, error) {
	if hasLibpng() && native.Decode(dst, clib.Job{Format: clib.PNG, Sample: s.sample}, src) == nil {
		return len(dst), nil
	}
	header, err := png.DecodeConfig(bytes.NewReader(src))
	if err != nil {
		return 0, pngError(err)
	}
	stored, pixels := clib.Sample{Size: (int(src[pngDepthAt]) + 7) / 8}, clib.Count(uint32(header.Width), uint32(header.Height))
	if pixels > len(dst)/s.sample.Size {
		_, err := s.sample.Fit(dst, pixels, stored)
		return 0, err
	}
	m, err := png.Decode(bytes.NewReader(src))
	if err != nil {
		return 0, pngError(err)
	}
	from, channels, hasAlpha := pngPixels(m)
	keep := []int{0}
	if src[pngTypeAt]&pngHasColor != 0 {
		keep = []int{0, 1, 2}
	}
	if hasAlpha {
		keep = append(keep, 3)
	}
	room, err := s.sample.Fit(dst, pixels*len(keep), stored)
	if err != nil {
		return 0, err
	}
	pickChannels(room, from, channels, keep, stored.Size)
	s.sample.Widen(dst, stored)
	return len(dst), nil
}

func pngError(err error) error {
	if errors.Is(err, io.ErrUnexpectedEOF) {
		return errors.New("is cut short")
	}
	return err
}

// pngPixels returns an image's big-endian samples, of which a pixel has one or four.
func pngPixels(m image.Image) (samples []byte, channels int, hasAlpha bool) {
	switch m := m.(type) {
	case *image.Gray:
		return m.Pix, 1, false
	case *image.Gray16:
		return m.Pix, 1, false
	case *image.RGBA:
		return m.Pix, 4, false
	case *image.RGBA64:
		return m.Pix, 4, false
	case *image.NRGBA:
		return m.Pix, 4, true
	case *image.NRGBA64:
		return m.Pix, 4, true
	case *image.Paletted:
		var colors [256][4]byte
		for i, entry := range m.Palette {
			c, translucent := entry.(color.NRGBA)
			if !translucent {
				c, _ = color.NRGBAModel.Convert(entry).(color.NRGBA)
			}
			colors[i], hasAlpha = [4]byte{c.R, c.G, c.B, c.A}, hasAlpha || translucent
		}
		samples = make([]byte, 0, 4*len(m.Pix))
		for _, i := range m.Pix {
			samples = append(samples, colors[i][:]...)
		}
		return samples, 4, hasAlpha
	}
	panic("image/png has a new kind of image")
}

// pickChannels copies some of each pixel's samples, and makes them little-endian.
func pickChannels(dst, src []byte, channels int, keep []int, size int) {
	if size == 1 && len(keep) == channels {
		copy(dst, src)
		return
	}
	for i, channel := range keep {
		for b := range size {
			from := channel*size + size - 1 - b
			for to := i*size + b; to < len(dst); to += len(keep) * size {
				dst[to] = src[from]
				from += channels * size
			}
		}
	}
}
