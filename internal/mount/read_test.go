package mount

import (
	"context"
	"errors"
	"io"
	"os"
	"slices"
	"strings"
	"sync"
	"syscall"
	"testing"

	"github.com/hanwen/go-fuse/v2/fuse"

	"github.com/zarrfs/zarrfs/internal/mem"
	"github.com/zarrfs/zarrfs/internal/store"
	"github.com/zarrfs/zarrfs/internal/store/storetest"
	"github.com/zarrfs/zarrfs/internal/vfs"
)

func TestReadsAgainstModel(t *testing.T) {
	for seed := range 100 {
		random, d := seeded(seed), newDisk(t)
		shape, chunks := []int64{}, []int64{}
		for range random.IntN(5) {
			shape, chunks = append(shape, random.Int64N(9)), append(chunks, 1+random.Int64N(6))
		}
		dtype := []string{"|u1", "<u2", "<u4", "<u8"}[random.IntN(4)]
		d.addArray("a", dtype, shape, chunks)
		for _, key := range d.keys("a") {
			if key != "a/.zarray" && random.IntN(5) == 0 {
				must(t, d.Delete(t.Context(), key, store.Any))
			}
		}
		r, data := d.mount(readOnly), d.elements("a")
		for name, want := range map[string][]byte{"a.raw": data, "a.npy": slices.Concat(npyHeader(128, dtype, false, shape...), data)} {
			r.want(name, want)
			f := r.open(name, os.O_RDONLY)
			for range 20 {
				off, p := random.IntN(len(want)+10), make([]byte, 1+random.IntN(len(want)+10))
				n, err := f.ReadAt(p, int64(off))
				if err != nil && !errors.Is(err, io.EOF) {
					t.Fatalf("seed %d: %v", seed, err)
				}
				wantBytes(t, name, p[:n], want[min(off, len(want)):min(off+len(p), len(want))])
			}
			f.close()
		}
		r.unmount()
	}
}

func TestViewsShareOneCache(t *testing.T) {
	d := newDisk(t)
	data := d.addSmallArray("a")
	r := d.mount(readOnly)
	r.want("a.raw", data)
	counters := r.store.Stats
	decoded := counters.BytesDecodedCPU.Load()
	served := len(data) + len(r.read("a.npy")) + len(r.read("group.nc"))
	if got := counters.BytesDecodedCPU.Load(); got != decoded || decoded == 0 {
		t.Errorf("decoded %d bytes for one view and %d for three", decoded, got)
	}
	if got := counters.BytesServed.Load(); got != int64(served) {
		t.Errorf("counted %d bytes served, want %d", got, served)
	}
}

func TestDamagedChunkFailsAlone(t *testing.T) {
	d := newDisk(t)
	data := d.addArray("a", "|u1", []int64{300}, []int64{100})
	d.put("a/1", "short")
	r := d.mount(readOnly)
	f := r.open("a.raw", os.O_RDONLY)
	defer f.close()
	for off := range int64(5) {
		_, err := f.ReadAt(make([]byte, 200), off)
		wantError(t, err, syscall.EIO)
	}
	wantBytes(t, "first chunk", f.read(0, 100), data[:100])
	wantBytes(t, "last chunk", f.read(200, 100), data[200:])
	r.wantLogged("level=ERROR", 1)
	wantLines(t, r.store.Stats.Errors(), `"a/1"`)
}

func TestStoreErrnoIsNotPassedOn(t *testing.T) {
	d := newDisk(t)
	d.addSmallArray("a")
	r := d.mount(readOnly)
	f := r.open("a.raw", os.O_RDONLY)
	defer f.close()
	r.fail(syscall.EACCES, storetest.OpGet)
	_, err := f.ReadAt(make([]byte, 1), 0)
	wantError(t, err, syscall.EIO)
}

