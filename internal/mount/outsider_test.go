package mount

import (
	"bytes"
	"context"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"syscall"
	"testing"

	"github.com/hanwen/go-fuse/v2/fuse"

	"github.com/zarrfs/zarrfs/internal/store"
	"github.com/zarrfs/zarrfs/internal/store/storetest"
)

// putLine writes the metadata of a one-dimensional array of bytes, and no chunk.
func (d disk) putLine(path, dtype string, length, chunk int64) {
	d.put(path+"/.zarray", fmt.Sprintf(`{"zarr_format":2,"shape":[%d],"chunks":[%d],"dtype":%q,"order":"C",
		"fill_value":42,"compressor":null,"filters":null}`, length, chunk, dtype))
}

func (d disk) remove(path string) { must(d.t, d.DeletePrefix(context.Background(), path)) }

// kept returns the files of the rescue directory.
func (r *rig) kept() map[string]string {
	r.t.Helper()
	files := map[string]string{}
	paths, err := filepath.Glob(r.store.Scratch + "/zarrfs-unsaved-*/*")
	must(r.t, err)
	for _, path := range paths {
		data, err := os.ReadFile(path)
		must(r.t, err)
		files[filepath.Base(path)] = string(data)
	}
	return files
}

func (f openFile) wantReadError(off int64, want error) {
	f.t.Helper()
	_, err := f.ReadAt(make([]byte, 4), off)
	wantError(f.t, err, want)
}

// far is a store with the traits of a remote one.
type far struct{ store.Store }

func (far) Traits() store.Traits { return store.Traits{Writable: true, Remote: true} }

func onLocalAndRemoteStores(t *testing.T, test func(t *testing.T, d disk)) {
	t.Helper()
	t.Run("local", func(t *testing.T) { test(t, newDisk(t)) })
	t.Run("remote", func(t *testing.T) { test(t, disk{far{newDisk(t).Store}, t}) })
}

func TestHandlesOfTwoShapesShareTheirUnsavedBytes(t *testing.T) {
	d := newDisk(t)
	want := d.addArray("a", "|u1", []int64{1000}, []int64{100})
	r := d.mount()
	old := r.open("a.raw", os.O_RDWR)
	old.write([]byte("AAAA"), 0)
	old.write([]byte("aaaa"), 200)
	d.putLine("a", "|u1", 1100, 100)
	later := r.open("a.raw", os.O_RDWR)
	later.write([]byte("BBBB"), 0)
	wantBytes(t, "the old handle", old.read(0, 4), []byte("BBBB"))
	must(t, later.Sync())
	want = append(want, bytes.Repeat([]byte{42}, 100)...)
	copy(want, "BBBB")
	copy(want[200:], "aaaa")
	d.want("a", want)
	later.close()
	old.close()
	d.want("a", want)
}

func TestUnsavedBytesOfARemovedArrayAreKeptAndNeverStored(t *testing.T) {
	for name, notice := range map[string]func(*rig, openFile){
		"fsync": func(r *rig, f openFile) { wantError(r.t, f.Sync(), syscall.ESTALE) },
		"open": func(r *rig, _ openFile) {
			_, err := r.Open("a.npy", os.O_RDONLY)
			wantError(r.t, err, syscall.ENOENT)
		},
	} {
		t.Run(name, func(t *testing.T) {
			d := newDisk(t)
			d.addArray("a", "|u1", []int64{1000}, []int64{100})
			r := d.mount()
			f := r.open("a.raw", os.O_WRONLY)
			f.write([]byte("mine"), 98)
			d.remove("a")
			notice(r, f)
			again := d.addArray("a", "|u1", []int64{1000}, []int64{100})
			wantError(t, f.tryWrite([]byte("x"), 0), syscall.ESTALE)
			wantError(t, f.Close(), syscall.ESTALE)
			r.want("a.raw", again)
			r.fs.Drain(t.Context())
			d.want("a", again)
			wantLines(t, r.fs.Unsaved(), `array "a" has 4 unsaved bytes`)
			kept := r.kept()
			if ranges := strings.Fields(kept["a.raw.ranges"]); kept["a.raw"][98:] != "mine" || !slices.Contains(ranges, "98") || r.fs.Retryable() {
				t.Errorf("kept %q", kept)
			}
		})
	}
}

func TestAnArrayThatCannotBeSavedStopsNoOther(t *testing.T) {
	for _, removed := range []bool{true, false} {
		d := newDisk(t)
		d.putLine("a", "|u1", 1<<20, 2)
		d.putLine("b", "|u1", 8<<20, 1<<20)
		r := d.mount()
		f := r.open("a.raw", os.O_WRONLY)
		if removed {
			d.remove("a")
		} else {
			r.faults.Inject(t, func(op, key string) error {
				if op == storetest.OpPut && strings.HasPrefix(key, "a/") {
					return syscall.EACCES
				}
				return nil
			})
		}
		var refusal error
		for off := int64(0); refusal == nil; off += 2 {
			refusal = f.tryWrite([]byte{1}, off)
		}
		wantError(t, refusal, map[bool]syscall.Errno{true: syscall.ESTALE, false: syscall.EIO}[removed])
		want := randomBytes(seeded(1), 8<<20)
		must(t, r.WriteFile("b.raw", want))
		for i := range 8 {
			wantBytes(t, "b", d.get(fmt.Sprint("b/", i)), want[i<<20:][:1<<20])
		}
	}
}

