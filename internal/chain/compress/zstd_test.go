package compress

import (
	"bytes"
	"encoding/binary"
	"math"
	"math/rand/v2"
	"slices"
	"sync/atomic"
	"testing"

	"github.com/klauspost/compress/zstd"
)

var (
	library        = must(zstd.NewReader(nil, zstd.WithDecoderConcurrency(1), zstd.WithDecodeAllCapLimit(true)))
	libraryEncoder = must(zstd.NewWriter(nil, zstd.WithEncoderConcurrency(1), zstd.WithEncoderCRC(false)))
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

// noiseFrame codes any data as if it were noise.
func noiseFrame(dst, src []byte, checksum bool) []byte {
	dst, _ = appendNoise(dst, src, checksum, func([]byte, int) bool { return true })
	return dst
}

func TestNoiseFramesAgreeWithTheLibrary(t *testing.T) {
	r := rand.New(rand.NewPCG(1, 1))
	for i := range 40 {
		size := minNoiseSize + r.IntN(5*maxBlockSize)
		if i < 8 { // a last block that is whole, or nearly nothing
			size = 2*maxBlockSize + []int{0, 1, 1023, 1024}[i/2]
		}
		data := []func(*rand.Rand, int) []byte{uniformFloats, skewedBytes}[i%2](r, size)
		frame := noiseFrame([]byte{7}, data, i%3 == 0)[1:]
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
	if ok := decodeSimple(got, frame, new(atomic.Int64)); !ok || !bytes.Equal(got, data) {
		t.Errorf("decodeSimple is wrong, and says %v", ok)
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
		if got := make([]byte, len(data)); decodeSimple(got, frame, new(atomic.Int64)) {
			if taken++; !bytes.Equal(got, data) {
				t.Fatalf("case %d: wrong bytes", i)
			}
		}
		for range 10 { // the sequences come last
			damaged := bytes.Clone(frame)
			damaged[len(frame)-1-r.IntN(16)] ^= 1 << r.IntN(8)
			checkSimpleDecoder(t, damaged, len(data))
		}
	}
	if taken < 150 {
		t.Errorf("the fast path took only %d frames", taken)
	}
}

// withRuns returns runs and repeats, between literals of every kind.
func withRuns(r *rand.Rand, size int) []byte {
	literals, data := skewedBytes(r, size), make([]byte, 0, size)
	meanLiterals, meanRun := 1<<r.IntN(10), 64<<r.IntN(10)
	for len(data) < size {
		data = append(data, literals[len(data):min(size, len(data)+1+r.IntN(2*meanLiterals))]...)
		at := len(data)
		data = data[:min(size, at+r.IntN(2*meanRun))]
		copyMatch(data, at, min(at, []int{1, 2, 4, 1 + r.IntN(64), 1 + r.IntN(at)}[r.IntN(5)]))
	}
	return data
}

func TestRunsAgreeWithTheLibrary(t *testing.T) {
	r, taken := rand.New(rand.NewPCG(7, 7)), 0
	var encoders []*zstd.Encoder
	for level := zstd.SpeedFastest; level <= zstd.SpeedBetterCompression; level++ {
		encoders = append(encoders, must(zstd.NewWriter(nil, zstd.WithEncoderLevel(level), zstd.WithEncoderConcurrency(1), zstd.WithEncoderCRC(level == zstd.SpeedFastest))))
	}
	for i := range 120 {
		data := withRuns(r, minNoiseSize+r.IntN(3*maxBlockSize))
		frame := encoders[i%len(encoders)].EncodeAll(data, nil)
		if got := make([]byte, len(data)); decodeSimple(got, frame, new(atomic.Int64)) {
			if taken++; !bytes.Equal(got, data) {
				t.Fatalf("case %d: wrong bytes", i)
			}
		}
		for range 20 {
			damaged := bytes.Clone(frame)
			damaged[r.IntN(len(frame))] ^= 1 << r.IntN(8)
			checkSimpleDecoder(t, damaged, len(data))
		}
	}
	if taken < 100 {
		t.Errorf("the fast path took only %d frames", taken)
	}
}

// Encoders seldom put so many sequences in a block that their count takes three bytes.
func TestTheLongestCountOfSequences(t *testing.T) {
	const count, runBlocks = 0x7f00 + 10, 12
	literals := uniformFloats(rand.New(rand.NewPCG(9, 9)), count)
	// Each sequence is one literal and three copies of it, and so takes no bits.
	block := slices.Concat(make([]byte, 3), literals, []byte{255, 10, 0, 0x54, 1, 0, 0, 1})
	putLittleEndian(block[:3], count<<4|3<<2|typeRaw)
	got := make([]byte, 4*count+runBlocks*maxBlockSize)
	frame := appendFrameHeader(nil, nil, len(got), false)
	appendBlock := func(header int, content []byte) {
		frame = append(append(frame, byte(header), byte(header>>8), byte(header>>16)), content...)
	}
	appendBlock(len(block)<<3|typeCompressed<<1, block)
	for i := 1; i <= runBlocks; i++ {
		appendBlock(maxBlockSize<<3|typeRLE<<1|i/runBlocks, []byte{byte(i)})
	}
	if want := must(library.DecodeAll(frame, make([]byte, 0, len(got)))); !decodeSimple(got, frame, new(atomic.Int64)) || !bytes.Equal(got, want) {
		t.Error("the fast path refuses the frame, or misreads it")
	}
}

// checkSimpleDecoder requires that the fast path accept only what the library does.
func checkSimpleDecoder(t *testing.T, frame []byte, size int) {
	t.Helper()
	got := make([]byte, size)
	if !decodeSimple(got, frame, new(atomic.Int64)) {
		return
	}
	if want, err := library.DecodeAll(frame, make([]byte, 0, size)); err != nil || !bytes.Equal(got, want) {
		t.Errorf("the fast path and the library differ: %v", err)
	}
}

func TestDamagedNoise(t *testing.T) {
	r := rand.New(rand.NewPCG(3, 3))
	const size = maxBlockSize + 2000
	frame := noiseFrame(nil, uniformFloats(r, size), false)
	for i := range 1500 {
		damaged := bytes.Clone(frame)
		at := []int{r.IntN(120), len(frame) - 1 - r.IntN(2000), r.IntN(len(frame))}[i%3]
		damaged[at] ^= 1 << r.IntN(8)
		checkSimpleDecoder(t, damaged, size)
	}
}

func FuzzSimple(f *testing.F) {
	data := make([]byte, minNoiseSize) // nearly all zeros, for a short frame
	for i := 0; i < len(data); i += 97 {
		data[i] = byte(i)
	}
	f.Add(noiseFrame(nil, data, false))
	_, matched := withMatches(rand.New(rand.NewPCG(6, 6)), len(data))
	f.Add(matched)
	for seed := range uint64(12) {
		f.Add(libraryEncoder.EncodeAll(withRuns(rand.New(rand.NewPCG(seed, 8)), len(data)), nil))
	}
	f.Fuzz(func(t *testing.T, frame []byte) { checkSimpleDecoder(t, frame, len(data)) })
}

func TestOnlyNoiseSkipsTheSearchForMatches(t *testing.T) {
	r := rand.New(rand.NewPCG(4, 4))
	noise := uniformFloats(r, 4_000_000)
	if _, ok := appendIfNoise(nil, noise, false); !ok {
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
		if frame, ok := appendIfNoise([]byte{7}, data, false); ok || !bytes.Equal(frame, []byte{7}) {
			t.Errorf("%s: taken for noise", name)
		}
	}
}

// withCopies is a row repeated with a few changes: its matches are long, and none is a run.
func withCopies(r *rand.Rand, size int) []byte {
	data := bytes.Repeat(skewedBytes(r, 4096), size/4096)
	for range size / 100 {
		data[r.IntN(size)]++
	}
	return data
}

func TestFramesWithoutRunsAreSoonLeftToTheLibrary(t *testing.T) {
	const size, rounds = 256 << 10, 600
	r, credit := rand.New(rand.NewPCG(9, 9)), new(atomic.Int64)
	taken := func(data []byte) (n int) {
		frame, dst := must(EncodeZstd(nil, data, 3, false)), make([]byte, len(data))
		for range rounds {
			if decodeSimple(dst, frame, credit) {
				n++
			}
		}
		return n
	}
	if copies, runs := taken(withCopies(r, size)), taken(withLongRuns(r, size)); copies == 0 || copies > rounds/100 || runs < rounds/2 {
		t.Errorf("of %d each, it decoded %d frames of copies and then %d of runs", rounds, copies, runs)
	}
}

func withLongRuns(r *rand.Rand, size int) (data []byte) {
	for len(data) < size {
		data = append(data, bytes.Repeat([]byte{byte(r.Uint32())}, 1+r.IntN(300))...)
	}
	return data[:size]
}

func BenchmarkZstdDecode(b *testing.B) {
	const size = 256 << 10
	library := must(zstd.NewReader(nil, zstd.WithDecoderConcurrency(1)))
	defer library.Close()
	for name, fill := range map[string]func(*rand.Rand, int) []byte{"noise": uniformFloats, "runs": withLongRuns, "copies": withCopies} {
		frame, dst := must(EncodeZstd(nil, fill(rand.New(rand.NewPCG(1, 1)), size), 3, false)), make([]byte, size, size+ZstdSlack)
		for who, decode := range map[string]func(){
			"ours":    func() { must(DecodeZstdWithSlack(dst, frame)) },
			"library": func() { must(library.DecodeAll(frame, dst[:0])) },
		} {
			b.Run(name+"/"+who, func(b *testing.B) {
				for b.SetBytes(size); b.Loop(); {
					decode()
				}
			})
		}
	}
}

func TestRandomFloatsAreNoiseAndNoisyIntegersAreNot(t *testing.T) {
	r := rand.New(rand.NewPCG(11, 11))
	for i := range 10 {
		if _, ok := appendIfNoise(nil, uniformFloats(r, 4<<20), false); !ok {
			t.Errorf("chunk %d of random floats is left to the slow encoder", i)
		}
		// Matches of four and five bytes make these a tenth smaller.
		var image []byte
		for range 512 * 512 {
			image = binary.LittleEndian.AppendUint16(image, uint16(2000+20*r.NormFloat64()))
		}
		if _, ok := appendIfNoise(nil, image, false); ok {
			t.Errorf("image %d is taken for noise", i)
		}
	}
}
