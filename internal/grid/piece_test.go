package grid

import (
	"bytes"
	"math/rand/v2"
	"testing"
)

func TestCopiesMoveExactlyTheirRuns(t *testing.T) {
	r := rand.New(rand.NewPCG(1, 1))
	noise := func(size int64) []byte {
		b := make([]byte, size)
		_, _ = rand.NewChaCha8([32]byte{byte(r.Uint32())}).Read(b)
		return b
	}
	for run := int64(1); run < 9000; run += 1 + run/200*r.Int64N(9) {
		d := Dim{Count: 1 + r.Int64N(5), ChunkStride: run + r.Int64N(2)*r.Int64N(99), BufStride: run + r.Int64N(99)}
		p := Piece{ChunkOff: r.Int64N(70), BufOff: r.Int64N(70), Run: run, Dims: []Dim{d}}
		chunk, buf := noise(140+d.Count*d.ChunkStride), noise(140+d.Count*d.BufStride)
		wantChunk, wantBuf := bytes.Clone(chunk), bytes.Clone(buf)
		for c, b := range p.Runs() {
			copy(wantBuf[b:b+run], chunk[c:])
			copy(wantChunk[c:c+run], buf[b:])
		}
		gathered := bytes.Clone(buf)
		p.Gather(gathered, chunk)
		p.Scatter(chunk, buf)
		if !bytes.Equal(gathered, wantBuf) || !bytes.Equal(chunk, wantChunk) {
			t.Fatalf("%+v is copied wrongly", p)
		}
	}
}
