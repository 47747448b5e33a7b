package offload_test

import (
	"slices"
	"testing"

	"github.com/zarrfs/zarrfs/internal/chain"
	"github.com/zarrfs/zarrfs/internal/offload/kernels"
)

// zstdBlock returns a block of a type that stands for size bytes.
func zstdBlock(kind, size int, body ...byte) []byte {
	header := kind<<1 | size<<3
	return append([]byte{byte(header), byte(header >> 8), byte(header >> 16)}, body...)
}

func zeros(size int) []byte { return zstdBlock(1, size, 0) }

// oneMatch returns a block of so many literals and then a match of 3 bytes. Offsets up
// to 3 name recent distances, and the others are 3 more than their distance.
func oneMatch(literals, offset int) []byte {
	const oneCodeEach = 0x54
	code := 0
	for offset>>code > 1 {
		code++
	}
	// The offset's leading one is the stream's end mark.
	body := slices.Concat([]byte{byte(literals << 3)}, make([]byte, literals),
		[]byte{1, oneCodeEach, byte(literals), byte(code), 0}, []byte{byte(offset), byte(offset >> 8)}[:1+code/8])
	return zstdBlock(2, len(body), body...)
}

// Random damage seldom lands just beyond a limit, or on a distance that a block inherits.
func TestTheScreensDrawTheCPUsLimits(t *testing.T) {
	screen := compileScreens(t)
	check := func(name, id string, stored []byte, size int64, want bool) {
		o := object{bind(t, chain.Spec{Name: "bytes"}, chain.Spec{Name: id}), stored, size}
		plan, ok := o.chain.Plan(stored, []int64{size})
		if !ok {
			t.Fatalf("%s has no plan", name)
		}
		s := plan.Streams[0]
		sound := screen(s.Format, stored[s.Src:][:s.SrcLen], kernels.Screen{Size: s.SrcLen, Decoded: size, Blocks: s.Blocks})
		if _, err := onCPU(o); sound != want || (err == nil) != want {
			t.Errorf("%s: sound is %v, and the CPU says %v", name, sound, err)
		}
	}

	lowered := oneMatch(0, 3) // one less than the latest distance
	for name, c := range map[string]struct {
		blocks [][]byte
		size   int64
		sound  bool
	}{
		"back to the start":        {[][]byte{zeros(20), oneMatch(2, 3+22)}, 25, true},
		"before the start":         {[][]byte{zeros(20), oneMatch(2, 3+23)}, 25, false},
		"as far as the window":     {[][]byte{zeros(1000), zeros(1000), oneMatch(0, 3+1024)}, 2003, true},
		"beyond the window":        {[][]byte{zeros(1000), zeros(1000), oneMatch(0, 3+1025)}, 2003, false},
		"the first 8, in reach":    {[][]byte{oneMatch(8, 3)}, 11, true},
		"the first 8, too soon":    {[][]byte{oneMatch(7, 3)}, 10, false},
		"the first 8, inherited":   {[][]byte{zeros(6), oneMatch(1, 3)}, 10, false},
		"the first 1, lowered":     {[][]byte{zeros(20), lowered}, 23, false},
		"lowered to 1":             {[][]byte{zeros(20), oneMatch(0, 3+3), lowered, zeros(5), lowered}, 34, true},
		"lowered to 0":             {[][]byte{zeros(20), oneMatch(0, 3+2), lowered, zeros(5), lowered}, 34, false},
		"the second, lowered to 1": {[][]byte{zeros(20), oneMatch(0, 3+2), oneMatch(0, 3+1), oneMatch(1, 2), lowered}, 33, true},
		"the second, lowered to 0": {[][]byte{zeros(20), oneMatch(0, 3+1), oneMatch(0, 3+2), oneMatch(1, 2), lowered}, 33, false},
	} {
		last := slices.Clone(c.blocks[len(c.blocks)-1])
		last[0] |= 1
		header := []byte{0x28, 0xb5, 0x2f, 0xfd, 2 << 6, 0, byte(c.size), byte(c.size >> 8), 0, 0} // with a window of 1 KiB
		check(name, "zstd", slices.Concat(header, slices.Concat(c.blocks[:len(c.blocks)-1]...), last), c.size, c.sound)
	}
	for distance, sound := range []bool{false, true, true, false} {
		check("LZ4", "lz4", []byte{11, 0, 0, 0, 0x20, 7, 7, byte(distance), 0, 0x50, 7, 7, 7, 7, 7}, 11, sound)
	}
}
