package clib

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"strings"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/zarrfs/zarrfs/internal/dynlib"
)

// Constants of openjpeg.h.
const (
	opjCodestream, opjContainer = 0, 2
	opjSYCC                     = 3
	// opjParametersSize is more than that of opj_dparameters_t, whose defaults are used.
	opjParametersSize = 16 << 10
	opjBufferSize     = 1 << 20
)

// opjImage is opj_image_t.
type opjImage struct {
	_          [4]uint32
	count      uint32
	colorSpace int32
	first      *opjComponent
	profile    uintptr
	_          uint32
}

func (m *opjImage) components() []opjComponent { return unsafe.Slice(m.first, m.count) }

// opjComponent is opj_image_comp_t.
type opjComponent struct {
	dx, dy, width, height, x0, y0 uint32
	precision, _, signed          uint32
	_                             [2]uint32
	first                         *int32
	_                             uint16
}

func (c *opjComponent) values() []int32 { return unsafe.Slice(c.first, Count(c.width, c.height)) }

type openJPEG struct {
	// What the callbacks work on.
	src       []byte
	at        int
	complaint string

	onRead, onSkip, onSeek, onError uintptr
	parameters                      [opjParametersSize]byte

	newStream                   func(bufferSize int, isInput int32) uintptr
	setRead, setSkip, setSeek   func(stream, callback uintptr)
	setLength                   func(stream uintptr, length int)
	newCodec                    func(format int32) uintptr
	setErrorHandler             func(codec, callback, data uintptr) int32
	setUp                       func(codec uintptr, parameters *byte) int32
	readHeader                  func(stream, codec uintptr, image **opjImage) int32
	decode                      func(codec, stream uintptr, image *opjImage) int32
	end                         func(codec, stream uintptr) int32
	destroyStream, destroyCodec func(uintptr)
	destroyImage                func(*opjImage)
}

func (o *openJPEG) bind(lib *dynlib.Library) error {
	var defaults func(parameters *byte)
	err := lib.Bind(map[string]any{
		"opj_stream_create": &o.newStream, "opj_stream_set_user_data_length": &o.setLength,
		"opj_stream_set_read_function": &o.setRead, "opj_stream_set_skip_function": &o.setSkip,
		"opj_stream_set_seek_function": &o.setSeek, "opj_create_decompress": &o.newCodec,
		"opj_set_error_handler": &o.setErrorHandler, "opj_set_default_decoder_parameters": &defaults,
		"opj_setup_decoder": &o.setUp, "opj_read_header": &o.readHeader, "opj_decode": &o.decode,
		"opj_end_decompress": &o.end, "opj_stream_destroy": &o.destroyStream,
		"opj_destroy_codec": &o.destroyCodec, "opj_image_destroy": &o.destroyImage,
	})
	if err != nil {
		return err
	}
	defaults(&o.parameters[0])
	o.onRead, o.onSkip, o.onSeek = dynlib.Callback(o.read), dynlib.Callback(o.skip), dynlib.Callback(o.seek)
	o.onError = dynlib.Callback(func(text *byte, _ uintptr) {
		o.complaint = cmp.Or(o.complaint, strings.TrimSpace(unix.BytePtrToString(text)))
	})
	return nil
}

func (o *openJPEG) read(into *byte, size int, _ uintptr) int {
	n := copy(unsafe.Slice(into, size), o.src[o.at:])
	o.at += n
	return cmp.Or(n, -1)
}

func (o *openJPEG) skip(n int, _ uintptr) int {
	if o.seek(o.at+n, 0) == 0 {
		return -1
	}
	return n
}

func (o *openJPEG) seek(to int, _ uintptr) int32 {
	if to < 0 || to > len(o.src) {
		return 0
	}
	o.at = to
	return 1
}

func (o *openJPEG) Decode(dst, src []byte, job *Job) error {
	format := int32(opjContainer)
	if bytes.HasPrefix(src, []byte("\xff\x4f\xff\x51")) {
		format = opjCodestream
	} else if !bytes.HasPrefix(src, []byte("\x00\x00\x00\x0cjP  ")) {
		return errors.New("is not JPEG 2000")
	}
	o.src, o.at, o.complaint = src, 0, ""
	stream, codec := o.newStream(min(len(src), opjBufferSize), 1), o.newCodec(format)
	defer o.destroyStream(stream)
	defer o.destroyCodec(codec)
	o.setRead(stream, o.onRead)
	o.setSkip(stream, o.onSkip)
	o.setSeek(stream, o.onSeek)
	o.setLength(stream, len(src))
	o.setErrorHandler(codec, o.onError, 0)
	var image *opjImage
	if o.setUp(codec, &o.parameters[0]) == 0 || o.readHeader(stream, codec, &image) == 0 {
		return o.failure()
	}
	defer o.destroyImage(image)
	// A palette may yet add components, so this is only a bound.
	want := len(dst) / job.Sample.Size
	for _, c := range image.components() {
		if n := Count(c.width, c.height, image.count); n > want {
			return fmt.Errorf("claims %d values where %d were expected", n, want)
		}
	}
	if o.decode(codec, stream, image) == 0 || o.end(codec, stream) == 0 || o.complaint != "" {
		return o.failure()
	}
	return image.store(dst, job)
}

func (o *openJPEG) failure() error { return errors.New(cmp.Or(o.complaint, "the library refuses it")) }
