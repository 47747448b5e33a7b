package mount

import (
	"bytes"
	"math"
	"os"
	"slices"
	"syscall"
	"testing"
	"time"

	"github.com/zarrfs/zarrfs/internal/arrays"
	"github.com/zarrfs/zarrfs/internal/store"
	"github.com/zarrfs/zarrfs/internal/store/storetest"
)

// Every test of this package keeps pages wherever a mount of older data would.
func init() { arrays.SettlingTime = 0 }

func withTTL(ttl time.Duration) option { return func(c *settings) { c.store.Catalog.TTL = ttl } }

// mapped returns a file as a new mapping shows it, and whether the mount was asked for it.
func (r *rig) mapped(name string, flags int) (data []byte, asked bool) {
	r.t.Helper()
	f, before := r.open(name, flags), r.store.Stats.BytesServed.Load()
	defer f.close()
	attr, err := f.Stat()
	must(r.t, err)
	data = make([]byte, attr.Size)
	must(r.t, f.Load(data, 0))
	return data, r.store.Stats.BytesServed.Load() != before
}

// keeping returns a mount whose kernel has kept the pages of a.raw, which stays open.
func keeping(t *testing.T, options ...option) (d disk, r *rig, data []byte) {
	d = newDisk(t)
	data = d.addArray("a", "|u1", []int64{8}, []int64{4})
	r = d.mount(options...)
	t.Cleanup(r.open("a.raw", os.O_RDONLY).close)
	r.wantKept(data)
	return d, r, data
}

// wantKept tries again, because a busy machine may not compare the versions in time.
func (r *rig) wantKept(want []byte) {
	r.t.Helper()
	for range 100 {
		got, asked := r.mapped("a.raw", os.O_RDONLY)
		if wantBytes(r.t, "mapped", got, want); !asked {
			return
		}
	}
	r.t.Fatal("the pages are never kept")
}

func TestPagesAreKeptUntilAnyoneChangesTheFile(t *testing.T) {
	writeTo := func(name string, off int64) func(disk, *rig) {
		return func(_ disk, r *rig) {
			f := r.open(name, os.O_WRONLY)
			r.t.Cleanup(f.close)
			f.write([]byte("1234"), off)
		}
	}
	for name, change := range map[string]func(disk, *rig){
		"another program":          func(d disk, _ *rig) { d.put("a/0", "1234") },
		"unsaved, in this file":    writeTo("a.raw", 0),
		"unsaved, in another view": writeTo("a.npy", 128),
	} {
		t.Run(name, func(t *testing.T) {
			d, r, data := keeping(t)
			change(d, r)
			got, _ := r.mapped("a.raw", os.O_RDONLY)
			wantBytes(t, "the first mapping after", got, append([]byte("1234"), data[4:]...))
			r.wantKept(got)
		})
	}
}

func TestAChunkThatCameAndWentIsNotKept(t *testing.T) {
	d, r, data := keeping(t)
	remove := func() { must(t, d.Delete(t.Context(), "a/1", store.Any)) }
	remove()
	f := r.open("a.raw", os.O_RDONLY)
	defer f.close()
	d.put("a/1", "1234")
	got := make([]byte, 8)
	must(t, f.Load(got, 0))
	wantBytes(t, "meanwhile", got[4:], []byte("1234"))
	remove()
	got, _ = r.mapped("a.raw", os.O_RDONLY)
	wantBytes(t, "afterwards", got, append(data[:4], bytes.Repeat([]byte{42}, 4)...))
}

func TestAnOpenWithODirectDropsPages(t *testing.T) {
	_, r, _ := keeping(t, withTTL(time.Hour))
	if _, asked := r.mapped("a.raw", os.O_RDONLY|syscall.O_DIRECT); !asked {
		t.Error("they were kept")
	}
}

func TestWithinTheTTLOnlyOwnWritesAreSeen(t *testing.T) {
	d, r, data := keeping(t, withTTL(math.MaxInt64))
	d.put("a/1", "1234")
	asked := r.faults.Calls(storetest.OpStat)
	f := r.open("a.raw", os.O_RDONLY)
	defer f.close()
	wantBytes(t, "a direct read", f.read(0, 8), data)
	if r.wantKept(data); r.faults.Calls(storetest.OpStat) != asked {
		t.Error("the store was asked for versions")
	}

	w := r.open("a.npy", os.O_WRONLY)
	w.write([]byte("x"), 128+4)
	w.close()
	want := slices.Concat(data[:4], []byte("x234"))
	d.want("a", want)
	r.wantKept(want)
}

func TestAfterTheTTLAnOpenSeesAll(t *testing.T) {
	const ttl = 20 * time.Millisecond
	d, r, data := keeping(t, withTTL(ttl))
	d.put("a/1", "1234")
	time.Sleep(ttl)
	got, _ := r.mapped("a.raw", os.O_RDONLY)
	wantBytes(t, "mapped", got, append(data[:4], "1234"...))
}
