package ioctl

import (
	"bytes"
	"encoding/binary"
	"errors"
	"math/rand/v2"
	"strings"
	"syscall"
	"testing"
	"unicode/utf8"

	"github.com/google/go-cmp/cmp"

	"golang.org/x/sys/unix"

	"github.com/zarrfs/zarrfs/internal/grid"
	"github.com/zarrfs/zarrfs/internal/offload"
)

func box(originAndShape ...int64) grid.Box {
	rank := len(originAndShape) / 2
	return grid.Box{Origin: originAndShape[:rank], Shape: originAndShape[rank:]}
}

func regular(t testing.TB, shape ...int64) grid.Grid {
	t.Helper()
	g, err := grid.Regular(shape, shape)
	if err != nil {
		t.Fatal(err)
	}
	return g
}

func errnoOf(err error) syscall.Errno {
	if refusal, ok := errors.AsType[*RefusalError](err); ok {
		return refusal.Errno
	}
	return 0
}

// documented returns a Write request, laid out by the table in docs/ioctl.md.
func documented() []byte {
	data := make([]byte, 16256)
	for at, value := range map[int]uint64{0: 1, 4: 5, 8: 2, 12: 1, 16: 8, 24: 4, 512: 1, 520: 2, 528: 3, 536: 4} {
		binary.LittleEndian.PutUint32(data[at:], uint32(value))
	}
	data[32], data[47], data[48], data[111] = 1, 2, 3, 4
	copy(data[544:], "data")
	return data
}

func TestLayoutIsTheDocumentedOne(t *testing.T) {
	want := Request{
		Operation: Write,
		Boxes:     []grid.Box{box(1, 2, 3, 4)},
		Buffer:    offload.Foreign{Device: [16]byte{1, 15: 2}, Handle: [64]byte{3, 63: 4}, Offset: 8, Length: 4},
		Data:      []byte("data"),
	}
	got, err := Parse(documented())
	if diff := cmp.Diff(want, got); err != nil || diff != "" {
		t.Errorf("Parse: %v\n%s", err, diff)
	}
	if !bytes.Equal(want.Bytes(), documented()) {
		t.Error("Bytes gives another layout")
	}
	if Command != 0xFF805AA0 {
		t.Errorf("the command is %#x", uint32(Command))
	}
}

func TestMalformedRequestsAreRefused(t *testing.T) {
	for name, c := range map[string]struct {
		at    int
		value uint32
		want  syscall.Errno
	}{
		"later version":   {0, 2, syscall.EPROTO},
		"no operation":    {4, 0, syscall.EINVAL},
		"new operation":   {4, 8, syscall.EINVAL},
		"huge rank":       {8, 1<<32 - 1, syscall.EINVAL},
		"too many boxes":  {12, 493, syscall.EINVAL},
		"negative offset": {20, 1 << 31, syscall.EINVAL},
		"negative length": {28, 1 << 31, syscall.EINVAL},
		"too much data":   {24, payloadBytes - 31, syscall.EINVAL},
		"reserved":        {120, 1, syscall.EINVAL},
		"too many listed": {124, MaxBoxes, syscall.EINVAL},
	} {
		data := documented()
		binary.LittleEndian.PutUint32(data[c.at:], c.value)
		if _, err := Parse(data); errnoOf(err) != c.want {
			t.Errorf("%s: got %v, want %v", name, err, c.want)
		}
	}
	if _, err := Parse(documented()[:Size-1]); errnoOf(err) != syscall.EINVAL {
		t.Errorf("a short request: %v", err)
	}
}

func TestALongReasonIsCutBetweenCharacters(t *testing.T) {
	reply := bytes.Repeat([]byte{'x'}, Size)
	SetReason(reply, strings.Repeat("é", 500))
	if got := unix.ByteSliceToString(reply[reasonAt:payloadAt]); len(got) != 382 || !utf8.ValidString(got) || reply[payloadAt] != 'x' {
		t.Errorf("got %d bytes: %q", len(got), got)
	}
}

