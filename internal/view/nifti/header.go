package nifti

import (
	"encoding/binary"
	"math"
	"slices"
)

// header has the fields that are not zero. There is no qform: it can say only
// some of what the sform does.
type header struct {
	dim                    [8]int64 // the count, and then the lengths
	pixdim                 [8]float64
	sform                  [3][4]float64
	datatype, bits, intent int16
	units                  int32
	slope, intercept       float64
	timeOffset             float64
	offset                 int64 // of the voxels
}

// aligned is the code of an sform that names no scanner or atlas.
const aligned = 2

// fields is a header whose fields are put at their offsets.
type fields []byte

func (f fields) put(at int, value any) {
	if _, err := binary.Encode(f[at:], binary.LittleEndian, value); err != nil {
		panic(err) // the offsets are constants
	}
}

func convert[To int16 | float32, From int64 | float64](values ...From) []To {
	converted := make([]To, len(values))
	for i, v := range values {
		converted[i] = To(v)
	}
	return converted
}

func (h *header) encode() []byte {
	if slices.Max(h.dim[:]) > math.MaxInt16 {
		return h.version2()
	}
	f := make(fields, 348)
	f.put(0, int32(len(f)))
	f.put(40, convert[int16](h.dim[:]...))
	f.put(68, []int16{h.intent, h.datatype, h.bits})
	f.put(76, convert[float32](h.pixdim[:]...))
	f.put(108, convert[float32](float64(h.offset), h.slope, h.intercept))
	f.put(123, uint8(h.units))
	f.put(136, float32(h.timeOffset))
	f.put(254, int16(aligned))
	f.put(280, convert[float32](slices.Concat(h.sform[0][:], h.sform[1][:], h.sform[2][:])...))
	f.put(344, []byte("n+1\x00"))
	return f
}

func (h *header) version2() []byte {
	f := make(fields, 540)
	f.put(0, int32(len(f)))
	f.put(4, []byte("n+2\x00\r\n\x1a\n"))
	f.put(12, []int16{h.datatype, h.bits})
	f.put(16, h.dim)
	f.put(104, h.pixdim)
	f.put(168, h.offset)
	f.put(176, []float64{h.slope, h.intercept})
	f.put(216, h.timeOffset)
	f.put(348, int32(aligned))
	f.put(400, h.sform)
	f.put(500, []int32{h.units, int32(h.intent)})
	return f
}
