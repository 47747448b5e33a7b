package meaning_test

import (
	"encoding/binary"
	"fmt"
	"math"
	"math/rand/v2"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/zarrfs/zarrfs/internal/meaning"
	"github.com/zarrfs/zarrfs/internal/view/kinds"
	"github.com/zarrfs/zarrfs/internal/view/viewtest"
)

// That other tools agree with these descriptions is shown by tests/fields.

func describe(t *testing.T, s *viewtest.Store, path string) *meaning.Array {
	t.Helper()
	env, n := s.Open(path)
	if n.Array == nil {
		t.Fatal(n.Err)
	}
	a, err := meaning.Describe(t.Context(), env.Catalog, n)
	if err != nil {
		t.Fatal(err)
	}
	return a
}

// filled adds a v2 array of one dimension with a fill value, in netCDF-C's order of fields.
func filled(s *viewtest.Store, path, dtype, fill, attributes string, length int, more string) {
	s.Put(path+"/.zarray", fmt.Sprintf(`{"zarr_format": 2, "shape": [%d], "dtype": %q, "chunks": [1], "fill_value": %s,
		"order": "C", "compressor": null, "filters": null%s}`, length, dtype, fill, more))
	s.Put(path+"/.zattrs", attributes)
}

// spell returns an attribute's type and value.
func spell(a meaning.Attribute) string {
	if a.Type.Kind == 0 {
		return "text " + a.Text
	}
	text := a.Type.String()
	for element := range slices.Chunk(a.Numbers, int(a.Type.Size)) {
		text += " " + string(a.Type.FillJSON(element, 2))
	}
	return text
}

func TestCFAttributesGetTheirTypes(t *testing.T) {
	for _, c := range []struct{ dtype, attributes, name, want string }{
		{"<i2", `"scale_factor": 2`, "scale_factor", "<f8 2.0"},
		{"<i2", `"add_offset": " 2.5e1"`, "add_offset", "<f8 25.0"},
		{"<f4", `"scale_factor": [1]`, "scale_factor", "<f4 1.0"},
		{"<f4", `"scale_factor": 1, "add_offset": 0.1`, "scale_factor", "<f8 1.0"},
		{"<i2", `"valid_range": [0.0, "1e2"]`, "valid_range", "<i2 0 100"},
		{"<i2", `"valid_min": "0.5"`, "valid_min", "<f8 0.5"},
		{"|u1", `"valid_max": 300`, "valid_max", "<i8 300"},
		{"|u1", `"flag_masks": "1, 2, 128"`, "flag_masks", "|u1 1 2 128"},
		{"|u1", `"flag_values": "low high"`, "flag_values", "text low high"},
		{"|i1", `"_Unsigned": true, "valid_range": [0, 250]`, "valid_range", "|i1 0 -6"},
		{"|i1", `"_Unsigned": true`, "_Unsigned", "text true"},
		{"<f4", `"missing_value": "NaN"`, "missing_value", `<f4 "NaN"`},
		{"<f4", `"missing_value": "AAAAAICHw8A="`, "missing_value", "<f4 -9999.0"},
	} {
		s := viewtest.New(t)
		s.Array("a", c.dtype, "{"+c.attributes+"}", 3)
		got, _ := describe(t, s, "a").Attributes.Get(c.name)
		if spell(got) != c.want {
			t.Errorf("%s on %s: got %s, want %s", c.attributes, c.dtype, spell(got), c.want)
		}
	}
}

func TestWhichFillValuesMask(t *testing.T) {
	for _, c := range []struct {
		dtype, fill, attributes string
		want                    []byte
	}{
		{"<i2", "0", `{}`, []byte{0, 0}},
		{"<i2", "null", `{}`, nil},
		{"<i2", "0", `{"_FillValue": 7}`, []byte{7, 0}},
		{"<i2", "0", `{"_ARRAY_DIMENSIONS": ["a"]}`, nil},
		{"<i2", "0", `{"units": "days since 2001-01-01"}`, nil},
		{"<i2", "-1", `{"units": "days since 2001-01-01"}`, []byte{255, 255}},
		{"<M8[s]", "0", `{}`, nil},
		{"|S2", `""`, `{}`, nil},
		{"|u1", "null", `{"_Unsigned": "false", "_FillValue": -2}`, []byte{254}},
	} {
		s := viewtest.New(t)
		filled(s, "a", c.dtype, c.fill, c.attributes, 3, "")
		if got := describe(t, s, "a").Missing; !slices.Equal(got, c.want) {
			t.Errorf("%+v: got %v", c, got)
		}
	}
}

