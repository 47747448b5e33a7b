package chain

import (
	"encoding/binary"
	"math"
	"math/rand/v2"
	"syscall"
	"testing"
)

const little = `{"name":"bytes","configuration":{"endian":"little"}}`

// workloads are single chunks like those of the benchmark under bench/.
var workloads = []struct {
	name, dtype, codecs string
	shape               []int64
	element             func(dst []byte, i int, r *rand.Rand) []byte
}{
	{"seed", "<f4", `{"name":"zstd","configuration":{"level":0,"checksum":false}}`, []int64{1000, 1000},
		func(dst []byte, _ int, r *rand.Rand) []byte {
			return binary.LittleEndian.AppendUint32(dst, math.Float32bits(r.Float32()))
		}},
	{"field", "<f4", `{"name":"blosc","configuration":{"cname":"lz4","clevel":5,"shuffle":"shuffle"}}`, []int64{721, 1440}, smooth},
	{"smooth", "<f4", `{"name":"zstd"}`, []int64{721, 1440}, smooth},
	{"volume", "<u2", `{"name":"blosc","configuration":{"cname":"zstd","clevel":5,"shuffle":"bitshuffle"}}`, []int64{64, 64, 64},
		func(dst []byte, i int, r *rand.Rand) []byte {
			mean := 300 + 200*math.Sin(float64(i%64)/40)*math.Cos(float64(i/64%64)/50)
			return binary.LittleEndian.AppendUint16(dst, uint16(mean+math.Sqrt(mean)*r.NormFloat64()))
		}},
}

func smooth(dst []byte, i int, r *rand.Rand) []byte {
	x := 280 + 20*math.Sin(float64(i%1440)/200)*math.Cos(float64(i/1440)/100) + 0.1*r.NormFloat64()
	return binary.LittleEndian.AppendUint32(dst, math.Float32bits(float32(x))&^0xff)
}

func eachWorkload(visit func(name string, c *Chain, data []byte, shape []int64)) {
	for _, w := range workloads {
		var data []byte
		r := rand.New(rand.NewPCG(1, 2))
		for i := range product(1, w.shape, MaxValues) {
			data = w.element(data, int(i), r)
		}
		visit(w.name, chainOf(w.dtype, len(w.shape), "["+little+","+w.codecs+"]"), data, w.shape)
	}
}

// measure also reports a rate by CPU time, which a busy machine distorts less.
func measure(b *testing.B, size int, step func() error) {
	b.Helper()
	cpuSeconds := func() float64 {
		var usage syscall.Rusage
		_ = syscall.Getrusage(syscall.RUSAGE_SELF, &usage)
		return float64(usage.Utime.Nano()+usage.Stime.Nano()) / 1e9
	}
	b.SetBytes(int64(size))
	b.ReportAllocs()
	start := cpuSeconds()
	for b.Loop() {
		if err := step(); err != nil {
			b.Fatal(err)
		}
	}
	b.ReportMetric(float64(b.N*size)/1e6/(cpuSeconds()-start), "MB/cpu-s")
}

func BenchmarkChunk(b *testing.B) {
	eachWorkload(func(name string, c *Chain, data []byte, shape []int64) {
		stored := must(c.Encode(nil, data, shape))
		b.Run(name+"/decode", func(b *testing.B) {
			dst := make([]byte, len(data))
			measure(b, len(data), func() error { return c.Decode(dst, stored, shape) })
		})
		b.Run(name+"/encode", func(b *testing.B) {
			measure(b, len(data), func() (err error) {
				stored, err = c.Encode(stored[:0], data, shape)
				return err
			})
			b.ReportMetric(float64(len(stored))/float64(len(data)), "size")
		})
	})
}