func TestOpenSeesAnotherProgramsChanges(t *testing.T) {
	d := newDisk(t)
	old := d.addArray("a", "|u1", []int64{100}, []int64{10})
	r := d.mount(readOnly)
	before, groupBefore := r.open("a.raw", os.O_RDONLY), r.read("group.safetensors")
	defer before.close()
	r.want("a.raw", old)

	d.put("a/3", "0123456789")
	copy(old[30:], "0123456789")
	r.want("a.raw", old)

	d.put("a/.zarray", strings.Replace(string(d.get("a/.zarray")), "[100]", "[105]", 1))
	if got := r.read("group.safetensors"); len(got) != len(groupBefore)+5 {
		t.Errorf("the group's file went from %d to %d bytes", len(groupBefore), len(got))
	}
	r.want("a.raw", append(slices.Clone(old), 42, 42, 42, 42, 42))
	if attr, err := before.Stat(); err != nil || attr.Size != 100 {
		t.Errorf("an open file has size %d, error %v", attr.Size, err)
	}
	wantBytes(t, "the open file", before.read(0, 100), old)

	r.read("a.json")
	d.put("a/.zattrs", `{"units": "kelvin"}`)
	if text := string(r.read("a.json")); !strings.Contains(text, "kelvin") {
		t.Errorf("a.json is out of date: %s", text)
	}

	must(t, d.DeletePrefix(t.Context(), "a"))
	_, err := r.Open("a.npy", os.O_RDONLY)
	wantError(t, err, syscall.ENOENT)
	wantLines(t, r.store.Stats.Errors())
}

func TestOpenOfArrayThatKeepsChanging(t *testing.T) {
	d := newDisk(t)
	d.addArray("a", "|u1", []int64{10}, []int64{10})
	r := d.mount(readOnly)
	changed := storetest.Expect(t, "a change of shape")
	r.faults.SetHook(func(op, key string) error {
		if op == storetest.OpGet && key == "a/.zarray" {
			if before, after, ok := strings.Cut(string(d.get(key)), `"shape":[1`); ok {
				d.put(key, before+`"shape":[11`+after)
				changed()
			}
		}
		return nil
	})
	r.open("a.raw", os.O_RDONLY).close()
	r.open("a.json", os.O_RDONLY).close()
}

func TestViewThatDependsOnChunks(t *testing.T) {
	d := newDisk(t)
	d.put("s/.zarray", `{"zarr_format": 2, "shape": [1], "chunks": [1], "dtype": "|O", "order": "C",
		"fill_value": "", "filters": [{"id": "vlen-utf8"}], "compressor": null}`)
	r := d.mount(readOnly)
	for _, text := range []string{"one", "two", "three"} {
		d.put("s/0", "\x01\x00\x00\x00"+string(rune(len(text)))+"\x00\x00\x00"+text)
		r.want("s.jsonl", []byte(`"`+text+"\"\n"))
	}

	d.put("s/0", "damaged")
	_, err := r.Open("s.jsonl", os.O_RDONLY)
	wantError(t, err, syscall.EIO)
	r = d.mount(readOnly)
	if _, err := r.Stat("s.jsonl"); err != nil {
		t.Errorf("a long listing would fail: %v", err)
	}
	_, err = r.Open("s.jsonl", os.O_RDONLY)
	wantError(t, err, syscall.EIO)
	must(t, d.Delete(t.Context(), "s/0", store.Any))
	r.want("s.jsonl", []byte("\"\"\n"))
}

func TestViewsAreBuiltOnce(t *testing.T) {
	d := newDisk(t)
	d.addSmallArray("g/a")
	r := d.mount(readOnly)
	var first, again fuse.EntryOut
	for _, out := range []*fuse.EntryOut{&first, &again} {
		r.read("group.nc")
		r.server.Lookup(nil, &fuse.InHeader{NodeId: fuse.FUSE_ROOT_ID}, "group.nc", out)
	}
	if first.Generation == 0 || again.Generation != first.Generation {
		t.Errorf("an unchanged group has had the generations %d and %d", first.Generation, again.Generation)
	}
}

func TestSignalDuringOpenHidesNoChange(t *testing.T) {
	outdated := func(context.Context) error { return vfs.ErrOutdated }
	if status := newDisk(t).mount(readOnly).server.serve(signalled(), &fuse.InHeader{}, "open", "a.raw", outdated); status != fuse.Status(syscall.ESTALE) {
		t.Fatalf("got %v", status)
	}
}