func TestWhatIsCutOffOrRemovedReadsAsAnError(t *testing.T) {
	for name, change := range map[string]func(disk){
		"shrunk":  func(d disk) { d.remove("a"); d.putLine("a", "|u1", 100, 100) },
		"removed": func(d disk) { d.remove("a") },
		"remade":  func(d disk) { d.putLine("a", "|i1", 1000, 100) },
	} {
		t.Run(name, func(t *testing.T) {
			onLocalAndRemoteStores(t, func(t *testing.T, d disk) {
				data := d.addArray("a", "|u1", []int64{1000}, []int64{100})
				r, inNetCDF := d.mount(readOnly), int64(bytes.Index(d.mount().read("group.nc"), data[500:]))
				raw, netCDF := r.open("a.raw", os.O_RDONLY), r.open("group.nc", os.O_RDONLY)
				change(d)
				raw.wantReadError(500, syscall.ESTALE)
				// Nor does it come back when something else takes its place.
				d.addArray("a", "|u1", []int64{1000}, []int64{100})
				r.read("a.raw")
				raw.wantReadError(500, syscall.ESTALE)
				netCDF.wantReadError(inNetCDF, syscall.ESTALE)
			})
		})
	}
}

func TestAShrinkKeepsTheWritesInsideIt(t *testing.T) {
	d := newDisk(t)
	want := d.addArray("a", "|u1", []int64{1000}, []int64{100})[:150]
	r := d.mount()
	f := r.open("a.raw", os.O_RDWR)
	f.write([]byte("keptlost"), 146)
	d.putLine("a", "|u1", 150, 100)
	wantError(t, f.Close(), syscall.ESTALE)
	copy(want[146:], "kept")
	d.want("a", want)
	if kept := r.kept(); kept["a.raw"][150:] != "lost" || kept["a.raw.ranges"] != "150 4\n" {
		t.Errorf("kept %q", kept)
	}
	must(t, r.WriteFile("a.raw", want))
}

func TestHalfWrittenMetadataEndsNothing(t *testing.T) {
	for _, key := range []string{"a/.zarray", "a/.zattrs"} {
		d := newDisk(t)
		want := d.addSmallArray("a")
		d.put("a/.zattrs", "{}")
		r, whole := d.mount(), d.get(key)
		f := r.open("a.raw", os.O_RDWR)
		f.write([]byte("x"), 0)
		d.put(key, "{")
		wantError(t, f.Sync(), syscall.EIO)
		d.put(key, string(whole))
		f.close()
		want[0] = 'x'
		d.want("a", want)
	}
}

func TestRenamingOntoAnArrayThatIsBeingPublished(t *testing.T) {
	d := newDisk(t)
	r := d.mount()
	first, second := toolContent(smallHeader), slices.Concat(smallHeader, randomBytes(seeded(5), 600))
	must(t, r.WriteFile("x.tmp", second))
	f := r.open("new.npy", truncating)
	f.write(first, 0)
	var renaming sync.WaitGroup
	var renameErr error
	looked := make(chan struct{}, 1)
	raced := storetest.Expect(t, "the rename during publication")
	start := sync.OnceFunc(func() {
		raced()
		renaming.Go(func() { renameErr = r.Rename("x.tmp", "new.npy") })
		<-looked
	})
	r.faults.SetHook(func(op, key string) error {
		if op == storetest.OpDelete && key == "new/.zarrfs-claim" { // The metadata has landed.
			start()
		} else if strings.HasPrefix(key, "x.tmp") || strings.HasPrefix(key, "new.npy") {
			select {
			case looked <- struct{}{}:
			default:
			}
		}
		return nil
	})
	looked <- struct{}{}
	f.close()
	renaming.Wait()
	must(t, renameErr)
	d.want("new", second[128:])
}

func TestAMappedWriteStoresOnlyWhatItChanged(t *testing.T) {
	d := newDisk(t)
	want := d.addArray("a", "|u1", []int64{4, 1000}, []int64{1, 1000})
	one, other := d.mount(), d.mount()
	writers := []openFile{one.open("a.raw", os.O_RDWR), one.open("a.npy", os.O_RDWR), other.open("a.raw", os.O_RDWR)}
	for round := range 2 {
		for row, f := range writers {
			for i := range 1000 {
				want[row*1000+i]++
			}
			must(t, f.Store(want[row*1000:][:1000], int64(row*1000+row%2*128)))
		}
		copy(want[3000:], randomBytes(seeded(round), 1000))
		d.put("a/3.0", string(want[3000:]))
		for _, f := range writers {
			must(t, f.Sync())
		}
		d.want("a", want)
	}
}

