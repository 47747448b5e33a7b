package huffman

import (
	"bytes"
	"math/rand/v2"
	"testing"

	"github.com/klauspost/compress/huff0"
)

func TestAgainstTheLibraryAndPortableCode(t *testing.T) {
	fast, vectors := useAssembly, useVectors
	defer func() { useAssembly, useVectors = fast, vectors }()
	r := rand.New(rand.NewPCG(1, 1))
	for range 200 {
		data, spread := make([]byte, 4*minSize+r.IntN(120<<10)), 1+30*r.Float64()*r.Float64()
		for i := range data {
			data[i] = byte(int(r.ExpFloat64() * spread))
		}
		useAssembly, useVectors = false, false
		portable, _ := new(Encoder).Append(nil, data)
		useAssembly = fast
		scalar, _ := new(Encoder).Append(nil, data)
		useVectors = vectors
		coded, ok := new(Encoder).Append(nil, data)
		if !ok || !bytes.Equal(coded, portable) || !bytes.Equal(scalar, portable) {
			t.Fatalf("the encoders differ on %d bytes", len(data))
		}
		table, rest, err := huff0.ReadTable(coded, nil)
		if err != nil {
			t.Fatal(err)
		}
		got, err := table.Decoder().Decompress4X(make([]byte, 0, len(data)), rest)
		if err != nil || !bytes.Equal(got, data) {
			t.Fatalf("the library misreads %d bytes: %v", len(data), err)
		}
		clear(got)
		if ok := Decode(coded, []Block{{End: len(coded), Dst: got}}); ok != fast || ok && !bytes.Equal(got, data) {
			t.Fatalf("Decode misreads %d bytes, and says %v", len(data), ok)
		}
	}
}

func TestATableIsReplacedWhenTheDataChanges(t *testing.T) {
	r, e := rand.New(rand.NewPCG(2, 2)), new(Encoder)
	for _, first := range []byte{0, 0, 0, 0, 100, 100, 100, 0} {
		data := make([]byte, 128<<10)
		for i := range data {
			data[i] = first + byte(r.ExpFloat64()*8)
		}
		fresh, _ := new(Encoder).Append(nil, data)
		if coded, ok := e.Append(nil, data); !ok || len(coded) > len(fresh)*102/100 {
			t.Errorf("coded in %d bytes, and with a new table in %d", len(coded), len(fresh))
		}
	}
}