func TestPackRefusesBadBoxes(t *testing.T) {
	g, whole := regular(t, 1<<29, 1<<29), box(0, 0, 1<<29, 1<<29)
	for name, boxes := range map[string][]grid.Box{
		"outside":   {box(1, 0, 1<<29, 1)},
		"negative":  {box(0, 0, -1, -1)},
		"rank":      {box(0, 1)},
		"overflows": {box(1<<62, 0, 1<<62, 1)},
		"sum":       {whole, whole},
	} {
		if _, err := Pack(g, 4, boxes); errnoOf(err) != syscall.EINVAL {
			t.Errorf("%s: %v", name, err)
		}
	}
}

// offsets lists, element by element, where a box's bytes lie in the array.
func offsets(shape []int64, itemSize int64, b grid.Box) []int64 {
	all := []int64{0}
	for axis, length := range append(shape[:len(shape):len(shape)], itemSize) {
		start, count := int64(0), itemSize
		if axis < len(shape) {
			start, count = b.Origin[axis], b.Shape[axis]
		}
		var next []int64
		for _, at := range all {
			for i := range count {
				next = append(next, at*length+start+i)
			}
		}
		all = next
	}
	return all
}

func TestPackedAgreesWithAModel(t *testing.T) {
	rng := rand.New(rand.NewPCG(1, 2))
	for range 500 {
		shape, itemSize := make([]int64, rng.IntN(5)), 1+rng.Int64N(9)
		for i := range shape {
			shape[i] = 1 + rng.Int64N(6)
		}
		boxes, where, reach := make([]grid.Box, rng.IntN(5)), []int64{}, int64(0)
		for i := range boxes {
			for _, length := range shape {
				origin := rng.Int64N(length)
				boxes[i].Origin = append(boxes[i].Origin, origin)
				boxes[i].Shape = append(boxes[i].Shape, min(length-origin, rng.Int64N(12)))
			}
			where = append(where, offsets(shape, itemSize, boxes[i])...)
		}
		array, packed := make([]byte, grid.Volume(shape)*itemSize), make([]byte, len(where))
		for i := range array {
			array[i] = byte(rng.Uint32())
		}
		for i, at := range where {
			packed[i], reach = array[at], max(reach, at+1)
		}
		p, err := Pack(regular(t, shape...), itemSize, boxes)
		if err != nil || p.Size() != int64(len(packed)) || p.Reach() != reach {
			t.Fatalf("boxes %v of %v: %+v, %v", boxes, shape, p, err)
		}

		read := func(dst []byte, boxes []grid.Box) error {
			for _, b := range boxes {
				for _, at := range offsets(shape, itemSize, b) {
					dst[0], dst = array[at], dst[1:]
				}
			}
			return nil
		}
		writtenAt, written := []int64{}, []byte{}
		write := p.Writer(func(data []byte, b grid.Box) error {
			writtenAt, written = append(writtenAt, offsets(shape, itemSize, b)...), append(written, data...)
			return nil
		})
		got := make([]byte, len(packed))
		for off := 0; off < len(packed); {
			end := min(len(packed), off+1+rng.IntN(1<<rng.IntN(9)))
			if err := errors.Join(p.ReadAt(got[off:end], int64(off), read), write(packed[off:end], int64(off))); err != nil {
				t.Fatal(err)
			}
			off = end
		}
		if !bytes.Equal(got, packed) || !bytes.Equal(written, packed) || !cmp.Equal(writtenAt, where) {
			t.Fatalf("boxes %v of %v with %d-byte elements are packed wrongly", boxes, shape, itemSize)
		}
	}
}

func FuzzParse(f *testing.F) {
	f.Add(documented()[:600])
	f.Add(Request{Operation: Select, Boxes: []grid.Box{box(0, 0, 9, 9), box(8, 8, 1, 0)}}.Bytes()[:600])
	g := regular(f, 9, 9)
	f.Fuzz(func(t *testing.T, start []byte) {
		data := make([]byte, Size)
		copy(data, start)
		r, err := Parse(data)
		if err != nil {
			return
		}
		if again, err := Parse(r.Bytes()); err != nil || !cmp.Equal(r, again) {
			t.Fatalf("%+v came back as %+v, %v", r, again, err)
		}
		p, err := Pack(g, 4, r.Boxes)
		if err != nil {
			return
		}
		_ = p.Write(r.Data, r.Buffer.Offset, func(part []byte, b grid.Box) error {
			if err := g.Check(b); err != nil || int64(len(part)) != 4*grid.Volume(b.Shape) {
				t.Errorf("%d bytes for %v: %v", len(part), b, err)
			}
			return nil
		})
	})
}
