package writeback

import (
	"bytes"
	"fmt"
	"math/rand/v2"
	"sync"
	"testing"

	"golang.org/x/sync/errgroup"

	"github.com/zarrfs/zarrfs/internal/grid"
	"github.com/zarrfs/zarrfs/internal/metadata"
	"github.com/zarrfs/zarrfs/internal/store/memstore"
	"github.com/zarrfs/zarrfs/internal/store/storetest"
)

// randomSpec gives arrays of up to some 100 KB, whose chunks may span several pages.
func randomSpec(rng *rand.Rand) spec {
	s := spec{
		dtype:        []string{"uint8", "uint16", "float64"}[rng.IntN(3)],
		fill:         []string{"0", "42"}[rng.IntN(2)],
		codecs:       []string{"", withZstd}[rng.IntN(2)],
		indexAtStart: rng.IntN(2) == 0,
	}
	rank := []int{0, 1, 1, 2, 2, 2, 3, 3, 4}[rng.IntN(9)]
	sharded := rank > 0 && rng.IntN(2) == 0
	for range rank {
		length := 1 + rng.Int64N([]int64{0, 20000, 160, 30, 12}[rank])
		chunk := length/(1+rng.Int64N(4)) + 1 - rng.Int64N(2)*min(length/4, 1)
		s.shape, s.chunks = append(s.shape, length), append(s.chunks, chunk)
		if sharded {
			s.shards = append(s.shards, chunk*(1+rng.Int64N(3)))
		}
	}
	return s
}

func randomBudget(rng *rand.Rand) int64 { return []int64{1, 32 << 10, 128 << 10, ample}[rng.IntN(4)] }

func randomSpan(rng *rand.Rand, size int64) (off, n int64) {
	if rng.IntN(10) == 0 {
		return 0, size
	}
	off = rng.Int64N(size)
	return off, min(1+rng.Int64N(1+size>>rng.IntN(8)), size-off)
}

func randomBox(rng *rand.Rand, shape []int64) (b grid.Box) {
	for _, length := range shape {
		start := rng.Int64N(length)
		b.Origin, b.Shape = append(b.Origin, start), append(b.Shape, 1+rng.Int64N(length-start))
	}
	return b
}

// model keeps a byte slice in step with a rig.
type model struct {
	*rig
	rng    *rand.Rand
	want   []byte
	failed func() // notes an injected failure
}

// change does one random write to both. After a failure it repeats the write
// without faults, because a failed write may be partly done.
func (m *model) change() {
	off, n := randomSpan(m.rng, m.size)
	p := noise(m.rng, n)
	op := func() error { return m.WriteAt(p, off) }
	switch m.rng.IntN(6) {
	case 0:
		clear(m.want[off : off+n])
		op = func() error { return m.WriteZeros(off, n, nil) }
	case 1:
		p = filled(m.meta)[off : off+n]
		copy(m.want[off:], p)
	case 2:
		box := randomBox(m.rng, m.meta.Shape)
		p = noise(m.rng, m.bytesIn(box.Shape))
		eachElement(m.meta, box, func(inBox, inFile int64) { copy(m.want[inFile:], p[inBox:][:m.item]) })
		op = func() error { return m.WriteBox(p, box) }
	default:
		copy(m.want[off:], p)
	}
	if err := op(); err != nil {
		wantError(m.t, err, errInjected)
		m.store.SetHook(nil)
		m.settle()
		must(m.t, op())
	}
}

func (m *model) check() {
	off, n := randomSpan(m.rng, m.size)
	m.wantRead(m.want[off:off+n], off)

	box := randomBox(m.rng, m.meta.Shape)
	got, want := noise(m.rng, m.bytesIn(box.Shape)), make([]byte, m.bytesIn(box.Shape))
	eachElement(m.meta, box, func(inBox, inFile int64) { copy(want[inBox:], m.want[inFile:][:m.item]) })
	reader := m.base.NewReader()
	defer reader.Close()
	must(m.t, m.ReadBox(m.t.Context(), reader, got, box))
	wantBytes(m.t, "the box", got, want)
}

// misbehave makes a third of the store's changes fail.
func (m *model) misbehave() {
	var mu sync.Mutex
	rng := seeded(m.rng.Int())
	m.store.SetHook(func(op, _ string) error {
		mu.Lock()
		defer mu.Unlock()
		if op != storetest.OpGet && op != storetest.OpStat && rng.IntN(3) == 0 {
			m.failed()
			return errInjected
		}
		return nil
	})
}

