package clib

import (
	"errors"
	"fmt"

	"github.com/zarrfs/zarrfs/internal/dynlib"
)

// JPEGXLOptions are imagecodecs' own.
type JPEGXLOptions struct {
	// OneFrame takes only the frame at Index, and not all of them.
	OneFrame        bool
	Index           int
	KeepOrientation bool
}

// Constants of libjxl's headers.
const (
	jxlSuccess, jxlNeedInput, jxlNeedOutput = 0, 2, 5
	jxlBasicInfo, jxlFullImage              = 0x40, 0x1000
	jxlDepthOfStream                        = 1
)

var jxlTypes = map[Sample]int32{{Size: 4, Float: true}: 0, {Size: 1}: 2, {Size: 2}: 3, {Size: 2, Float: true}: 5}

// jxlInfo is JxlBasicInfo.
type jxlInfo struct {
	_, width, height, bits, exponentBits uint32
	_                                    [8]uint32
	colors, extras, alphaBits            uint32
	_                                    [140]byte
}

// jxlFormat is JxlPixelFormat.
type jxlFormat struct {
	channels uint32
	kind     int32
	_        int32
	_        uint64
}

type jxl struct {
	create          func(allocator uintptr) uintptr
	destroy         func(d uintptr)
	subscribe       func(d uintptr, events int32) int32
	keepOrientation func(d uintptr, keep int32) int32
	skipFrames      func(d uintptr, count int)
	setInput        func(d uintptr, data *byte, size int) int32
	process         func(d uintptr) int32
	getInfo         func(d uintptr, info *jxlInfo) int32
	setOutput       func(d uintptr, f *jxlFormat, data *byte, size int) int32
	setExtraOutput  func(d uintptr, f *jxlFormat, data *byte, size int, index uint32) int32
	setDepth        func(d uintptr, depth *[3]uint32) int32 // nil before 0.8
}

func (x *jxl) bind(lib *dynlib.Library) error {
	var since07 func() // earlier releases have other structs
	err := lib.Bind(map[string]any{
		"JxlDecoderCreate": &x.create, "JxlDecoderDestroy": &x.destroy, "JxlDecoderSubscribeEvents": &x.subscribe,
		"JxlDecoderSetKeepOrientation": &x.keepOrientation, "JxlDecoderSkipFrames": &x.skipFrames,
		"JxlDecoderSetInput": &x.setInput, "JxlDecoderProcessInput": &x.process, "JxlDecoderGetBasicInfo": &x.getInfo,
		"JxlDecoderSetImageOutBuffer": &x.setOutput, "JxlDecoderSetExtraChannelBuffer": &x.setExtraOutput,
		"JxlDecoderCloseInput": &since07,
	})
	if err == nil {
		_ = lib.Bind(map[string]any{"JxlDecoderSetImageOutBitDepth": &x.setDepth})
	}
	return err
}

// jxlFrames is where an image's frames go.
type jxlFrames struct {
	stored Sample
	bits   uint32
	format jxlFormat
	// A frame is one plane of whole pixels, or else a plane for each channel.
	planes, planeSize int
	all, rest         []byte
}

// layOut follows imagecodecs: alpha is interleaved, the other extra channels of a gray
// image are planes, and any more are dropped.
func (info *jxlInfo) layOut(dst []byte, want Sample) (*jxlFrames, error) {
	f := &jxlFrames{bits: info.bits, planes: 1, format: jxlFormat{channels: info.colors}}
	switch {
	case info.exponentBits > 0 && info.bits != 16 && info.bits != 32:
		return nil, fmt.Errorf("holds floats of %d bits, which are not supported", info.bits)
	case info.exponentBits > 0:
		f.stored = Sample{Size: int(info.bits / 8), Float: true}
	case info.bits > 16:
		f.stored = Sample{Size: 4, Float: true}
	default:
		f.stored = Sample{Size: int(info.bits+7) / 8}
	}
	f.format.kind = jxlTypes[f.stored]
	if info.extras > 0 && info.alphaBits > 0 {
		f.format.channels++
	} else if info.colors == 1 {
		f.planes += int(info.extras)
	}
	// No header gives the number of frames.
	frame, count := Count(info.width, info.height, f.format.channels, uint32(f.planes)), len(dst)/want.Size
	if frame == 0 || count%frame != 0 {
		count = frame
	}
	var err error
	f.all, err = want.Fit(dst, count, f.stored)
	f.rest, f.planeSize = f.all, frame/f.planes*f.stored.Size
	return f, err
}

var errJXL = errors.New("the library refuses it")

func (x *jxl) Decode(dst, src []byte, job *Job) error {
	d, o := x.create(0), job.JPEGXL
	defer x.destroy(d)
	if x.subscribe(d, jxlBasicInfo|jxlFullImage) != jxlSuccess || x.setInput(d, &src[0], len(src)) != jxlSuccess ||
		o.KeepOrientation && x.keepOrientation(d, 1) != jxlSuccess {
		return errJXL
	}
	if o.Index > 0 {
		x.skipFrames(d, o.Index)
	}
	var frames *jxlFrames
	for {
		var err error
		switch event := x.process(d); {
		case event == jxlNeedInput:
			err = errCutShort
		case event == jxlBasicInfo:
			var info jxlInfo
			x.getInfo(d, &info)
			frames, err = info.layOut(dst, job.Sample)
		case frames == nil:
			err = errJXL
		case event == jxlNeedOutput:
			err = x.nextFrame(d, frames)
		case event == jxlSuccess, event == jxlFullImage && o.OneFrame:
			return x.finish(dst, frames, job.Sample)
		case event != jxlFullImage:
			err = errJXL
		}
		if err != nil {
			return err
		}
	}
}

func (x *jxl) nextFrame(d uintptr, f *jxlFrames) error {
	if len(f.rest) == 0 {
		return errors.New("has more frames than were expected")
	}
	status := x.setOutput(d, &f.format, &f.rest[0], f.planeSize)
	if !f.stored.Float && x.setDepth != nil {
		status |= x.setDepth(d, &[3]uint32{jxlDepthOfStream})
	}
	for i := 1; i < f.planes; i++ {
		status |= x.setExtraOutput(d, &f.format, &f.rest[i*f.planeSize], f.planeSize, uint32(i-1))
	}
	f.rest = f.rest[f.planes*f.planeSize:]
	if status != jxlSuccess {
		return errJXL
	}
	return nil
}

func (x *jxl) finish(dst []byte, f *jxlFrames, want Sample) error {
	switch {
	case len(f.rest) > 0:
		return fmt.Errorf("has %d values where %d were expected", (len(f.all)-len(f.rest))/f.stored.Size, len(dst)/want.Size)
	case x.setDepth != nil || f.stored.Float || int(f.bits) == 8*f.stored.Size:
	case f.stored.Size == 1:
		unstretch(f.all, f.bits)
	default:
		unstretch(as[uint16](f.all), f.bits)
	}
	want.Widen(dst, f.stored)
	return nil
}

// unstretch gives samples their own range back, where the library can only fill the type's.
func unstretch[T uint8 | uint16](samples []T, bits uint32) {
	full, own := uint32(^T(0)), uint32(1)<<bits-1
	for i, v := range samples {
		samples[i] = T((uint32(v)*own + full/2) / full)
	}
}