func TestEveryLayoutOfNCZarr(t *testing.T) {
	const types = `{"types": {"k": "<i2"}}`
	layouts := map[string]func(s *viewtest.Store, array string){
		"4.8.0": func(s *viewtest.Store, array string) {
			filled(s, "a", "<f4", "null", `{"k": 1}`, 1, "")
			s.Put("a/.nczarray", array)
			s.Put("a/.nczattr", types)
		},
		"4.8.1": func(s *viewtest.Store, array string) {
			filled(s, "a", "<f4", "null", `{"k": 1, "_NCZARR_ATTR": `+types+`}`, 1, `, "_NCZARR_ARRAY": `+array)
		},
		"4.9.2": func(s *viewtest.Store, array string) {
			filled(s, "a", "<f4", "null", `{"k": 1, "_nczarr_attr": `+types+`}`, 1, `, "_nczarr_array": `+array)
		},
	}
	for version, write := range layouts {
		for array, name := range map[string]string{`{"dimrefs": ["/lat"]}`: "lat", `{"dimrefs": [], "storage": "scalar"}`: ""} {
			s := viewtest.New(t)
			write(s, array)
			a := describe(t, s, "a")
			if a.Dimensions[0].Name != name || a.IsScalar != (name == "") || len(a.Attributes) != 1 || spell(a.Attributes[0]) != "<i2 1" {
				t.Errorf("%s, %s: got %+v", version, array, a)
			}
		}
	}
}

func TestTimesGetTheCoarsestExactUnit(t *testing.T) {
	const nat, hour = math.MinInt64, 3600e9
	manyHours := append(slices.Repeat([]int64{hour}, 999), hour+1000)
	for _, c := range []struct {
		dtype, attributes string
		stored            []int64
		unit              string
		want              []int64
	}{
		{"<M8[ns]", `{}`, []int64{-hour, nat, 48 * hour}, "hours", []int64{-1, nat, 48}},
		{"<M8[ns]", `{}`, manyHours, "microseconds", append(slices.Repeat([]int64{3600e6}, 999), 3600e6+1)},
		{"<M8[M]", `{}`, []int64{-1, 2}, "days", []int64{-31, 59}},
		{"<M8[W]", `{}`, []int64{2}, "days", []int64{14}},
		{"<m8[250ms]", `{}`, []int64{4, 8}, "seconds", []int64{1, 2}},
		{"<i8", `{"units": "ms since 2001-01-01", "_FillValue": -1}`, []int64{-1, 60e3}, "minutes", []int64{-1, 1}},
		{"<i8", `{"units": "ms since 2001-01-01", "_FillValue": -1}`, []int64{-1, -60e3}, "seconds", []int64{-1, -60}},
		{"<i8", `{"units": "ms since 2001-01-01", "valid_max": 61000}`, []int64{60e3}, "seconds", []int64{60}},
	} {
		s := viewtest.New(t)
		s.Array("a", c.dtype, c.attributes, int64(len(c.stored)))
		s.Elements["a"], _ = binary.Append(nil, binary.LittleEndian, c.stored)
		a, budget := describe(t, s, "a"), meaning.Budget{Values: 1000, Chunks: 1000}
		times, err := meaning.Recount(t.Context(), s, &budget, a)
		if err != nil || !a.NeedsRecount() {
			t.Fatalf("%s %s: %v", c.dtype, c.attributes, err)
		}
		units, _ := times[0].Attributes.Get("units")
		want, _ := binary.Append(nil, binary.LittleEndian, c.want)
		if strings.Fields(units.Text)[0] != c.unit || !slices.Equal(times[0].Counts, want) {
			t.Errorf("%s %s: got %q, % .32x", c.dtype, c.attributes, units.Text, times[0].Counts)
		}
		reads := s.Reads.Load()
		if _, err := meaning.Recount(t.Context(), s, &meaning.Budget{Chunks: 1000}, a); err == nil || s.Reads.Load() != reads {
			t.Errorf("%s was read beyond the budget", c.dtype)
		}
	}
}

func TestInputsNameWhatWasUsed(t *testing.T) {
	s := viewtest.New(t)
	s.Group("g", "{}")
	s.Array("g/a", "<f4", `{"_ARRAY_DIMENSIONS": ["y", "x"], "grid_mapping": "crs"}`, 2, 3)
	s.Array("g/x", "<f4", `{"_ARRAY_DIMENSIONS": ["x"]}`, 3)
	s.Array("g/crs", "<i4", "{}")
	s.Array("g/other", "<i4", "{}")
	var paths []string
	for _, n := range describe(t, s, "g/a").Inputs {
		paths = append(paths, n.Path)
	}
	if diff := cmp.Diff([]string{"g", "", "g/x", "g/crs"}, paths); diff != "" {
		t.Error(diff)
	}
}

func TestWhatIsNotUnderstoodPlacesNothing(t *testing.T) {
	level := `{"multiscales": [{"datasets": [{"path": "a", "coordinateTransformations": [{"type": "scale", "scale": [2, 2]}, %s]}]}]}`
	for _, attributes := range []string{
		fmt.Sprintf(level, `{"type": "displacements"}`),
		fmt.Sprintf(level, `{"type": "scale", "path": "b"}`),
		fmt.Sprintf(level, `{"type": "scale", "scale": [1e308, 1]}`),
		`{"spatial:transform": [1, 0, 0, 0, -1, 0], "spatial:transform_type": "rpc"}`,
		`{"spatial:transform": [1, 0, 0, 0, -1, 0], "spatial:shape": [4, 6]}`,
		`{"spatial:transform": [0, 0, 0, 0, 0, 0]}`,
	} {
		s := viewtest.New(t)
		s.Group("", attributes)
		s.Array("a", "<f4", "{}", 2, 3)
		if a := describe(t, s, "a"); a.Dimensions[1].Steps != nil || len(a.Ignored) != 1 {
			t.Errorf("%s: got %v, ignoring %v", attributes, a.Dimensions, a.Ignored)
		}
	}
}

