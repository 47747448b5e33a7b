package chain

import (
	"encoding/binary"
	"errors"
	"fmt"
	"strings"

	"github.com/zarrfs/zarrfs/internal/chain/compress"
	"github.com/zarrfs/zarrfs/internal/chain/native"
	"github.com/zarrfs/zarrfs/internal/chain/native/clib"
)

// ErrUnavailable is in the error of a chunk that is not known to be corrupt: its decoder
// could not be run.
var ErrUnavailable = native.ErrUnavailable

// decodedOnly has the codecs that are read but never written. A program may register its
// own under their names.
var decodedOnly = map[string]definition{
	"blosc2":              {bytesToBytes, fromNumcodecs, (*binder).blosc2}, // ocf_blosc2's
	"imagecodecs_blosc2":  {bytesToBytes, fromNumcodecs, (*binder).blosc2},
	"imagecodecs_blosc":   {bytesToBytes, fromNumcodecs, (*binder).imagecodecsBlosc},
	"imagecodecs_deflate": {bytesToBytes, fromNumcodecs, (*binder).imagecodecsDeflate},
	"imagecodecs_zlib":    {bytesToBytes, fromNumcodecs, (*binder).zlib},
	"imagecodecs_zstd":    {bytesToBytes, fromNumcodecs, (*binder).zstd},

	"imagecodecs_jpeg":   {samplesToBytes, fromNumcodecs, (*binder).imagecodecsJPEG},
	"imagecodecs_jpeg2k": {samplesToBytes, fromNumcodecs, (*binder).jpeg2000},
	"imagecodecs_jpegxl": {samplesToBytes, fromNumcodecs, (*binder).imagecodecsJPEGXL},
	"imagecodecs_png":    {samplesToBytes, fromNumcodecs, (*binder).png},
	"imagecodecs_spng":   {samplesToBytes, fromNumcodecs, (*binder).png},
	"imagecodecs_zfp":    {samplesToBytes, fromNumcodecs, (*binder).imagecodecsZFP},
	"zfpy":               {samplesToBytes, fromNumcodecs, (*binder).zfpy},
	"reshape":            {arrayToArray, onlyV3, (*binder).reshape},
	"jpeg":               {arrayToBytes, onlyV3, (*binder).jpeg},
	"jpegxl":             {arrayToBytes, onlyV3, (*binder).jpegXL},
	"zfp":                {arrayToBytes, onlyV3, (*binder).zfp},
	"zarrs.zfp":          {arrayToBytes, onlyV3, (*binder).zfp}, // before it was registered
}

var errDecodedOnly = errors.New("can be read but not written; `zarrfs copy` makes an ordinary array of it")

// unwritable is embedded by the stages of those codecs.
type unwritable struct{}

func (unwritable) encode(_, _ []byte, _ form) ([]byte, error) { return nil, errDecodedOnly }

// needLibrary fails the array if a format's library is not installed. Any other trouble
// may pass, and is left for its chunks to meet.
func needLibrary(format clib.Format) error {
	if _, err := native.Library(format); native.IsMissing(err) {
		return fmt.Errorf("%w; then open the store again", err)
	}
	return nil
}

func (b *binder) imagecodecsBlosc(p *params) error {
	// Every frame names its compressor. This one only guides the choice of a device.
	e, ok := bloscCompressors[strings.ToLower(strings.Trim(string(p.fields["compressor"]), `"`))]
	if !ok {
		e = bloscCompressors["zstd"]
	}
	e.Level, e.TypeSize = 5, int(b.Type.Size)
	b.add(bloscStage{encoder: e})
	return nil
}

func (b *binder) imagecodecsDeflate(p *params) error {
	if !p.flag("raw", false) {
		if p.err != nil {
			return p.err
		}
		return b.zlib(p)
	}
	b.add(funcStage{decoder: compress.DecodeDeflate, checked: func([]byte) bool { return false }})
	return nil
}

// blosc2Stage is one Blosc2 chunk, which is not the container that Blosc2 calls a frame.
type blosc2Stage struct {
	compressed
	unwritable
}

func (b *binder) blosc2(*params) error {
	b.add(blosc2Stage{})
	return needLibrary(clib.Blosc2)
}

func (blosc2Stage) decode(dst, src []byte, f form) (int, error) {
	const headerSize, sizeAt = 16, 4
	if len(src) < headerSize {
		return 0, errors.New("is cut short")
	}
	switch size := int(int32(binary.LittleEndian.Uint32(src[sizeAt:]))); {
	case size > len(dst):
		return 0, excessError{size}
	case size <= 0 || f.exact && size != len(dst):
		return 0, fmt.Errorf("claims %d bytes where %d were expected", size, len(dst))
	default:
		return size, native.Decode(dst[:size], clib.Job{Format: clib.Blosc2}, src)
	}
}
