package selection_test

import (
	"encoding/binary"
	"errors"
	"fmt"
	"math"
	"slices"
	"strings"
	"testing"

	"github.com/zarrfs/zarrfs/internal/catalog"
	"github.com/zarrfs/zarrfs/internal/meaning"
	"github.com/zarrfs/zarrfs/internal/selection"
	"github.com/zarrfs/zarrfs/internal/view/viewtest"
)

func coordinate(s *viewtest.Store, name string, values ...float64) {
	s.Array(name, "<f8", fmt.Sprintf(`{"_ARRAY_DIMENSIONS": [%q]}`, name), int64(len(values)))
	for _, v := range values {
		s.Elements[name] = binary.LittleEndian.AppendUint64(s.Elements[name], math.Float64bits(v))
	}
}

// climate has a time with no coordinate, a latitude that descends and a longitude that wraps.
func climate(t testing.TB) *viewtest.Store {
	s := viewtest.New(t)
	s.Array("temp", "<f4", `{"_ARRAY_DIMENSIONS": ["time", "lat", "lon"]}`, 10, 5, 4)
	s.Array("lat_bnds", "<f4", `{"_ARRAY_DIMENSIONS": ["lat", "nv"]}`, 5, 2)
	s.Array("endless", "|u1", `{}`, 1<<29, 1<<30)
	s.Array("empty", "|u1", `{}`, 0, 3)
	s.Array("scalar", "|u1", `{}`)
	coordinate(s, "lat", 60, 30, 0, -30, -60)
	coordinate(s, "lon", 180, 270, 0, 90)
	return s
}

func apply(t testing.TB, s *viewtest.Store, name string, points selection.Points) (*selection.Cut, error) {
	path, text, _ := selection.Split(name)
	parsed, err := selection.Parse(text)
	if err != nil {
		return nil, err
	}
	env, n := s.Open(path)
	return parsed.Apply(t.Context(), env.Catalog.(*catalog.Catalog), s, n, points)
}

func mustApply(t *testing.T, s *viewtest.Store, name string) *selection.Cut {
	t.Helper()
	cut, err := apply(t, s, name, selection.KeepAxes)
	if err != nil {
		t.Fatalf("%s: %v", name, err)
	}
	return cut
}

func wantPart(t *testing.T, cut *selection.Cut, path, want string) *catalog.Node {
	t.Helper()
	n, err := cut.Lookup(t.Context(), path)
	if err != nil {
		t.Fatal(err)
	}
	got := "whole"
	if n.Part != nil {
		got = selection.Of(n.Part.Region)
	}
	if got != want {
		t.Errorf("%s is cut to %s, want %s", path, got, want)
	}
	return n
}

func TestWhatIsSelected(t *testing.T) {
	s := climate(t)
	for name, want := range map[string]string{
		"temp@2":                         "2:3,0:5,0:4 [5 4]",
		"temp@-1,:,1::2":                 "9:10,0:5,1:4:2 [5 2]",
		"temp@...,0":                     "0:10,0:5,0:1 [10 5]",
		"temp@8:99,-99:1":                "8:10,0:1,0:4 [2 1 4]",
		"temp@5:2":                       "0:0,0:5,0:4 [0 5 4]",
		"temp@::99999999999999999999":    "0:1,0:5,0:4 [1 5 4]",
		"temp@0,lon=1:3":                 "0:1,0:5,1:3 [5 2]",
		"temp@lat=20.0":                  "0:10,1:2,0:4 [10 4]",
		"temp@lat=15.0":                  "0:10,1:2,0:4 [10 4]",
		"temp@lat=-1e9":                  "0:10,4:5,0:4 [10 4]",
		"temp@:,-30.0:30.0":              "0:10,1:4,0:4 [10 3 4]",
		"temp@lat=30.0:-30.0:2":          "0:10,1:4:2,0:4 [10 2 4]",
		"temp@lat=1.0:":                  "0:10,0:2,0:4 [10 2 4]",
		"temp@lat=1.0:2.0":               "0:10,0:0,0:4 [10 0 4]",
		"temp@lon=0.0:100.0":             "0:10,0:5,2:4 [10 5 2]",
		"endless@-1,1073741000:":         "536870911:536870912,1073741000:1073741824 [824]",
		"empty@:,1":                      "0:0,1:2 [0]",
		"temp@lon=2,lat=0.0,time=-3::10": "7:8,2:3,2:3 [1]",
	} {
		cut, err := apply(t, s, name, selection.DropAxes)
		if err != nil {
			t.Errorf("%s: %v", name, err)
		} else if got := fmt.Sprint(selection.Of(cut.Node.Region()), " ", cut.Node.Array.Shape); got != want {
			t.Errorf("%s is %s, want %s", name, got, want)
		}
	}
}