func TestAnOldHandleGivesTheKernelNothingOlderThanTheNewestOpen(t *testing.T) {
	for _, name := range []string{"a.raw", "group.nc"} {
		d := newDisk(t)
		d.addArray("a", "|u1", []int64{100}, []int64{100})
		r := d.mount()
		old := r.open(name, os.O_RDONLY)
		got := make([]byte, len(r.read(name)))
		must(t, old.Load(got, 0))
		d.put("a/0", strings.Repeat("n", 100))
		later := r.open(name, os.O_RDONLY)
		must(t, old.Load(got, 0))
		must(t, later.Load(got, 0))
		if !bytes.Contains(got, bytes.Repeat([]byte("n"), 100)) {
			t.Errorf("%s has old data", name)
		}
	}
}

func TestAKeptLengthZeroesNothingOfAnotherWriter(t *testing.T) {
	onLocalAndRemoteStores(t, func(t *testing.T, d disk) {
		d.addArray("a", "|u1", []int64{400}, []int64{100})
		mounts, want := []*rig{d.mount(), d.mount()}, randomBytes(seeded(1), 400)
		for turn := range int64(4) { // as dd seek=N does
			f := mounts[turn%2].open("a.raw", os.O_WRONLY)
			must(t, f.Truncate(turn*100))
			f.write(want[turn*100:][:100], turn*100)
			f.close()
		}
		d.want("a", want)
		for _, r := range mounts {
			r.fs.Drain(t.Context())
			wantLines(t, r.fs.Unsaved())
		}

		// The writer may also have the file open all along.
		f := mounts[0].open("a.raw", truncating)
		d.put("a/2", strings.Repeat("t", 100))
		f.write([]byte{1}, 399)
		f.close()
		d.want("a", slices.Concat(make([]byte, 200), bytes.Repeat([]byte("t"), 100), make([]byte, 99), []byte{1}))
	})
}

func TestAGapIsRefusedOnceTheOtherViewIsWritten(t *testing.T) {
	d, r, want := smallRig(t)
	f, other := r.open("a.raw", truncating), r.open("a.npy", os.O_WRONLY)
	other.write([]byte("xy"), 128+300)
	wantError(t, f.tryWrite([]byte("z"), 599), syscall.ESTALE)
	other.close()
	f.close()
	copy(want[300:], "xy")
	r.want("a.raw", want)
	d.want("a", want)
}

func modified(t *testing.T, stat func() (fuse.Attr, error)) int64 {
	t.Helper()
	attr, err := stat()
	must(t, err)
	return attr.ModTime().UnixNano()
}

func TestTheTimeFollowsEveryWriter(t *testing.T) {
	onLocalAndRemoteStores(t, func(t *testing.T, d disk) {
		d.addSmallArray("a")
		for _, name := range []string{"a.npy", "group.nc"} {
			timeIn := func(r *rig) int64 { return modified(t, func() (fuse.Attr, error) { return r.Stat(name) }) }
			last := timeIn(d.mount())
			for what, change := range map[string]func(){
				"a chunk":       func() { d.put("a/0.0", strings.Repeat("x", 56)) },
				"a removal":     func() { d.put("a/0.1", ""); must(t, d.Delete(t.Context(), "a/0.1", store.Any)) },
				"another mount": func() { must(t, d.mount().WriteFile("a.raw", randomBytes(seeded(2), 600))) },
			} {
				change()
				now := timeIn(d.mount())
				if now <= last {
					t.Errorf("%s seems unchanged after %s", name, what)
				}
				last = now
			}
			if again := timeIn(d.mount()); !d.Traits().Remote && again != last {
				t.Errorf("%s seems changed in a new mount", name)
			}
		}
	})
}

func TestAGuessedTimeHoldsStillForItsReader(t *testing.T) {
	d := newDisk(t)
	d.putLine("a", "|u1", 1<<20, 1)
	r := d.mount()
	for _, name := range []string{"a.raw", "group.nc"} {
		f := r.open(name, os.O_RDONLY)
		before := modified(t, f.Stat)
		f.read(0, 100)
		others := modified(t, func() (fuse.Attr, error) { return r.Stat(name) })
		if after := modified(t, f.Stat); after != before || others <= before {
			t.Errorf("%s: its reader saw %d and then %d, and others %d", name, before, after, others)
		}
	}
}

func TestReadsOfTheCacheAskNoServer(t *testing.T) {
	d := disk{far{newDisk(t).Store}, t}
	want := d.addSmallArray("a")
	r := d.mount()
	f := r.open("a.raw", os.O_RDONLY)
	f.read(0, 600)
	r.fail(syscall.ECONNREFUSED, storetest.OpGet, storetest.OpStat)
	wantBytes(t, "a.raw", f.read(0, 600), want)
}
