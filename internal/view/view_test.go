package view_test

import (
	"bytes"
	"context"
	"encoding/binary"
	"errors"
	"math"
	"math/rand/v2"
	"testing"

	"github.com/zarrfs/zarrfs/internal/dtype"
	"github.com/zarrfs/zarrfs/internal/view"
	"github.com/zarrfs/zarrfs/internal/view/viewtest"
)

func TestLayoutAgreesWithAByteSlice(t *testing.T) {
	s := viewtest.New(t)
	for seed := range uint64(200) {
		random := rand.New(rand.NewPCG(seed, 0))
		var layout view.Layout
		var model []byte
		for range random.IntN(8) {
			width, count := 1+random.Int64N(7), random.Int64N(5)
			content := viewtest.Pattern("x", random.Int64N(200), width*count)
			var part view.File = view.Bytes(content)
			if random.IntN(2) == 0 {
				part = view.Records{Count: count, Width: width, Fill: func(_ context.Context, _ view.Source, p []byte, first int64) error {
					copy(p, content[first*width:first*width+view.RoundUp(int64(len(p)), width)])
					return nil
				}}
			}
			model = append(model, make([]byte, random.IntN(3)*5)...)
			layout.Place(int64(len(model)), part)
			model = append(model, content...)
		}
		if got := s.ReadAll(&layout); !bytes.Equal(got, model) {
			t.Fatalf("seed %d: got %v, want %v", seed, got, model)
		}
	}
}

func TestLayoutReportsAFailedPart(t *testing.T) {
	failure := errors.New("bad chunk")
	bad := view.Records{Count: 2, Width: 4, Fill: func(context.Context, view.Source, []byte, int64) error { return failure }}
	file := view.Concat(view.Bytes("ab"), bad, view.Bytes("cd"))
	for _, c := range []struct {
		off, n int64
		want   error
	}{{0, 2, nil}, {10, 2, nil}, {0, 3, failure}, {2, 4, failure}, {9, 3, failure}} {
		if err := file.ReadAt(t.Context(), nil, make([]byte, c.n), c.off); !errors.Is(err, c.want) {
			t.Errorf("%d bytes at %d: got %v, want %v", c.n, c.off, err, c.want)
		}
	}
}

func TestWidening(t *testing.T) {
	s := viewtest.New(t)
	s.Array("half", "<f2", "{}", 4)
	s.Elements["half"] = []byte{0x00, 0x3c, 0x01, 0x00, 0xff, 0xfb, 0x00, 0x7c}
	_, n := s.Open("half")
	bfloat16, err := dtype.Parse("bfloat16")
	if err != nil {
		t.Fatal(err)
	}
	got := append(s.ReadAll(view.WideElements(n)), view.Widen(bfloat16, []byte{0x20, 0xc0})...)
	want, err := binary.Append(nil, binary.LittleEndian, []float32{1, 0x1p-24, -65504, float32(math.Inf(1)), -2.5})
	if err != nil || !bytes.Equal(got, want) {
		t.Errorf("got % x, want % x (%v)", got, want, err)
	}
}