func TestABadSelectionSaysWhy(t *testing.T) {
	s := climate(t)
	for name, want := range map[string]string{
		"temp@":                              "empty",
		"temp@1,,2":                          "empty",
		"temp@10":                            "out of range for an axis of length 10",
		"temp@-11":                           "out of range",
		"temp@0,0,0,0":                       "4 indices",
		"scalar@0":                           "0 dimensions",
		"empty@0":                            "out of range",
		"temp@::-1":                          "positive",
		"temp@::0":                           "positive",
		"temp@1:2:3:4":                       "start:stop",
		"temp@...,...":                       "not a number",
		"temp@lat=nan":                       "not a number",
		"temp@lat=0x1p2":                     "not a number",
		"temp@lat=1e999":                     "not a number",
		"temp@lat=0:1.0":                     "mixes",
		"temp@lat=0,1":                       "needs a name",
		"temp@=0":                            "names no dimension",
		"temp@lat=0,lat=1":                   "twice",
		"temp@0,time=1":                      "twice",
		"temp@height=0":                      `only ["time" "lat" "lon"]`,
		"temp@time=1.0":                      "no coordinate",
		"temp@lon=90.0:180.0":                "lie apart",
		"@0":                                 "names of dimensions",
		"temp@" + strings.Repeat("0,", 1000): "longer",
	} {
		if _, err := apply(t, s, name, selection.DropAxes); !errors.Is(err, selection.ErrInvalid) || !strings.Contains(err.Error(), want) {
			t.Errorf("%.40s: got error %v, want one with %q", name, err, want)
		}
	}
}

func TestWhatSharesADimensionIsCutAlike(t *testing.T) {
	s := climate(t)
	for _, name := range []string{"temp@lat=0.0:30.0", "@lat=0.0:30.0"} {
		cut := mustApply(t, s, name)
		wantPart(t, cut, "temp", "0:10,1:3,0:4")
		wantPart(t, cut, "lat", "1:3")
		wantPart(t, cut, "lat_bnds", "1:3,0:2")
		wantPart(t, cut, "lon", "whole")
		wantPart(t, cut, "endless", "whole")
		if err := cut.Check(); err != nil {
			t.Errorf("%s: %v", name, err)
		}
	}
	cut := mustApply(t, s, "@height=0")
	if _, err := cut.Children(t.Context(), ""); err != nil || !errors.Is(cut.Check(), selection.ErrInvalid) {
		t.Errorf("a dimension that no array has: got errors %v and %v", err, cut.Check())
	}
}

func TestALongCoordinateIsSearchedAndNotRead(t *testing.T) {
	s, values := viewtest.New(t), make([]float64, 8*meaning.MaxScannedChunks)
	for i := range values {
		values[i] = -float64(i)
	}
	coordinate(s, "depth", values...)
	wantPart(t, mustApply(t, s, "depth@-100.5:-7000.0"), "depth", "101:7001")
	wantPart(t, mustApply(t, s, "depth@-99.5"), "depth", "99:100")
	wantPart(t, mustApply(t, s, "depth@-1e6"), "depth", "8191:8192")
	if reads := s.Reads.Load(); reads > 70 {
		t.Errorf("three searches took %d reads", reads)
	}
	clear(s.Elements["depth"][8*len(values)/4:])
	if _, err := apply(t, s, "depth@-100.0", selection.KeepAxes); !errors.Is(err, selection.ErrInvalid) {
		t.Errorf("a coordinate that is mostly unwritten: got error %v", err)
	}
}

func TestEachLevelOfAPyramidShowsTheSamePlace(t *testing.T) {
	s := viewtest.New(t)
	s.Group("", `{"multiscales": [{"version": "0.4",
		"axes": [{"name": "y", "type": "space"}, {"name": "x", "type": "space"}],
		"datasets": [
			{"path": "0", "coordinateTransformations": [{"type": "scale", "scale": [2, 0.5]}, {"type": "translation", "translation": [10, 20]}]},
			{"path": "1", "coordinateTransformations": [{"type": "scale", "scale": [4, 1]}]}]}]}`)
	s.Array("0", "|u1", "{}", 101, 80)
	s.Array("1", "|u1", "{}", 50, 40)
	cut := mustApply(t, s, "@y=20:41,x=25.0:30.0:2")
	wantPart(t, cut, "1", "10:21,5:10:2")
	a, err := meaning.Describe(t.Context(), cut, wantPart(t, cut, "0", "20:41,10:21:2"))
	if err != nil {
		t.Fatal(err)
	}
	if got := []float64{a.Dimensions[0].Start, a.Step(0), a.Dimensions[1].Start, a.Step(1)}; !slices.Equal(got, []float64{50, 2, 25, 1}) {
		t.Errorf("starts and steps are %v", got)
	}
}

// Whatever the text, the outcome is a reason, or elements of the array that have a name of their own.
func FuzzSelection(f *testing.F) {
	for _, seed := range []string{
		"0:10,:,3", "...,-1", "lat=48.1,lon=5.0:15.0", "::9223372036854775807", "-9223372036854775808:", "time=1:,lat=:1e308:2", "a=b=1", " 1 , 2", "\x00\xff",
	} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, text string) {
		if strings.ContainsAny(text, "@/") {
			return
		}
		s := climate(t)
		for _, path := range []string{"temp", "endless", "empty", "scalar"} {
			cut, err := apply(t, s, path+"@"+text, selection.DropAxes)
			if errors.Is(err, selection.ErrInvalid) {
				continue
			} else if err != nil {
				t.Fatal(err)
			}
			n := cut.Node
			if err := n.Whole().Array.Chunks.CheckRegion(n.Region()); err != nil {
				t.Fatal(err)
			}
			if n.Part != nil {
				if again := mustApply(t, s, path+"@"+selection.Of(n.Region())).Node; !again.Region().Equal(n.Region()) || again.Array.Size() != n.Array.Size() {
					t.Fatalf("%v became %v", n.Region(), again.Region())
				}
			}
		}
	})
}
