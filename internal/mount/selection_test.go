package mount

import (
	"bytes"
	"compress/zlib"
	"errors"
	"fmt"
	"os"
	"runtime"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/hanwen/go-fuse/v2/fuse"
)

func TestASelectionIsAFileThatIsNeverListed(t *testing.T) {
	d := newDisk(t)
	data := d.addSmallArray("a")
	r := d.mount()
	r.want("a@2:4.raw", data[80:160])
	r.want("a@-1.npy", append(npyHeader(128, "<u2", false, 20), data[560:]...))
	r.want("a@1::13,3.raw", slices.Concat(data[46:48], data[566:568]))
	r.want("a@....raw", data)
	r.want("a@3:3.raw", nil)
	r.wantNames("", "a.json", "a.npy", "a.raw", "group.json", "group.nc")
}

func TestAStoredNameBeatsASelection(t *testing.T) {
	d := newDisk(t)
	data := d.addSmallArray("a")
	r := d.mount()
	r.want("a@1.raw", data[40:80])
	other := d.addArray("a@1", "<u2", []int64{4}, []int64{4})
	r.want("a@1.raw", other)
	r.want("a@1@2:.raw", other[4:])
	d.put("a@3/.zarray", "{}")
	_, err := r.Stat("a@3.raw")
	wantError(t, err, syscall.ENOENT)
	d.put("a@2.raw/.zgroup", `{"zarr_format": 2}`)
	r.wantNames("a@2.raw", "group.json", "group.nc")

	d.addArray("a@0:1,0:20", "<u2", []int64{4}, []int64{4})
	_, err = r.ReadFile("a@0.nhdr")
	wantError(t, err, syscall.EIO)
	r.wantLogged("the name of something stored", 1)
}

func TestASelectionOfAnArrayNamedGroup(t *testing.T) {
	d := newDisk(t)
	data := d.addSmallArray("group")
	d.put("group/.zattrs", `{"_ARRAY_DIMENSIONS": ["y", "x"]}`)
	d.put(".zattrs", `{"title": "all"}`)
	r := d.mount()
	r.want("group@y=1.raw", data[40:80])
	if array, group := r.read("group@y=1.json"), r.read("_group@y=1.json"); !bytes.Contains(array, []byte("shape")) || !bytes.Contains(group, []byte("title")) {
		t.Fatalf("got %s and %s", array, group)
	}
}

func TestABadSelectionIsAbsentAndSaysWhyOnce(t *testing.T) {
	d := newDisk(t)
	d.addSmallArray("a")
	r := d.mount()
	for name, why := range map[string]string{
		"a@15.npy": "out of range", "a@x.raw": "not a number", "a@0:2": "needs the extension", "a@0.h5": "has no .h5 view",
		"a@0:0.nhdr": "has no .nhdr view", "group@time=0.nc": "no array has a dimension",
	} {
		for range 2 {
			_, err := r.Stat(name)
			wantError(t, err, syscall.ENOENT)
		}
		r.wantLogged(why, 1)
		if lines := r.store.Stats.Errors(); !strings.Contains(lines[len(lines)-1], why) {
			t.Errorf("%s: the errors are %q", name, lines)
		}
	}
	before := r.store.Stats.ErrorCount.Load()
	for _, name := range []string{"b@0.npy", "a@0.tif.aux.xml", "a@0.prj", "me@example.org", "@"} {
		_, err := r.Stat(name)
		wantError(t, err, syscall.ENOENT)
	}
	if r.store.Stats.ErrorCount.Load() != before {
		t.Fatalf("names that are no selections were reported: %q", r.store.Stats.Errors())
	}
}

func TestNothingChangesThroughASelection(t *testing.T) {
	d := newDisk(t)
	data := d.addSmallArray("a")
	r := d.mount(allowDelete)
	saved := slices.Concat(smallHeader, make([]byte, len(data)))
	must(t, r.WriteFile("staged", saved))
	must(t, r.WriteFile("new.npy", saved))
	keys := d.keys("")
	for _, name := range []string{"a@:.npy", "a@0:2.raw", "a@99.npy", "a@:.json"} {
		wantError(t, r.WriteFile(name, saved), syscall.EACCES)
		wantError(t, r.Rename("staged", name), syscall.EACCES)
		wantError(t, r.Rename("new.npy", name), syscall.EACCES)
	}
	wantError(t, r.Unlink("a@:.npy"), syscall.EACCES)
	wantError(t, r.Rename("a@:.npy", "b.npy"), syscall.EACCES)
	wantError(t, r.Setattr("a@:.npy", fuse.SetAttrInCommon{Valid: fuse.FATTR_SIZE}), syscall.EACCES)
	if d.want("a", data); !slices.Equal(d.keys(""), keys) {
		t.Fatalf("the store now has %q", d.keys(""))
	}
	for _, name := range []string{"a@v2", "b@1"} {
		must(t, r.WriteFile(name+".npy", saved))
		d.want(name, make([]byte, len(data)))
		must(t, r.Unlink(name+".npy"))
	}
}