func TestPanicBecomesEIO(t *testing.T) {
	d := newDisk(t)
	data := d.addSmallArray("a")
	r := d.mount(readOnly)
	if errno := r.server.serve(nil, &fuse.InHeader{}, "read", "a.raw", func(context.Context) error { panic("broken") }); errno != fuse.EIO {
		t.Errorf("got %v", errno)
	}
	wantLines(t, r.store.Stats.Errors(), "panic: broken")
	r.want("a.raw", data)
}

func TestReadOnlyMount(t *testing.T) {
	d := newDisk(t)
	d.addSmallArray("a")
	r := d.mount(readOnly, allowDelete)
	for _, err := range []error{
		r.WriteFile("a.raw", nil), r.WriteFile("new.npy", nil), r.Mkdir("g"), r.Unlink("a.raw"), r.Rename("a.raw", "b.raw"),
		r.Setattr("a.raw", fuse.SetAttrInCommon{Valid: fuse.FATTR_SIZE}),
	} {
		wantError(t, err, syscall.EROFS)
	}
}

func TestIOModes(t *testing.T) {
	d := newDisk(t)
	d.addSmallArray("small")
	d.put("large/.zarray", strings.Replace(string(d.get("small/.zarray")), "[15,20]", "[15000,2000]", 1))
	for _, c := range []struct {
		mode      IOMode
		name      string
		flags     int
		oldKernel bool
		direct    bool
	}{
		{mode: IOAuto, name: "large.raw", direct: true},
		{mode: IOAuto, name: "small.raw"},
		{mode: IOAuto, name: "small.raw", flags: os.O_RDWR, direct: true},
		{mode: IOAuto, name: "small.ome.tif", direct: true},
		{mode: IODirect, name: "small.raw", direct: true},
		{mode: IOCached, name: "large.raw", flags: os.O_RDWR},
		{mode: IOCached, name: "small.raw", flags: syscall.O_DIRECT, direct: true},
		{mode: IODirect, name: "large.raw", flags: os.O_RDWR, oldKernel: true},
		{mode: IOAuto, name: "small.raw", flags: syscall.O_DIRECT, oldKernel: true, direct: true},
	} {
		r := d.mount(func(cfg *settings) { cfg.io = c.mode })
		r.server.mapsDirectIO = !c.oldKernel
		f := r.open(c.name, c.flags)
		if direct := f.OpenFlags&fuse.FOPEN_DIRECT_IO != 0; direct != c.direct || f.OpenFlags&fuse.FOPEN_KEEP_CACHE != 0 {
			t.Errorf("%+v: got flags %#x", c, f.OpenFlags)
		}
		f.close()
	}
}

func TestParallelReaders(t *testing.T) {
	d := newDisk(t)
	data := d.addSmallArray("g/a")
	r := d.mount(readOnly)
	var readers sync.WaitGroup
	for range 12 {
		readers.Go(func() {
			for _, name := range []string{"g/a.raw", "g/a.npy", "g/group.safetensors"} {
				if got, err := r.ReadFile(name); err != nil || !strings.HasSuffix(string(got), string(data)) {
					t.Errorf("%s has wrong bytes; error %v", name, err)
				}
			}
		})
	}
	readers.Wait()
}

func TestReadsBeyondTheirBudgetWaitTheirTurn(t *testing.T) {
	d := newDisk(t)
	data := d.addSmallArray("a")
	r := d.mount()
	size := int64(len(data))
	r.server.replies = mem.NewBudget(size)
	f := r.open("a.raw", os.O_RDONLY)
	defer f.close()
	var readers sync.WaitGroup
	r.server.replies.Try(1)
	for range 8 {
		readers.Go(func() { wantBytes(t, "a read that waited", f.read(0, size), data) })
	}
	for r.server.replies.Try(1) { // which fails once a read waits
		r.server.replies.Give(1)
	}
	r.server.replies.Give(1)
	readers.Wait()
	if _, err := f.ReadAt(make([]byte, 1), size); !errors.Is(err, io.EOF) || !r.server.replies.Try(size) {
		t.Errorf("a read at the end gave %v, or some room was not given back", err)
	}
}
