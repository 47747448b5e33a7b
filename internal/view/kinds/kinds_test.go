package kinds

import (
	"slices"
	"strings"
	"testing"

	"github.com/zarrfs/zarrfs/internal/view"
	"github.com/zarrfs/zarrfs/internal/view/viewtest"
)

func TestWhichViewsAnArrayHas(t *testing.T) {
	s := viewtest.New(t)
	s.Array("scalar", "<f4", "{}")
	s.Array("line", "<f4", "{}", 3)
	s.Array("image", "<u2", "{}", 3, 4)
	s.Array("half", "<f2", "{}", 3, 4)
	s.Array("empty", "<u2", "{}", 0, 4)
	s.Array("six", "<u2", "{}", 1, 1, 1, 1, 3, 4)
	s.Array("words", "<U2", "{}", 3, 4)
	s.Array("line\nbreak", "<f4", "{}", 3)
	s.Array("broken", "<q7", "{}", 3, 4)
	s.Strings("text", "", []int64{2}, []int64{2})
	for path, want := range map[string]string{
		"scalar":      "raw npy json nc tiled.nc",
		"line":        "raw npy json nhdr nc tiled.nc",
		"image":       "raw npy json ome.tif tif nhdr nii nc tiled.nc",
		"half":        "raw npy json ome.tif tif nii nc tiled.nc",
		"empty":       "raw npy json nc tiled.nc",
		"six":         "raw npy json nhdr nc tiled.nc",
		"words":       "raw npy json nc tiled.nc",
		"line\nbreak": "raw npy json",
		"broken":      "json",
		"text":        "json jsonl nc tiled.nc",
	} {
		_, n := s.Open(path)
		var names []string
		for _, kind := range All() {
			if !kind.OfGroup && kind.Applies(n) {
				names = append(names, kind.Name)
			}
		}
		if got := strings.Join(names, " "); got != want {
			t.Errorf("%q has %q, want %q", path, got, want)
		}
	}
}

func TestJSONLStandsInForRawAndNpy(t *testing.T) {
	for views, want := range map[string]bool{"raw": true, "npy,nc": true, "jsonl": true, "json,nc": false} {
		if got := Listed(strings.Split(views, ","), "jsonl"); got != want {
			t.Errorf("--views %s lists jsonl: %v", views, got)
		}
	}
}

// lacksLevel reports whether a pyramid failed for want of its first level.
func lacksLevel(kind view.Kind, err error) bool {
	return kind.OfGroup && strings.HasSuffix(kind.Name, "tif") && strings.HasPrefix(err.Error(), "level ")
}

// FuzzBuild gives every view hostile attributes and names. None may fail, or
// decode anything but times in order to exist.
func FuzzBuild(f *testing.F) {
	f.Add("a", "<f4", `{"_ARRAY_DIMENSIONS": ["a", "a", "g"], "_FillValue": "AAAAAICHw8A=", "missing_value": [1e20, null]}`)
	f.Add("0", "<u2", `{"multiscales": [{"axes": ["c", {"unit": "meter"}, 3], "datasets": [{"path": "0",
		"coordinateTransformations": [{"scale": [1e999, -1, 1e-320]}]}]}], "omero": {"channels": [{"color": "-1"}]}}`)
	f.Add("dim_2", "<U3", `{"": [], "CLASS": {}, "x": [true, 1], "y": "\u0000", "scale_factor": [], "z": 1e400}`)
	f.Add("__metadata__", "<M8[D]", `{"units": [1], "_FillValue": [[]]}`)
	f.Fuzz(func(t *testing.T, name, dtype, attributes string) {
		if name == "" || name == "g" || len(name) > 250 || name[0] == '.' || strings.ContainsAny(name, "/\\\x00") {
			return
		}
		s := viewtest.New(t)
		s.Group("", attributes)
		s.Group("g", attributes)
		s.Array(name, dtype, attributes, 2, 3, 2)
		env, root := s.Open("")
		members, err := env.Catalog.Children(t.Context(), "")
		if err != nil {
			return
		}
		for _, n := range append(slices.Clone(members), root) {
			for _, kind := range All() {
				if kind.OfGroup == n.IsArray || !kind.Applies(n) || kind.Name == "jsonl" {
					continue
				}
				if _, err := kind.Build(t.Context(), env, n); err != nil && !lacksLevel(kind, err) {
					t.Errorf("%s of %q: %v", kind.Name, n.Path, err)
				}
			}
		}
		if reads := s.Reads.Load(); reads > 0 && !strings.Contains(strings.ToLower(dtype), "m8") && !strings.Contains(attributes, "since") {
			t.Errorf("building made %d reads", reads)
		}
	})
}
