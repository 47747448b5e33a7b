package jsonl

import (
	"fmt"
	"math/rand/v2"
	"strings"
	"testing"

	"github.com/zarrfs/zarrfs/internal/view/viewtest"
)

// randomArray stores a 3-D array with missing and overhanging chunks, and
// returns its lines and its number of chunks.
func randomArray(s *viewtest.Store, random *rand.Rand) (text string, chunks int64) {
	var shape, chunk [3]int64
	for i := range shape {
		shape[i], chunk[i] = random.Int64N(7), 1+random.Int64N(4)
	}
	s.Strings("a", "fill", shape[:], chunk[:])
	stored := map[string][]string{}
	for i := range shape[0] * shape[1] * shape[2] {
		z, y, x := i/shape[2]/shape[1], i/shape[2]%shape[1], i%shape[2]
		key := fmt.Sprintf("a/%d.%d.%d", z/chunk[0], y/chunk[1], x/chunk[2])
		if _, seen := stored[key]; !seen {
			stored[key] = make([]string, chunk[0]*chunk[1]*chunk[2]*min(random.Int64N(4), 1))
		}
		value := "fill"
		if len(stored[key]) > 0 {
			value = fmt.Sprint(i, strings.Repeat("\n", random.IntN(4)))
			stored[key][(z%chunk[0]*chunk[1]+y%chunk[1])*chunk[2]+x%chunk[2]] = value
		}
		text += fmt.Sprintf("%q\n", value)
	}
	for key, items := range stored {
		if len(items) > 0 {
			s.Put(key, viewtest.Chunk(items...))
		}
	}
	return text, int64(len(stored))
}

func TestLinesAreInCOrderWhateverThePages(t *testing.T) {
	for seed := range uint64(150) {
		s, random := viewtest.New(t), rand.New(rand.NewPCG(seed, 0))
		want, chunks := randomArray(s, random)
		lim := limits{blocks: 1 + random.Int64N(50), pageLines: 1 + random.Int64N(40), pageBytes: 1 + random.Int64N(200)}
		_, n := s.Open("a")
		f, err := index(t.Context(), s, n, lim)
		if err != nil {
			t.Fatal(err)
		}
		if reads := s.Reads.Load(); reads != chunks {
			t.Errorf("seed %d: indexing %d chunks made %d reads", seed, chunks, reads)
		}
		if got := string(s.ReadAll(f)); got != want {
			t.Fatalf("seed %d, %+v: got\n%swant\n%s", seed, lim, got, want)
		}
	}
}

func TestOnlyAFewPagesStayInMemory(t *testing.T) {
	s := viewtest.New(t)
	s.Strings("a", strings.Repeat("x", 97), []int64{1_000_000}, []int64{100_000})
	f := s.Build(Kind, "a")
	if f.Size() != 100_000_000 {
		t.Fatalf("size %d", f.Size())
	}
	for off := int64(0); off < f.Size(); off += 5_000_000 {
		if got := string(s.Read(f, off+98, 4)); got != "\"\n\"x" {
			t.Fatalf("at %d: %q", off, got)
		}
	}
	before := s.Reads.Load()
	if s.Read(f, 0, 1); s.Reads.Load() == before {
		t.Error("the first page is still cached")
	}
}

func TestChangedArrayFailsTheRead(t *testing.T) {
	for _, later := range []string{"a", "abcdef"} {
		s := viewtest.New(t)
		s.Strings("a", "", []int64{2}, []int64{2})
		s.Put("a/0", viewtest.Chunk("abc", "d"))
		f := s.Build(Kind, "a")
		s.Put("a/0", viewtest.Chunk(later, "d"))
		if err := f.ReadAt(t.Context(), s, make([]byte, 3), 0); err == nil || !strings.Contains(err.Error(), "changed") {
			t.Errorf("with %q: %v", later, err)
		}
	}
}

func TestRefusals(t *testing.T) {
	s := viewtest.New(t)
	s.Strings("damaged", "", []int64{4}, []int64{2})
	s.Put("damaged/1", viewtest.Chunk("abc", "d")[:9])
	s.Strings("long", "", []int64{MaxValues + 1}, []int64{1 << 20})
	s.Strings("scattered", "", []int64{1 << 20}, []int64{1})
	for path, want := range map[string]string{"damaged": `chunk "1"`, "long": "limit", "scattered": "limit"} {
		env, n := s.Open(path)
		if _, err := Kind.Build(t.Context(), env, n); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%s: got %v, want an error with %q", path, err, want)
		}
	}
}
