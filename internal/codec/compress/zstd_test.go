package compress

import (
	"bytes"
	"encoding/binary"
	"math"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/klauspost/compress/zstd"
	"golang.org/x/sys/cpu"
)

var (
	library        = must(zstd.NewReader(nil, zstd.WithDecoderConcurrency(1), zstd.WithDecodeAllCapLimit(true)))
	libraryEncoder = must(zstd.NewWriter(nil, zstd.WithEncoderConcurrency(1), zstd.WithEncoderCRC(false)))
	hasFastPath    = cpu.X86.HasBMI2
)

func must[T any](v T, err error) T {
	if err != nil {
		panic(err)
	}
	return v
}

func uniformFloats(r *rand.Rand, size int) (data []byte) {
	for len(data) < size {
		data = binary.LittleEndian.AppendUint32(data, math.Float32bits(r.Float32()))
	}
	return data[:size]
}

// skewedBytes changes its alphabet from block to block, down to none at all.
func skewedBytes(r *rand.Rand, size int) []byte {
	data, spread := make([]byte, size), 0.0
	for i := range data {
		if i%maxBlockSize == 0 {
			spread = []float64{0, 0.4, 3, 20, 1e4}[r.IntN(5)]
		}
		data[i] = byte(int(r.ExpFloat64() * spread))
	}
	return data
}

func TestNoiseFramesAgreeWithTheLibrary(t *testing.T) {
	r := rand.New(rand.NewPCG(1, 1))
	for i := range 40 {
		size := minNoiseSize + r.IntN(5*maxBlockSize)
		if i < 8 { // a last block that is whole, or nearly nothing
			size = 2*maxBlockSize + []int{0, 1, 1023, 1024}[i/2]
		}
		data := []func(*rand.Rand, int) []byte{uniformFloats, skewedBytes}[i%2](r, size)
		frame := appendNoise([]byte{7}, data, i%3 == 0)[1:]
		got, err := library.DecodeAll(frame, make([]byte, 0, size))
		if err != nil || !bytes.Equal(got, data) {
			t.Fatalf("case %d: the library misreads our frame: %v", i, err)
		}
		clear(got)
		if n, err := DecodeZstd(got, frame); err != nil || !bytes.Equal(got[:n], data) {
			t.Fatalf("case %d: we misread our frame: %v", i, err)
		}
	}
}

// The library's encoder, unlike ours, lets a block reuse the table before it.
func TestNoiseFromTheLibrary(t *testing.T) {
	data := uniformFloats(rand.New(rand.NewPCG(2, 2)), 9*maxBlockSize+5000)
	e := must(zstd.NewWriter(nil, zstd.WithEncoderLevel(zstd.SpeedFastest), zstd.WithAllLitEntropyCompression(true)))
	frame, treeless := e.EncodeAll(data, nil), false
	f, _ := walkFrame(frame, func(b zstdBlock) { treeless = treeless || b.kind == typeTreeless })
	if !treeless || f.minSize != f.maxSize {
		t.Fatal("the frame is not of the kind to be tested")
	}
	got := make([]byte, len(data))
	if ok := decodeNoise(got, frame); ok != hasFastPath || ok && !bytes.Equal(got, data) {
		t.Errorf("decodeNoise is wrong, and says %v", ok)
	}
}

// withMatches has the library compress noise with a few repeats, some of them
// adjacent, overlapping or at a recent distance.
func withMatches(r *rand.Rand, size int) (data, frame []byte) {
	data = uniformFloats(r, size)
	distances := []int{1, 4, 8, 1 + r.IntN(40), 1 + r.IntN(300), 1 + r.IntN(300)}
	for start := 0; start+2000 < size; start += maxBlockSize {
		at := start + 301 // while the encoder still looks closely
		for range 1 + r.IntN(9) {
			length := 8 + r.IntN(90)
			copyMatch(data[:at+length], at, distances[r.IntN(len(distances))])
			at += length + r.IntN(2)*r.IntN(70)
		}
	}
	return data, libraryEncoder.EncodeAll(data, nil)
}

func TestNoiseWithMatches(t *testing.T) {
	r, taken := rand.New(rand.NewPCG(5, 5)), 0
	for i := range 200 {
		data, frame := withMatches(r, maxBlockSize+5000)
		if got := make([]byte, len(data)); decodeNoise(got, frame) {
			if taken++; !bytes.Equal(got, data) {
				t.Fatalf("case %d: wrong bytes", i)
			}
		}
		for range 10 { // the sequences come last
			damaged := bytes.Clone(frame)
			damaged[len(frame)-1-r.IntN(16)] ^= 1 << r.IntN(8)
			checkNoiseDecoder(t, damaged, len(data))
		}
	}
	if hasFastPath && taken < 150 {
		t.Errorf("the fast path took only %d frames", taken)
	}
}

// checkNoiseDecoder requires that the fast path accept only what the library does.
func checkNoiseDecoder(t *testing.T, frame []byte, size int) {
	t.Helper()
	got := make([]byte, size)
	if !decodeNoise(got, frame) {
		return
	}
	if want, err := library.DecodeAll(frame, make([]byte, 0, size)); err != nil || !bytes.Equal(got, want) {
		t.Errorf("the fast path and the library differ: %v", err)
	}
}

func TestDamagedNoise(t *testing.T) {
	r := rand.New(rand.NewPCG(3, 3))
	const size = maxBlockSize + 2000
	frame := appendNoise(nil, uniformFloats(r, size), false)
	for i := range 1500 {
		damaged := bytes.Clone(frame)
		at := []int{r.IntN(120), len(frame) - 1 - r.IntN(2000), r.IntN(len(frame))}[i%3]
		damaged[at] ^= 1 << r.IntN(8)
		checkNoiseDecoder(t, damaged, size)
	}
}

func FuzzNoise(f *testing.F) {
	data := make([]byte, minNoiseSize) // nearly all zeros, for a short frame
	for i := 0; i < len(data); i += 97 {
		data[i] = byte(i)
	}
	f.Add(appendNoise(nil, data, false))
	_, matched := withMatches(rand.New(rand.NewPCG(6, 6)), len(data))
	f.Add(matched)
	f.Fuzz(func(t *testing.T, frame []byte) { checkNoiseDecoder(t, frame, len(data)) })
}

func TestOnlyNoiseSkipsTheSearchForMatches(t *testing.T) {
	r := rand.New(rand.NewPCG(4, 4))
	noise := uniformFloats(r, 4_000_000)
	if !isNoise(noise) {
		t.Error("uniform floats are not taken for noise")
	}
	var palette, holes []byte
	for len(palette) < 1<<20 {
		palette = append(palette, noise[4*r.IntN(1000):][:4]...)
		holes = append(holes, noise[len(holes):][:4]...)
		if r.IntN(500) == 0 {
			holes = append(holes, make([]byte, 100)...)
		}
	}
	for name, data := range map[string][]byte{
		"repeated rows":    bytes.Repeat(noise[:4000], 100),
		"a repeated plane": bytes.Repeat(noise[:1_000_004], 2),
		"padding":          slices.Concat(noise, make([]byte, 10_000)),
		"few values":       palette,
		"masked values":    holes,
	} {
		if isNoise(data) {
			t.Errorf("%s: taken for noise", name)
		}
	}
}
