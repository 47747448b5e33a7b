package tiff

import (
	"bytes"
	"encoding/binary"
	"encoding/xml"
	"slices"
	"strings"
	"testing"

	"github.com/zarrfs/zarrfs/internal/meaning"
	"github.com/zarrfs/zarrfs/internal/view"
	"github.com/zarrfs/zarrfs/internal/view/viewtest"
)

type reader struct {
	s    *viewtest.Store
	file view.File
	flavour
}

func (r reader) uint(at int64, size int) int64 {
	return int64(binary.LittleEndian.Uint64(append(r.s.Read(r.file, at, int64(size)), make([]byte, 8)...)))
}

// page returns the count and value of each tag, and the next directory.
func (r reader) page(at int64) (tags map[int64][2]int64, next int64) {
	tags = map[int64][2]int64{}
	count, word := r.uint(at, r.countSize), int64(r.word)
	for at += int64(r.countSize); count > 0; count, at = count-1, at+4+2*word {
		tags[r.uint(at, 2)] = [2]int64{r.uint(at+4, r.word), r.uint(at+4+word, r.word)}
	}
	return tags, r.uint(at, r.word)
}

func (r reader) first() int64 { return r.uint(int64(len(r.magic)), r.word) }

func TestPagesAreThePlanesInOrder(t *testing.T) {
	for name, c := range map[string]struct {
		flavour
		height int64
	}{"classic": {classic, 3}, "nearly 4 GiB": {classic, 71_500_000}, "big": {big, 71_580_000}} {
		s := viewtest.New(t)
		s.Array("a", "<u2", "{}", 2, 3, c.height, 5)
		r := reader{s, s.Build(Planes, "a"), c.flavour}
		if got := string(s.Read(r.file, 0, int64(len(c.magic)))); got != c.magic {
			t.Fatalf("%s: the file starts with %q", name, got)
		}
		var ends []int64
		for at := r.first(); at != 0; {
			var tags map[int64][2]int64
			tags, at = r.page(at)
			ends = append(ends, tags[tagStripOffsets][1]+tags[tagStripByteCounts][1])
		}
		if len(ends) != 6 || s.Reads.Load() != 0 {
			t.Fatalf("%s: found %d pages with %d reads of pixels", name, len(ends), s.Reads.Load())
		}
		for i, end := range ends {
			if !bytes.Equal(s.Read(r.file, end-10, 10), viewtest.Pattern("a", int64(i+1)*c.height*10-10, 10)) {
				t.Errorf("%s: plane %d has the wrong last row", name, i)
			}
		}
	}
}

func TestABillionPlanesAreNotHeld(t *testing.T) {
	s := viewtest.New(t)
	s.Array("a", "|u1", "{}", 1000, 1000, 1000, 2, 2)
	r := reader{s, s.Build(Planes, "a"), big}
	_, second := r.page(r.first())
	_, third := r.page(second)
	last, next := r.page(r.file.Size() - (third - second))
	if want := int64(gap + 4*(1e9-1)); next != 0 || last[tagStripOffsets][1] != want {
		t.Errorf("the last page is at %d, not %d, and leads to %d", last[tagStripOffsets][1], want, next)
	}
}

func TestRoles(t *testing.T) {
	for names, want := range map[string]string{
		"? ?": "YX", "? ? ?": "ZYX", "? ? ? ?": "CZYX", "? ? ? ? ?": "TCZYX", "time lat lon": "TYX", "z c y x": "ZCYX",
		"c ? ? y x": "CTZYX", "t t y x": "TZYX", "y x c": "YXC", "c ? y x c": "CTZYX", "y c": "CX", "x y z": "ZYX",
		"y c x": "CYX", "time station": "YX",
	} {
		s, axes := viewtest.New(t), strings.Fields(names)
		attributes := `{"_ARRAY_DIMENSIONS": ["` + strings.Join(axes, `", "`) + `"]}`
		s.Array("a", "<u2", attributes, slices.Repeat([]int64{3}, len(axes))...)
		env, n := s.Open("a")
		described, err := view.DescribeImage(t.Context(), env, n)
		if err != nil {
			t.Fatal(err)
		}
		im, err := newImage(described)
		if err != nil {
			t.Fatal(err)
		}
		if !slices.Equal(im.roles, []meaning.Role(want)) {
			t.Errorf("%s: got %s, want %s", names, im.roles, want)
		}
	}
}

func TestTextStaysText(t *testing.T) {
	s := viewtest.New(t)
	s.Group("", `{"multiscales": [{"name": "\"/><Image Name=\"\u0000", "datasets": [{"path": "a"}]}],
		"omero": {"channels": [{"label": "<&]]>\n", "color": "FF0000"}]}}`)
	s.Array("a", "|u1", "{}", 2, 2)
	r := reader{s, s.Build(Planes, "a"), classic}
	tags, _ := r.page(r.first())
	var document struct {
		Image []struct {
			Name    string `xml:",attr"`
			Channel struct {
				Name  string `xml:",attr"`
				Color int32  `xml:",attr"`
			} `xml:"Pixels>Channel"`
		}
	}
	text := s.Read(r.file, tags[tagDescription][1], tags[tagDescription][0]-1)
	if err := xml.Unmarshal(text, &document); err != nil || len(document.Image) != 1 {
		t.Fatalf("%s: %v", text, err)
	}
	if im := document.Image[0]; im.Name != "\"/><Image Name=\"\ufffd" || im.Channel.Name != "<&]]>\n" || im.Channel.Color != -16776961 {
		t.Errorf("got %+v", im)
	}
}
