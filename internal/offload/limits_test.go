package offload_test

import (
	"bytes"
	"errors"
	"log/slog"
	"strings"
	"testing"

	"github.com/zarrfs/zarrfs/internal/chain"
	"github.com/zarrfs/zarrfs/internal/mem"
	"github.com/zarrfs/zarrfs/internal/offload"
	"github.com/zarrfs/zarrfs/internal/offload/gputest"
	"github.com/zarrfs/zarrfs/internal/offload/wire"
)

func TestNVCOMPIsGivenNothingBeyondItsLimits(t *testing.T) {
	const longest, longestCompressed = 8192, 4096
	gpu := &gputest.GPU{Limits: &wire.Limits{chain.LZ4: {Decode: longest, Compress: longestCompressed}}}
	r := newRig(t, gpu.Config())
	for _, c := range []struct {
		codec               string
		size                int64
		decodes, compresses bool
	}{
		{"lz4", longestCompressed, true, true}, {"lz4", longest, true, false}, {"lz4", longest + 1, false, false}, {"zstd", 100, false, false},
	} {
		values, shape := bytes.Repeat([]byte{7}, int(c.size)), []int64{c.size}
		codecs := bind(t, chain.Spec{Name: "bytes"}, chain.Spec{Name: c.codec})
		stored, err := codecs.Encode(nil, values, shape)
		if err != nil {
			t.Fatal(err)
		}
		plan, _ := codecs.Plan(stored, shape)
		got, err := r.onGPU(t, object{codecs, stored, c.size})
		if (err == nil && bytes.Equal(got, values)) != c.decodes || r.client.Decodes(plan) != c.decodes {
			t.Errorf("%+v: decoding gave %v", c, err)
		}
		buf := r.memory.TryAlloc(2 * c.size)
		streams := []chain.Stream{{Format: plan.Streams[0].Format, SrcLen: int64(copy(buf.Bytes, values))}}
		if _, err := r.client.Compress(offload.Job{Buffer: buf, Length: c.size, Plan: chain.Plan{Streams: streams}}); (err == nil) != c.compresses {
			t.Errorf("%+v: compressing gave %v", c, err)
		}
		r.memory.Free(buf)
	}
	if s := r.client.Status(); s.Fallbacks != 0 || s.Restarts != 0 {
		t.Errorf("a batch failed: %+v", s)
	}
}

func TestAnExclusiveGPUIsTakenOnlyOnRequest(t *testing.T) {
	gpu := &gputest.GPU{Exclusive: true}
	arena, err := mem.NewArena(1, true)
	if err != nil {
		t.Fatal(err)
	}
	defer mem.New[struct{}](arena).Close()
	cfg := gpu.Config()
	cfg.Yield = true
	client, err := offload.Start(cfg, arena, slog.New(slog.DiscardHandler), func() {})
	if err != nil {
		t.Fatal(err)
	}
	defer client.Close()
	if err := client.Wait(t.Context()); !errors.Is(err, offload.ErrUnavailable) || !strings.Contains(err.Error(), "--device gpu") {
		t.Errorf("got %v", err)
	}
	if err := newRig(t, gpu.Config()).client.Wait(t.Context()); err != nil || gpu.Contexts.Load() != 1 {
		t.Errorf("got %v and %d contexts", err, gpu.Contexts.Load())
	}
}
