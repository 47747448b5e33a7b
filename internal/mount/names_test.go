package mount

import (
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/cespare/xxhash/v2"
	"github.com/hanwen/go-fuse/v2/fuse"

	"github.com/zarrfs/zarrfs/internal/store"
	"github.com/zarrfs/zarrfs/internal/store/memstore"
	"github.com/zarrfs/zarrfs/internal/store/storetest"
)

// inodeNumber is what a released zarrfs gives, which backups have on record.
func inodeNumber(path, kind string) uint64 { return xxhash.Sum64String(path+"\x00"+kind)>>2 | 1<<62 }

func listing(views ...string) option { return func(c *settings) { c.Views = views } }

func TestListing(t *testing.T) {
	d := newDisk(t)
	d.addSmallArray("a")
	deep := d.addSmallArray("plain/g/é x")
	d.put("plain/g/.zgroup", `{"zarr_format": 2}`)
	d.put(".DS_Store", "unrelated")
	r := d.mount(readOnly)
	r.wantNames("", "a.raw", "a.npy", "a.json", "group.json", "group.nc", "plain")
	r.wantNames("plain/g", "é x.raw", "é x.npy", "é x.json", "group.json", "group.nc")
	r.want("plain/g/é x.raw", deep)
	for _, name := range []string{"a", "a.jsonl", "b.raw", ".raw", "..raw", "...raw", "_a.raw", "plain.raw", ".DS_Store"} {
		_, err := r.Stat(name)
		wantError(t, err, syscall.ENOENT)
	}
}

func TestUnlistedViewsOpenByName(t *testing.T) {
	d := newDisk(t)
	data := d.addSmallArray("a")
	r := d.mount(readOnly, listing("npy"))
	r.wantNames("", "a.npy")
	r.want("a.raw", data)
	for _, name := range []string{"a.json", "a.nhdr", "a.ome.tif", "group.json", "group.nc", "group.safetensors"} {
		if len(r.read(name)) == 0 {
			t.Errorf("%s is empty", name)
		}
	}
}

func TestStoreThatIsOneArray(t *testing.T) {
	d := disk{memstore.New(), t}
	data := d.addSmallArray("")
	r := d.mount()
	r.wantNames("", "array.raw", "array.npy", "array.json", "group.json", "group.nc")
	r.want("array.npy", slices.Concat(smallHeader, data))
	wantError(t, r.Mkdir("g"), syscall.EPERM)
	wantError(t, r.WriteFile("new.npy", smallHeader), syscall.EPERM)
	slices.Reverse(data)
	must(t, r.WriteFile("array.raw", data))
	d.want("", data)
}

func TestCollisions(t *testing.T) {
	d := newDisk(t)
	a, underscored := d.addSmallArray("a"), d.addSmallArray("_a")
	d.addSmallArray("group")
	d.put(".zattrs", `{"title": "root"}`)
	for _, dir := range []string{"a.raw", "group.json", "a.json"} {
		d.put(dir+"/.zgroup", `{"zarr_format": 2}`)
	}
	r := d.mount(readOnly, listing("raw", "json"))
	r.wantNames("", "a.raw", "_a.raw", "__a.raw", "a.json", "_a.json", "__a.json",
		"group.raw", "group.json", "_group.json", "__group.json")
	r.want("_a.raw", underscored)
	r.want("__a.raw", a)
	for name, part := range map[string]string{"_group.json": `"shape"`, "__group.json": `"root"`, "a.nhdr": "__a.raw"} {
		if text := string(r.read(name)); !strings.Contains(text, part) {
			t.Errorf("%s lacks %s:\n%s", name, part, text)
		}
	}
}

