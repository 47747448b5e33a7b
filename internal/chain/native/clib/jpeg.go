package clib

import (
	"errors"
	"fmt"
	"strings"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/zarrfs/zarrfs/internal/dynlib"
)

// JPEGOptions are imagecodecs' own.
type JPEGOptions struct {
	// Tables is a stream of the tables that the chunks leave out.
	Tables []byte
	// Stored and Decoded are colour spaces as libjpeg numbers them. Zero leaves one to the stream.
	Stored, Decoded int32
	// Blocky repeats subsampled colours instead of interpolating them.
	Blocky bool
}

// jpegState is jpeg_decompress_struct. Its two ABIs differ only after the precision.
type jpegState struct {
	errors          *jpegErrors
	_               [52]byte
	stored, decoded int32 // colour spaces, at 60
	_               [32]byte
	fancy           int32 // at 100
	_               [32]byte
	width, height   uint32 // of the output, at 136
	_, components   uint32
	_               [16]byte
	row             uint32 // at 168
	_               [124]byte
	precision       int32 // at 296
	_               [356]byte
}

// jpegErrors is jpeg_error_mgr.
type jpegErrors struct {
	exit, emit uintptr
	_          uintptr
	format     uintptr
	_          [136]byte
}

// jpegABIs are the versions of libjpeg that libjpeg-turbo is built as, with their struct's size.
var jpegABIs = [][2]int{{80, 656}, {62, 632}}

// jpeg uses libjpeg's interface, since TurboJPEG's cannot overrule a stream's colour space.
// The library keeps pointers to state and errors, which stay alive and in place with it.
type jpeg struct {
	state  jpegState
	errors jpegErrors
	abi    [2]int

	create        func(s *jpegState, version, size int)
	destroy       func(s *jpegState)
	source        func(s *jpegState, data *byte, size int)
	readHeader    func(s *jpegState, needImage int32) int32
	dimensions    func(s *jpegState)
	start, finish func(s *jpegState) int32
	describe      func(s *jpegState, text *byte)
	// These are called for every row or two. Before version 3 there is only read8.
	read8, read12, read16 dynlib.Function
}

func (j *jpeg) bind(lib *dynlib.Library) error {
	var standardErrors func(*jpegErrors) uintptr
	var onlyInTurbo func() // IJG's own library gives other values
	*j = jpeg{}            // forget a library that was refused
	err := lib.Bind(map[string]any{
		"jpeg_std_error": &standardErrors, "jpeg_skip_scanlines": &onlyInTurbo,
		"jpeg_CreateDecompress": &j.create, "jpeg_destroy_decompress": &j.destroy, "jpeg_mem_src": &j.source,
		"jpeg_read_header": &j.readHeader, "jpeg_calc_output_dimensions": &j.dimensions,
		"jpeg_start_decompress": &j.start, "jpeg_read_scanlines": &j.read8, "jpeg_finish_decompress": &j.finish,
	})
	if err != nil {
		return err
	}
	_ = lib.Bind(map[string]any{"jpeg12_read_scanlines": &j.read12, "jpeg16_read_scanlines": &j.read16})
	standardErrors(&j.errors)
	dynlib.BindAddress(&j.describe, j.errors.format)
	j.errors.exit = dynlib.Callback(func(uintptr) { panic(jump{j.failure()}) })
	j.errors.emit = dynlib.Callback(j.warn)
	for _, j.abi = range jpegABIs {
		if j.session(func() error { return nil }) == nil {
			return nil
		}
	}
	return errors.New("has an unknown ABI")
}

func (j *jpeg) message() string {
	text := make([]byte, 200) // JMSG_LENGTH_MAX
	j.describe(&j.state, &text[0])
	return unix.ByteSliceToString(text)
}

var errOldJPEG = fmt.Errorf("%w: lossless JPEG and more than 8 bits need libjpeg-turbo 3; "+
	"run `conda install -c conda-forge libjpeg-turbo` in the active environment", ErrTooOld)

func (j *jpeg) failure() error {
	text := j.message()
	if j.read12 == 0 && (strings.HasSuffix(text, "data precision 12") || strings.HasSuffix(text, "SOF type 0xc3")) {
		return errOldJPEG
	}
	return errors.New(text)
}

// warn makes errors of the warnings after which the library makes pixels up.
func (j *jpeg) warn(_ uintptr, level int32) {
	if level >= 0 {
		return
	}
	text := j.message()
	for _, sign := range []string{"Corrupt JPEG data", "Premature end", "Inconsistent progression"} {
		if strings.HasPrefix(text, sign) {
			panic(jump{errors.New(text)})
		}
	}
}

// session gives work a new state, so that no chunk decodes with the tables of another.
func (j *jpeg) session(work func() error) (err error) {
	defer land(&err)
	j.state = jpegState{errors: &j.errors}
	j.create(&j.state, j.abi[0], j.abi[1])
	defer j.destroy(&j.state)
	return work()
}

func (j *jpeg) Decode(dst, src []byte, job *Job) error {
	return j.session(func() error {
		s := &j.state
		j.readHeaders(src, &job.JPEG)
		stored, read := Sample{Size: 1}, j.read8
		switch {
		case s.precision > 12:
			stored.Size, read = 2, j.read16
		case s.precision > 8:
			stored.Size, read = 2, j.read12
		}
		if read == 0 {
			return errOldJPEG
		}
		pixels, err := job.Sample.Fit(dst, Count(s.width, s.height, s.components), stored)
		if err != nil {
			return err
		}
		rows := rowsOf(pixels, s.height)
		j.start(s)
		for s.row < s.height {
			if uint32(read.Call(uintptr(unsafe.Pointer(s)), uintptr(unsafe.Pointer(&rows[s.row])), uintptr(s.height-s.row))) == 0 {
				return errCutShort
			}
		}
		j.finish(s)
		job.Sample.Widen(dst, stored)
		return nil
	})
}

func (j *jpeg) readHeaders(src []byte, o *JPEGOptions) {
	s := &j.state
	if len(o.Tables) > 0 {
		j.source(s, &o.Tables[0], len(o.Tables))
		j.readHeader(s, 0)
	}
	j.source(s, &src[0], len(src))
	j.readHeader(s, 1)
	if o.Stored != 0 {
		s.stored = o.Stored
	}
	if o.Decoded != 0 {
		s.decoded = o.Decoded
	}
	if o.Blocky {
		s.fancy = 0
	}
	j.dimensions(s)
}