func (m *model) run(steps int) {
	for range steps {
		switch m.rng.IntN(16) {
		case 0:
			if err := m.Flush(m.t.Context()); err != nil {
				wantError(m.t, err, errInjected)
			} else {
				m.wantStored(m.want)
			}
		case 1:
			off, n := randomSpan(m.rng, m.size)
			if err := m.FlushRange(m.t.Context(), off, n); err != nil {
				wantError(m.t, err, errInjected)
			}
		case 2:
			m.misbehave()
		case 3:
			m.store.SetHook(nil)
		case 4, 5, 6, 7:
			m.check()
		default:
			m.change()
		}
	}
	m.store.SetHook(nil)
	m.flush()
	m.wantStored(m.want)
	if n, err := m.Unsaved(); n != 0 || err != nil {
		m.t.Errorf("Unsaved() = %d, %v after a Flush", n, err)
	}
}

func runModel(t *testing.T, rng *rand.Rand, meta *metadata.Array, failed func()) {
	t.Helper()
	s, want := memstore.New(), filled(meta)
	for range 2 { // mounts
		m := model{attach(t, s, meta, randomBudget(rng)), rng, want, failed}
		m.run(40)
	}
}

func TestAgreesWithByteSlice(t *testing.T) {
	failed := storetest.Expect(t, "a failure of the store")
	for seed := range 120 {
		t.Run(fmt.Sprint(seed), func(t *testing.T) {
			rng := seeded(seed)
			runModel(t, rng, randomSpec(rng).parse(t), failed)
		})
	}
}

func TestOtherLayoutsAgreeWithByteSlice(t *testing.T) {
	failed := storetest.Expect(t, "a failure of the store")
	for name, meta := range map[string]metadata.Metadata{
		"rectilinear": metadata.ParseV3([]byte(`{"zarr_format":3,"node_type":"array","shape":[50,90],"data_type":"uint16",
			"chunk_grid":{"name":"rectilinear","configuration":{"kind":"inline","chunk_shapes":[[7,[20,2],9],[64,1,40]]}},
			"chunk_key_encoding":{"name":"default"},"fill_value":3,"codecs":[{"name":"bytes","configuration":{"endian":"big"}}]}`)),
		"fortran, null fill": metadata.ParseArrayV2([]byte(`{"zarr_format":2,"shape":[50,90],"chunks":[32,64],"dtype":">i4",
			"order":"F","fill_value":null,"filters":null,"compressor":{"id":"zlib","level":1}}`), nil),
	} {
		t.Run(name, func(t *testing.T) {
			for seed := range 5 {
				runModel(t, seeded(seed), parsed(t, meta), failed)
			}
		})
	}
}

// Each goroutine owns a range of the file, so it knows what it must read there
// whatever the others write and flush, on its pool or another.
func TestConcurrentWritersOnTwoPools(t *testing.T) {
	const writers = 6
	for seed := range 30 {
		t.Run(fmt.Sprint(seed), func(t *testing.T) {
			rng := seeded(seed)
			meta, s := randomSpec(rng).parse(t), memstore.New()
			rigs := []*rig{attach(t, s, meta, randomBudget(rng)), attach(t, s, meta, randomBudget(rng))}
			want := filled(meta)
			var group errgroup.Group
			for i := range int64(writers) {
				lo, hi := meta.Size()*i/writers, meta.Size()*(i+1)/writers
				own := seeded(rng.Int())
				if lo < hi {
					group.Go(func() error { return editRange(rigs[i%2], own, want[lo:hi], lo) })
				}
			}
			must(t, group.Wait())
			rigs[0].wantStored(want)
		})
	}
}

func editRange(r *rig, rng *rand.Rand, want []byte, start int64) error {
	for range 40 {
		off, n := randomSpan(rng, int64(len(want)))
		var err error
		switch part := want[off : off+n]; rng.IntN(8) {
		case 0:
			err = r.Flush(r.t.Context())
		case 1:
			clear(part)
			err = r.WriteZeros(start+off, n, nil)
		case 2, 3, 4:
			var got []byte
			if got, err = r.read(start+off, n); err == nil && !bytes.Equal(got, part) {
				err = fmt.Errorf("read the wrong %d bytes at %d", n, start+off)
			}
		default:
			copy(part, noise(rng, n))
			err = r.WriteAt(part, start+off)
		}
		if err != nil {
			return err
		}
	}
	return r.FlushRange(r.t.Context(), start, int64(len(want)))
}
