package nrrd

import (
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/zarrfs/zarrfs/internal/view/viewtest"
)

func TestHeader(t *testing.T) {
	s := viewtest.New(t)
	s.Array("LIST", "|b1", "{}", 7)
	s.Group("image", `{"ome": {"multiscales": [{
		"axes": [{"name": "y\"\ndata file: other.raw"}, {"name": "x", "unit": "micrometer"}],
		"coordinateTransformations": [{"type": "scale", "scale": [2, 1]}],
		"datasets": [
			{"path": "s0/a", "coordinateTransformations": [{"type": "scale", "scale": [9, 9]}]},
			{"path": "s1/a", "coordinateTransformations": [{"type": "scale", "scale": [3, 0.25]}]}]}]}}`)
	s.Array("image/s1/a", "<f4", "{}", 2, 5)
	for path, want := range map[string]string{
		"LIST": "NRRD0004\ntype: uint8\ndimension: 1\nsizes: 7\nendian: little\nencoding: raw\ndata file: ./LIST.raw\n",
		"image/s1/a": `NRRD0004
type: float
dimension: 2
sizes: 5 2
spacings: 0.25 6
units: "micrometer" ""
kinds: space domain
labels: "x" "y__data file: other.raw"
endian: little
encoding: raw
data file: a.raw
`,
	} {
		if diff := cmp.Diff(want, string(s.ReadAll(s.Build(Kind, path)))); diff != "" {
			t.Error(diff)
		}
	}
}

func TestNoHeaderThatCouldMislead(t *testing.T) {
	s := viewtest.New(t)
	s.Group("broken", `{"multiscales": [`)
	for _, path := range []string{"T", "ΔT", "Δp", "broken/0"} {
		s.Array(path, "<f4", "{}", 7)
	}
	for path, refused := range map[string]bool{"T": false, "ΔT": true, "Δp": false, "broken/0": true} {
		env, n := s.Open(path)
		if _, err := Kind.Build(t.Context(), env, n); (err != nil) != refused {
			t.Errorf("%s: got %v", path, err)
		}
	}
}