// conventions has a sound document of each, for an array "a" of rank 3 or its group.
var conventions = []string{
	`{"_ARRAY_DIMENSIONS": ["t", "Y", "X"], "scale_factor": "2", "_Unsigned": "true", "_FillValue": 255, "valid_range": [0, 9],
		"units": "ms since 2001-01-01", "bounds": "a", "flag_values": "1 2", "actual_range": [0, 1], "missing_value": [1, 2]}`,
	`{"_CRS": {"wkt": "GEOGCRS[]", "url": "http://a/def/crs/EPSG/0/4326", "projjson": {"id": {"authority": "EPSG", "code": 1}}}}`,
	`{"grid_mapping": "a", "crs_wkt": "PROJCRS[]", "GeoTransform": "0 1 0 0 0 -1", "_ARRAY_DIMENSIONS": ["c", "y", "x"]}`,
	`{"proj:code": "EPSG:4326", "spatial:dimensions": ["y", "x"], "spatial:transform": [1, 2, 0, 0, -1, 0], "spatial:shape": [3, 2],
		"spatial:registration": "node", "multiscales": {"layout": [{"asset": "a", "spatial:bbox": [0, 0, 1, 1]}]}}`,
	`{"k": [1, 2], "s": 7, "_nczarr_array": {"dimension_references": ["/x", "/g/x", "/a"], "scalar": 1},
		"_nczarr_attr": {"types": {"k": "<f2", "s": ">S1"}}}`,
	`{"ome": {"omero": {"channels": [{"label": "a", "color": "FF0000"}]}, "multiscales": [{"coordinateSystems": [{"name": "p", "axes": [
		{"name": "x", "type": "space", "unit": "um", "orientation": {"value": "left-to-right"}}, {"name": "c"}, {"name": "y"}]}],
		"coordinateTransformations": [{"type": "affine", "affine": [[1, 0, 2, 3], [0, 1, 0, 0], [4, 0, 1, 5]]}],
		"datasets": [{"path": "a", "coordinateTransformations": [{"type": "sequence", "output": "p", "transformations": [
			{"type": "scale", "scale": [1, 1, 2]}, {"type": "translation", "translation": [1, 0, 2]}]}]}]}]}}`,
}

var (
	// leaves matches the values, but not the names, in those documents.
	leaves  = regexp.MustCompile(`[:\[,] ?("[^"]*"|-?\d+|\[[^\[\]{}]*\])[,\]}]`)
	hostile = []string{`null`, `true`, `0`, `-1`, `1e308`, `1e999`, `NaN`, `""`, `"a"`, `"x"`, `"t"`, `"/"`, `"../a"`, `"\u0000"`, `[]`, `[[]]`, `{}`,
		`[null]`, `["x", "x", "x"]`, `[0, 0, 0]`, `"<U0"`, `"time"`, `"space"`, `"sequence"`, `9223372036854775807`}
	types = []string{"|i1", "|u1", "<i8", "<f2", "<f4", "<M8[ns]", "<M8[3Y]", "<m8[as]", "|S3", "<U2", "|b1", "<c8"}
)

// FuzzConventions spoils sound documents. Every view must still be built.
func FuzzConventions(f *testing.F) {
	for seed := range uint64(600) {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, seed uint64) {
		random := rand.New(rand.NewPCG(seed, 1))
		pick := func(from []string) string { return from[random.IntN(len(from))] }
		spoiled := func() string {
			document := pick(conventions)
			for range random.IntN(4) {
				if all := leaves.FindAllStringSubmatchIndex(document, -1); len(all) > 0 {
					at := all[random.IntN(len(all))]
					document = document[:at[2]] + pick(hostile) + document[at[3]:]
				}
			}
			return document
		}
		s := viewtest.New(t)
		s.Group("", spoiled())
		s.Array("a", pick(types), spoiled(), [][]int64{{2, 3, 2}, {2, 3, 2}, {1, 1, 3}, {3, 2}, {1}, {}}[random.IntN(6)]...)
		env, array := s.Open("a")
		_, root := s.Open("")
		if array.Array == nil || root.Err != nil {
			return
		}
		for _, kind := range kinds.All() {
			n := array
			if kind.OfGroup {
				n = root
			}
			if !kind.Applies(n) {
				continue
			}
			file, err := kind.Build(t.Context(), env, n)
			if err != nil && kind.OfGroup && strings.HasPrefix(err.Error(), "level ") {
				continue // a pyramid has nothing to show without its first level
			}
			if err != nil {
				t.Fatalf("%s: %v", kind.Name, err)
			}
			if size := min(file.Size(), 64); kind.Name == "nii" {
				s.Read(file, file.Size()-size, size)
			}
		}
	})
}
