package worker

import (
	"bytes"
	"errors"
	"fmt"

	"github.com/zarrfs/zarrfs/internal/chain"
	"github.com/zarrfs/zarrfs/internal/dtype"
	"github.com/zarrfs/zarrfs/internal/offload/wire"
)

// selfTest decodes a chunk of each format. That shows that this driver, GPU and
// nvCOMP work together, and loads their kernels before a reader is waiting.
func (w *worker) selfTest() (err error) {
	const size, budget = 4096, 1 << 30
	want := bytes.Repeat([]byte("zarrfs tests its GPU. "), size)[:size]
	h := &host{mem: make([]byte, 2*size)}
	l, err := w.newLane(h, newMemory(w.driver, budget))
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, l.memory.free()) }()
	for _, spec := range []chain.Spec{
		{Name: "zstd", Config: []byte(`{"level":1,"checksum":true}`)},
		{Name: "gzip", Config: []byte(`{"level":1}`)},
		{Name: "blosc", Config: []byte(`{"cname":"lz4","clevel":5,"shuffle":1}`)},
	} {
		element := chain.Element{Type: dtype.Type{Kind: dtype.Uint, Size: 2}, Fill: []byte{0, 0}, Rank: 1}
		chain, err := chain.NewV2(element, false, nil, &spec)
		if err != nil {
			return err
		}
		shape := []int64{size / 2}
		encoded, err := chain.Encode(nil, want, shape)
		if err != nil {
			return err
		}
		plan, _ := chain.Plan(encoded, shape)
		if limits := w.compressor.Limits(); !limits.Allow(wire.Decode, plan) {
			continue
		}
		job := wire.Job{Length: int64(copy(h.mem, encoded)), Plan: plan}
		if err := l.decode([]wire.Job{job}); err != nil {
			return fmt.Errorf("decoding %s: %w", spec.Name, err)
		}
		if !bytes.Equal(h.mem[:size], want) {
			return fmt.Errorf("decoding %s gave wrong bytes", spec.Name)
		}
	}
	return nil
}
