package blosc

import (
	"bytes"
	"encoding/binary"
	"strings"
	"testing"
)

// Sound frames are tested against c-blosc by the vectors of package chain.
func TestDamagedFrames(t *testing.T) {
	data := bytes.Repeat([]byte("0123456789abcdefghijklmnopqrstuvwxyz"), 100)
	sound, err := Encoder{Format: Zstd, Level: 1, TypeSize: 4, BlockSize: 128}.Encode(nil, append(data, make([]byte, 4000)...))
	if err != nil {
		t.Fatal(err)
	}
	put := func(at, n int) func([]byte) {
		return func(frame []byte) { binary.LittleEndian.PutUint32(frame[at:], uint32(n)) }
	}
	first := number(sound[headerSize:])
	for _, c := range []struct {
		want   string
		damage func(frame []byte)
	}{
		{"not a Blosc 1 frame", func(frame []byte) { frame[0] = 5 }},
		{"not a Blosc 1 frame", func(frame []byte) { frame[2] |= flagReserved }},
		{"invalid header", func(frame []byte) { frame[2] |= flagVerbatim }},
		{"invalid header", func(frame []byte) { frame[2] |= 7 << formatShift }},
		{"invalid header", func(frame []byte) { frame[3] = 0 }},
		{"invalid header", func(frame []byte) {
			frame[2], frame[3] = flagVerbatim, 0
			put(4, len(frame)-headerSize)(frame)
		}},
		{"invalid header", put(8, 0)},
		{"invalid header", put(8, 1)},
		{"cut short", put(12, len(sound)+1)},
		{"block 0: lies outside", put(headerSize, 4)},
		{"block 1: lies outside", put(headerSize+4, len(sound)-3)},
		{"block 0: lies outside", put(first, -1)},
		{"does not decode to its 132 bytes", put(8, 132)},
		{"overlaps another", func(frame []byte) {
			for at := headerSize; at < first; at += 4 {
				put(at, first)(frame)
			}
		}},
	} {
		damaged := bytes.Clone(sound)
		c.damage(damaged)
		frame, err := Parse(damaged)
		if err == nil {
			err = frame.Decode(make([]byte, frame.Size))
		}
		if err == nil || !strings.Contains(err.Error(), c.want) {
			t.Errorf("got error %v, want one with %q", err, c.want)
		}
	}
}

func TestAVerbatimFrameMayNameAnyFormat(t *testing.T) {
	data := []byte("too short to compress")
	stored, err := Encoder{Format: LZ4, Level: 5, TypeSize: 1}.Encode(nil, data)
	if err != nil {
		t.Fatal(err)
	}
	stored[2] |= 7 << formatShift
	got := make([]byte, len(data))
	frame, err := Parse(stored)
	if err == nil {
		err = frame.Decode(got)
	}
	if err != nil || !bytes.Equal(got, data) {
		t.Errorf("got %q, %v", got, err)
	}
}

func TestEncodingStaysInABufferWithLittleSlack(t *testing.T) {
	data := bytes.Repeat([]byte("0123456789"), 400_000)
	room := make([]byte, 0, len(data)+len(data)/64)
	frame, err := Encoder{Format: LZ4, Level: 5, Shuffle: ByteShuffle, TypeSize: 4}.Encode(room, data)
	if err != nil || &frame[0] != &room[:1][0] {
		t.Errorf("the frame was moved; error %v", err)
	}
}
