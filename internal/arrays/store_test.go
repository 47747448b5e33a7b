package arrays

import (
	"fmt"
	"runtime"
	"testing"
	"time"

	"github.com/zarrfs/zarrfs/internal/arrayio"
	"github.com/zarrfs/zarrfs/internal/catalog"
	"github.com/zarrfs/zarrfs/internal/stats"
	"github.com/zarrfs/zarrfs/internal/store"
	"github.com/zarrfs/zarrfs/internal/store/memstore"
	"github.com/zarrfs/zarrfs/internal/store/storetest"
	"github.com/zarrfs/zarrfs/internal/writeback"
)

// What other programs' changes do to files is tested in package mount.

var must = storetest.Must

type rig struct {
	*Store
	t     *testing.T
	store *storetest.Faulty
}

func newRig(t *testing.T) rig {
	t.Helper()
	s, counters := &storetest.Faulty{Store: memstore.New()}, new(stats.Counters)
	engine, err := arrayio.NewEngine(arrayio.Config{Device: arrayio.CPU, CacheBytes: 16 << 20, Stats: counters})
	must(t, err)
	pool := writeback.NewPool(writeback.Config{DirtyBytes: 64 << 20, Scratch: t.TempDir()})
	t.Cleanup(func() {
		pool.Close()
		must(t, engine.Close())
	})
	cfg := Config{Catalog: catalog.New(s, nil), Engine: engine, Writes: pool, Scratch: t.TempDir(), Stats: counters}
	return rig{New(cfg), t, s}
}

// line gives an array of bytes a length, and returns it.
func (r rig) line(path string, length int) *Version { return r.chunked(path, length, 4) }

func (r rig) chunked(path string, length, chunk int) *Version {
	r.t.Helper()
	storetest.Put(r.t, r.store, path+"/.zarray", store.Any, fmt.Sprintf(
		`{"zarr_format":2,"shape":[%d],"chunks":[%d],"dtype":"|u1","order":"C","fill_value":0,"compressor":null,"filters":null}`, length, chunk))
	node, err := r.cfg.Catalog.Refresh(r.t.Context(), path)
	must(r.t, err)
	v, err := r.Get(r.t.Context(), node)
	must(r.t, err)
	return v
}

func TestOnlyIdleArraysAreForgotten(t *testing.T) {
	r := newRig(t)
	r.line("idle", 8)
	open := r.line("open", 8)
	must(t, r.line("written", 8).WriteAt([]byte{1}, 0))
	r.recent.Purge()
	remembered := func() int {
		r.mu.Lock()
		defer r.mu.Unlock()
		return len(r.byPath)
	}
	for try := 0; remembered() > 2 && try < 1000; try++ {
		runtime.GC()
		time.Sleep(time.Millisecond)
	}
	if remembered() != 2 || r.find("idle") != nil || r.line("open", 8) != open {
		t.Errorf("the table has %v", r.byPath)
	}
	r.Drain(t.Context())
	storetest.WantObject(t, r.store, "written/0", []byte{1, 0, 0, 0})
}

func TestCommitsShareLooksAtTheMetadata(t *testing.T) {
	const chunks = 1000
	r, looks := newRig(t), make(chan struct{}, 10*chunks)
	v := r.line("a", 4*chunks)
	r.store.SetHook(func(_, key string) error {
		if key == "a/.zarray" {
			looks <- struct{}{}
		}
		return nil
	})
	for i := range int64(chunks) {
		must(t, v.WriteAt([]byte{1}, 4*i))
	}
	must(t, v.Commit(t.Context(), 0, 4*chunks))
	if len(looks) == 0 || len(looks) > chunks/10 {
		t.Errorf("%d looks for %d chunks", len(looks), chunks)
	}
}

func TestAnAppendLeavesChunksCached(t *testing.T) {
	r := newRig(t)
	storetest.Put(t, r.store, "a/0", store.Any, "abcd")
	for _, length := range []int{8, 12} {
		reader, got := r.line("a", length).NewReader(), make([]byte, 4)
		must(t, reader.ReadAt(t.Context(), got, 0))
		reader.Close()
		if decoded := r.cfg.Stats.BytesDecodedCPU.Load(); string(got) != "abcd" || decoded != 4 {
			t.Errorf("read %q, having decoded %d bytes", got, decoded)
		}
	}
}

func TestReadsAreLentAgainAfterACommit(t *testing.T) {
	const size = 64 << 10
	r := newRig(t)
	v := r.chunked("a", size, size)
	reader := v.NewReader()
	defer reader.Close()
	lent := func() bool {
		var loan arrayio.Loan
		defer loan.Release()
		p := make([]byte, size)
		must(t, reader.Lend(t.Context(), p, 0, &loan))
		if first := loan.Slices(p)[0][0]; first != 7 {
			t.Errorf("read %d", first)
		}
		return p[0] == 0
	}
	must(t, v.WriteAt([]byte{7}, 0))
	unsaved := lent()
	must(t, v.Commit(t.Context(), 0, size))
	if saved := lent(); unsaved || !saved {
		t.Errorf("lent while unsaved: %t; afterwards: %t", unsaved, saved)
	}
}