func TestAWastefulReaderIsToldABetterNameOnce(t *testing.T) {
	d := newDisk(t)
	d.put("a/.zarray", `{"zarr_format": 2, "shape": [24, 262144], "chunks": [1, 262144], "dtype": "|u1", "order": "C",
		"fill_value": 0, "compressor": {"id": "zlib"}, "filters": null}`)
	var chunk bytes.Buffer
	w := zlib.NewWriter(&chunk)
	_, err := w.Write(make([]byte, 262144))
	must(t, errors.Join(err, w.Close()))
	for row := range 24 {
		d.put(fmt.Sprintf("a/%d.0", row), chunk.String())
	}
	for name, want := range map[string][]string{
		"a.npy": {`as "a@SELECTION.npy"`}, "group.nc": {`open "group.tiled.nc", or`}, "a.tiled.nc": nil, "a@:,1:.raw": nil,
	} {
		r := d.mount()
		for range 2 {
			f := r.open(name, os.O_RDONLY)
			attr, err := f.Stat()
			must(t, err)
			for off := int64(0); off < int64(attr.Size); off += 262144 {
				f.read(off, 1)
			}
			f.close()
			for row := range 24 { // or the second reader would decode nothing
				d.put(fmt.Sprintf("a/%d.0", row), chunk.String())
			}
		}
		wantLines(t, r.store.Stats.Advice(), want...)
		r.wantLogged("were decoded to read", len(want))

		r = d.mount()
		r.read(name)
		wantLines(t, r.store.Stats.Advice())
	}
}

func TestASelectionFollowsTheStore(t *testing.T) {
	d := newDisk(t)
	d.addArray("a", "|u1", []int64{3}, []int64{3})
	d.addArray("x", "|u1", []int64{3}, []int64{3})
	d.put("a/.zattrs", `{"_ARRAY_DIMENSIONS": ["x"]}`)
	d.put("x/.zattrs", `{"_ARRAY_DIMENSIONS": ["x"]}`)
	d.put("a/0", "abc")
	d.put("x/0", "\x01\x02\x03")
	r := d.mount()
	r.want("a@x=1.0.raw", []byte("a"))
	old := r.open("a@x=1.0.raw", os.O_RDONLY)
	defer old.close()

	d.put("x/0", "\x03\x02\x01")
	r.want("a@x=1.0.raw", []byte("c"))
	mapped := make([]byte, 1)
	must(t, old.Load(mapped, 0))
	wantBytes(t, "an open file, after its coordinate has moved", slices.Concat(mapped, old.read(0, 1)), []byte("aa"))

	d.put("a/0", "ABC")
	r.want("a@-1.raw", []byte("C"))
	_, err := r.Stat("a@3.raw")
	wantError(t, err, syscall.ENOENT)
	d.put("a/1", "DEF")
	d.put("a/.zarray", strings.Replace(string(d.get("a/.zarray")), `"shape":[3]`, `"shape":[5]`, 1))
	r.want("a@3.raw", []byte("D"))
	r.want("a@-1.raw", []byte("E"))
	_, err = r.ReadFile("a@x=1.0.raw") // The coordinate is now too short to be one.
	wantError(t, err, syscall.ENOENT)

	writer := r.open("a.raw", os.O_WRONLY)
	defer writer.close()
	writer.write([]byte("!"), 2)
	r.want("a@::2.raw", []byte("A!E"))
}

func TestASelectionTouchesOnlyItsChunks(t *testing.T) {
	d := newDisk(t)
	d.addArray("a", "<u2", []int64{2048, 1024}, []int64{16, 256})
	for name, chunks := range map[string]int64{
		"a@:1600,256:768.npy": 200, "a@::64,1000.raw": 32, "a@:1600,256:768.nc": 200, "a@5:1600,300:700.nii": 200,
		"a@:1600,256:768.tiled.nc": 200, "a@3:1600:2,:512.tiled.nc": 200,
	} {
		r := d.mount()
		_, err := r.Stat(name)
		must(t, err)
		if n := r.store.Stats.BytesFetched.Load(); n != 0 {
			t.Errorf("%s: finding it fetched %d bytes", name, n)
		}
		r.read(name)
		if n := r.store.Stats.BytesFetched.Load(); n > chunks*16*256*2 {
			t.Errorf("%s: fetched %d bytes for %d chunks", name, n, chunks)
		}
	}
}

func TestNamesThatTheKernelKeepsHoldNoView(t *testing.T) {
	d := newDisk(t)
	d.addSmallArray("a")
	d.put("a/.zattrs", fmt.Sprintf(`{"history": %q}`, strings.Repeat("long ", 4000)))
	r := d.mount()
	const names = 400
	var first fuse.EntryOut
	heapAfter := func(from int) int64 {
		for i := range names {
			var out fuse.EntryOut
			if status := r.server.Lookup(nil, &fuse.InHeader{NodeId: fuse.FUSE_ROOT_ID}, fmt.Sprintf("a@0:%d.json", from+i), &out); !status.Ok() {
				t.Fatal(status)
			} else if first.NodeId == 0 {
				first = out
			}
		}
		var m runtime.MemStats
		runtime.GC()
		runtime.ReadMemStats(&m)
		return int64(m.HeapAlloc)
	}
	before := heapAfter(0)
	if each := (heapAfter(names) - before) / names; each > 4000 {
		t.Errorf("each name of a file of 20 kB holds %d bytes", each)
	}
	// The kernel answers that with a new lookup.
	if status := r.server.Open(nil, &fuse.OpenIn{InHeader: fuse.InHeader{NodeId: first.NodeId}}, new(fuse.OpenOut)); status != fuse.Status(syscall.ESTALE) {
		t.Errorf("opening a view that has been let go: %v", status)
	}
	r.read("a@0:0.json")
}
