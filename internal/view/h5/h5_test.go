package h5

import (
	"bytes"
	"encoding/binary"
	"fmt"
	"math/rand/v2"
	"strings"
	"testing"

	"github.com/zarrfs/zarrfs/internal/view"
	"github.com/zarrfs/zarrfs/internal/view/hdf5"
	"github.com/zarrfs/zarrfs/internal/view/viewtest"
)

// stringAt follows a descriptor of the first dataset, as the format's specification says.
func stringAt(s *viewtest.Store, f view.File, index int64) string {
	le := binary.LittleEndian
	descriptor := s.Read(f, pageSize+index*hdf5.DescriptorSize, hdf5.DescriptorSize)
	at := int64(le.Uint64(descriptor[4:]))
	collection := s.Read(f, at, int64(le.Uint64(s.Read(f, at+8, 8))))
	for rest := collection[16:]; len(rest) >= 16 && le.Uint16(rest) != 0; {
		size := le.Uint64(rest[8:])
		if uint32(le.Uint16(rest)) == le.Uint32(descriptor[12:]) && size == uint64(le.Uint32(descriptor)) {
			return string(rest[16:][:size])
		}
		rest = rest[16+(size+7)/8*8:]
	}
	return "not in the heap"
}

func omitted(t *testing.T, s *viewtest.Store) string {
	t.Helper()
	env, root := s.Open("")
	byFile, err := view.Omitted(t.Context(), env, root, []view.Kind{Kind})
	if err != nil {
		t.Fatal(err)
	}
	return strings.Join(byFile["group.h5"], "\n")
}

func TestStringsAcrossPagesAndChunks(t *testing.T) {
	const count, perChunk = 5000, 700
	s, random := viewtest.New(t), rand.New(rand.NewPCG(1, 2))
	s.Strings("a", "", []int64{count}, []int64{perChunk})
	words := make([]string, view.RoundUp(count, perChunk))
	for i := range words {
		words[i] = fmt.Sprint(i, strings.Repeat("x", random.IntN(4000)), strings.Repeat("\"é\n", i%2))
	}
	for i := 0; i < count; i += perChunk {
		s.Put(fmt.Sprint("a/", i/perChunk), viewtest.Chunk(words[i:i+perChunk]...))
	}
	f := s.Build(Kind, "")
	if f.Size() < pageBytes {
		t.Fatalf("%d bytes fit one page", f.Size())
	}
	for _, i := range []int64{0, blockLength - 1, blockLength, 3*blockLength - 1, 3 * blockLength, 4 * blockLength, count - 1} {
		if got := stringAt(s, f, i); got != words[i] {
			t.Errorf("string %d is %.30q", i, got)
		}
	}
}

func TestStringsOfOtherLengthsFailTheRead(t *testing.T) {
	for _, later := range [][]string{{"d", "abc"}, {"a\x00c", "d"}, {strings.Repeat("a", 5000), "d"}} {
		s := viewtest.New(t)
		s.Strings("a", "", []int64{2}, []int64{2})
		s.Put("a/0", viewtest.Chunk("abc", "d"))
		f := s.Build(Kind, "")
		s.Put("a/0", viewtest.Chunk(later...))
		if err := f.ReadAt(t.Context(), s, make([]byte, 1), pageSize); err == nil || !strings.Contains(err.Error(), "changed") {
			t.Errorf("with %.9q: %v", later, err)
		}
	}
}

func TestOmissionsDecodeNoLargeArray(t *testing.T) {
	s := viewtest.New(t)
	s.Strings("a", "", []int64{checkedStrings.chunks + 1}, []int64{1})
	s.Strings("endless", "", []int64{otherStrings.values + 1}, []int64{1 << 20})
	s.Put("a/7", viewtest.Chunk("\x00"))
	if got := omitted(t, s); got != `"/endless": `+errTooManyStrings.Error() || s.Reads.Load() > 0 {
		t.Errorf("after %d reads: %s", s.Reads.Load(), got)
	}
	if err := s.Build(Kind, "").ReadAt(t.Context(), s, make([]byte, 1), pageSize); err == nil || !strings.Contains(err.Error(), "NUL") {
		t.Errorf("reading gives %v", err)
	}
}

func TestFixedLengthUnicode(t *testing.T) {
	s := viewtest.New(t)
	s.Array("a", "<U3", "{}", 5000)
	for i := range 5000 {
		for _, r := range []rune{0x1f600, 'é' + rune(i), 0} {
			s.Elements["a"] = binary.LittleEndian.AppendUint32(s.Elements["a"], uint32(r))
		}
	}
	f := s.Build(Kind, "")
	s.ReadAll(f)
	for _, i := range []int64{0, 2047, 2048, 4999} {
		if got := strings.TrimRight(stringAt(s, f, i), "\x00"); got != "😀"+string('é'+rune(i)) {
			t.Errorf("string %d is %q", i, got)
		}
	}
	for _, first := range [][]byte{{0, 0, 0, 0}, {0, 0xd8, 0, 0}} {
		copy(s.Elements["a"], first)
		if f.ReadAt(t.Context(), s, make([]byte, f.Size()), 0) == nil {
			t.Errorf("a string that starts with %x was read", first)
		}
	}
}

func TestNumbersStayInTheStore(t *testing.T) {
	s := viewtest.New(t)
	s.Array("a", "<c16", "{}", 1<<20, 1<<20)
	s.Array("b", "<U1", "{}", 1<<30, 1<<28)
	s.Array("c", "<U1", "{}", 1<<40)
	f := s.Build(Kind, "")
	if reads := s.Reads.Load(); reads > 0 {
		t.Errorf("building made %d reads", reads)
	}
	if !bytes.Equal(s.Read(f, pageSize+1<<43, 100), viewtest.Pattern("a", 1<<43, 100)) {
		t.Error("the elements differ")
	}
	if got := omitted(t, s); got != `"/b": `+view.ErrFileTooLarge.Error() {
		t.Errorf("omitted: %s", got)
	}
}

func TestRecordsBeyondHDF5AreNamed(t *testing.T) {
	fields := make([]string, 4000)
	for i := range fields {
		fields[i] = fmt.Sprintf(`["field%d", "<f4"]`, i)
	}
	for dtype, why := range map[string]string{
		strings.Join(fields, ","): "64 KiB",
		`["a", "<U1", [70000]]`:   "strings",
		`["a\u0000", "<f4"]`:      "NUL",
	} {
		s := viewtest.New(t)
		s.Put("a/.zarray", `{"zarr_format": 2, "shape": [1], "chunks": [1], "order": "C", "compressor": null,
			"filters": null, "fill_value": null, "dtype": [`+dtype+`]}`)
		if got := omitted(t, s); !strings.Contains(got, why) {
			t.Errorf("want %q in %q", why, got)
		}
	}
}
