package tiff

import (
	"encoding/binary"
	"math"
	"strings"
	"testing"

	"github.com/zarrfs/zarrfs/internal/view/viewtest"
)

func TestALongCoordinateIsSampled(t *testing.T) {
	for _, bend := range []float64{0, 1e-6, math.NaN()} {
		s := viewtest.New(t)
		s.Array("a", "<u2", `{"_ARRAY_DIMENSIONS": ["lat", "lon"]}`, 5000, 5000)
		for name, step := range map[string]float64{"lat": -0.01, "lon": 0.02} {
			s.Array(name, "<f8", `{"_ARRAY_DIMENSIONS": ["`+name+`"]}`, 5000)
			for i := 0.0; i < 5000; i++ {
				s.Elements[name] = binary.LittleEndian.AppendUint64(s.Elements[name], math.Float64bits(40+i*step+i*i*bend))
			}
		}
		r := open(s, Tiled, "a")
		tags, _ := r.page(r.first())
		if reads := s.Reads.Load(); reads > 100 {
			t.Errorf("opening took %d reads", reads)
		}
		scale, isPlaced := tags[tagPixelScale]
		if isPlaced != (bend == 0) || isPlaced == strings.Contains(r.text(tags[tagDescription]), "evenly spaced") {
			t.Fatalf("with a bend of %v the description is %s", bend, r.text(tags[tagDescription]))
		} else if !isPlaced {
			continue
		}
		corner := tags[tagTiepoint][1] + 3*8
		for at, want := range map[int64]float64{scale[1]: 0.02, scale[1] + 8: 0.01, corner: 39.99, corner + 8: 40.005} {
			if got := math.Float64frombits(uint64(r.uint(at, 8))); math.Abs(got-want) > 1e-9 {
				t.Errorf("got %v, want %v", got, want)
			}
		}
	}
}

func TestNoDataIsOneMark(t *testing.T) {
	for _, c := range []struct {
		dtype, attributes, want string
		isAll                   bool
	}{
		{"<i2", `{}`, "", true},
		{"<i2", `{"missing_value": -9999}`, "-9999", true},
		{"<i2", `{"_FillValue": -2, "_Unsigned": "true"}`, "65534", true},
		{"<i2", `{"_FillValue": 1000, "missing_value": [1000, 2]}`, "1000", false},
		{"<i2", `{"missing_value": 0.5}`, "", false},
		{"<f4", `{"_FillValue": "NaN", "missing_value": -99.5}`, "-99.5", true},
		{"<c8", `{"_FillValue": 1, "missing_value": 1}`, "", false},
	} {
		s := viewtest.New(t)
		s.Array("a", c.dtype, c.attributes, 2, 2)
		r, got := open(s, Tiled, "a"), ""
		tags, _ := r.page(r.first())
		if e, ok := tags[tagGDALNoData]; ok {
			got = r.text(e)
		}
		if text := r.text(tags[tagDescription]); got != c.want || c.isAll == strings.Contains(text, "not marked") {
			t.Errorf("%s: got %q and %s", c.attributes, got, text)
		}
	}
}
