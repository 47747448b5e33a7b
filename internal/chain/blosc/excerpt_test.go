package blosc

import (
	"bytes"
	"encoding/binary"
	"math/rand/v2"
	"testing"
)

func decodeExcerpt(x Excerpt, stored []byte) ([]byte, error) {
	frame, err := Parse(append(x.Head, stored[x.Offset:x.End]...))
	if err != nil {
		return nil, err
	}
	data := make([]byte, frame.Size)
	return data, frame.Decode(data)
}

// scramble stores a frame's blocks in a random order, as c-blosc's threads may.
func scramble(stored []byte, r *rand.Rand) []byte {
	frame, _ := Parse(stored)
	out := bytes.Clone(stored[:frame.tableEnd()])
	for _, i := range r.Perm(frame.Blocks()) {
		end := len(stored)
		if i+1 < frame.Blocks() {
			end = number(stored[headerSize+4*i+4:])
		}
		binary.LittleEndian.PutUint32(out[headerSize+4*i:], uint32(len(out)))
		out = append(out, stored[number(stored[headerSize+4*i:]):end]...)
	}
	return out
}

func TestAnExcerptDecodesToItsPartOfTheFrame(t *testing.T) {
	r := rand.New(rand.NewPCG(1, 1))
	for range 200 {
		data := make([]byte, 300<<10+r.IntN(100<<10))
		for i := range data {
			data[i] = byte(i/1000) + byte(i%4/3*r.IntN(4))
		}
		e := Encoder{Format: []Format{LZ4, Zstd}[r.IntN(2)], Level: 1, Shuffle: Shuffle(r.IntN(3)), TypeSize: 4, BlockSize: 16 << 10}
		stored, err := e.Encode(nil, data)
		if err != nil {
			t.Fatal(err)
		}
		if r.IntN(2) == 0 {
			stored = scramble(stored, r)
		}
		lo := r.IntN(len(data))
		hi := min(lo+1+r.IntN(100<<10), len(data))
		x, ok := Cut(stored[:256], len(stored), len(data), lo, hi)
		if !ok || x.Start > lo || x.Start+x.Size < hi || x.Size > hi-lo+128<<10 {
			t.Fatalf("%+v, %d to %d: got %d bytes from %d, and %v", e, lo, hi, x.Size, x.Start, ok)
		}
		if got, err := decodeExcerpt(x, stored); err != nil || !bytes.Equal(got, data[x.Start:][:x.Size]) {
			t.Fatalf("%+v, %d to %d: wrong bytes; error %v", e, lo, hi, err)
		}
	}
}

func FuzzCut(f *testing.F) {
	sound, _ := Encoder{Format: Zstd, Level: 1, TypeSize: 4, BlockSize: 128}.Encode(nil, make([]byte, 1000))
	f.Add(sound, 130, 300)
	f.Add(sound[:len(sound)-1], 900, 1000)
	f.Add(sound[:20], 0, 1)
	f.Fuzz(func(t *testing.T, stored []byte, lo, hi int) {
		x, ok := Cut(stored, len(stored), 1000, lo, hi)
		if !ok {
			return
		}
		got, err := decodeExcerpt(x, stored)
		whole := make([]byte, 1000)
		if frame, _ := Parse(stored); err == nil && frame.Decode(whole) == nil && !bytes.Equal(got, whole[x.Start:][:x.Size]) {
			t.Fatal("the excerpt and the frame differ")
		}
	})
}