// The model hands out names in order of strength, with the whole listing in hand.
func TestCollisionsAgainstModel(t *testing.T) {
	for seed := range 60 {
		random, d := seeded(seed), newDisk(t)
		want := map[string]uint64{}
		var arrays, losers []string
		for n := range 4 {
			stem := strings.Repeat("_", n) + "group"
			if random.IntN(2) == 0 {
				d.put(stem+".json/.zgroup", `{"zarr_format": 2}`)
				want[stem+".json"] = inodeNumber(stem+".json", "")
			}
			if random.IntN(2) == 0 {
				d.addArray(stem, "|u1", []int64{1}, []int64{1})
				arrays = append(arrays, stem)
			}
		}
		for _, stem := range arrays {
			if want[stem+".json"] != 0 {
				losers = append(losers, stem)
			} else {
				want[stem+".json"] = inodeNumber(stem, "json")
			}
		}
		place := func(name string, inode uint64) {
			for want[name] != 0 {
				name = "_" + name
			}
			want[name] = inode
		}
		for _, stem := range losers {
			place(stem+".json", inodeNumber(stem, "json"))
		}
		place("group.json", inodeNumber("", "group.json"))

		r := d.mount(readOnly, listing("json"))
		var names []string
		for n := range 10 {
			name := strings.Repeat("_", n) + "group.json"
			if attr, _ := r.Stat(name); attr.Ino != want[name] {
				t.Fatalf("seed %d: %s is the wrong file", seed, name)
			}
			if want[name] != 0 {
				names = append(names, name)
			}
		}
		r.wantNames("", names...)
		r.unmount()
	}
}

func TestLookupNeedsNoListingAndListingNoChunk(t *testing.T) {
	d := newDisk(t)
	for i := range 200 {
		d.addArray(fmt.Sprint("a", i), "|u1", []int64{1}, []int64{1})
	}
	r := d.mount(readOnly)
	r.faults.Inject(t, func(op, key string) error {
		if op == storetest.OpList && key == "" {
			return store.ErrNoListing
		}
		return nil
	})
	r.want("a7.raw", d.elements("a7"))
	r.wantNames("", "group.json", "group.nc")

	r = d.mount(readOnly)
	r.faults.SetHook(func(op, key string) error {
		if op == storetest.OpGet && strings.HasSuffix(key, "/0") {
			t.Errorf("a listing read %s", key)
		}
		return nil
	})
	names, err := r.ReadDir("")
	var first fuse.EntryOut // Each build takes the next generation.
	r.server.Lookup(nil, &fuse.InHeader{NodeId: fuse.FUSE_ROOT_ID}, "group.json", &first)
	if err != nil || len(names) != 3*200+2 || first.Generation != 1 {
		t.Fatalf("listed %d names and built %d views; error %v", len(names), first.Generation-1, err)
	}
}

type remoteStore struct{ store.Store }

func (remoteStore) Traits() store.Traits { return store.Traits{Remote: true} }

func TestLongListingOfRemoteStoreSearchesForNoDirectory(t *testing.T) {
	d := newDisk(t)
	d.addSmallArray("a")
	d.put("a.json/.zgroup", `{"zarr_format": 2}`)
	r := disk{remoteStore{d.Store}, t}.mount(readOnly, listing("raw", "json"))
	r.wantNames("", "a.raw", "a.json", "_a.json", "group.json")
	r.faults.SetHook(func(op, key string) error {
		if strings.HasPrefix(key, "a.raw") {
			t.Errorf("%s %s", op, key)
		}
		return nil
	})
	if r.stat("a.raw").Size != 600 || r.stat("a.json").Mode&syscall.S_IFDIR == 0 || r.stat("_a.json").Size == 0 {
		t.Error("a name stands for the wrong file")
	}
}

func TestForbiddenMissingKeysHideNoArray(t *testing.T) {
	d := newDisk(t)
	data := d.addSmallArray("a")
	r := d.mount(readOnly)
	r.faults.Inject(t, func(_, key string) error {
		if strings.HasPrefix(key, "a.raw") || strings.HasPrefix(key, "b") {
			return errors.New("403 Forbidden")
		}
		return nil
	})
	r.want("a.raw", data)
	_, err := r.Stat("b.raw")
	wantError(t, err, syscall.EIO)
}

func TestUnreadableArray(t *testing.T) {
	d := newDisk(t)
	data := d.addSmallArray("good")
	d.put("bad/.zarray", `{"zarr_format": 2, "shape": [4], "chunks": [4], "dtype": "<u2", "order": "C",
		"fill_value": 0, "filters": null, "compressor": {"id": "nvcomp_ans"}}`)
	r := d.mount(readOnly, listing("raw"))
	r.wantNames("", "good.raw", "bad.json")
	_, err := r.Open("bad.raw", os.O_RDONLY)
	wantError(t, err, syscall.ENOENT)
	var summary struct{ Error string }
	if must(t, json.Unmarshal(r.read("bad.json"), &summary)); !strings.Contains(summary.Error, "nvcomp_ans") {
		t.Errorf("bad.json gives the cause %q", summary.Error)
	}
	r.wantLogged("array=bad", 1)
	r.want("good.raw", data)
}
