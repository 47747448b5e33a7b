package mount

import (
	"errors"
	"os"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/zarrfs/zarrfs/internal/metadata"
	"github.com/zarrfs/zarrfs/internal/store/memstore"
	"github.com/zarrfs/zarrfs/internal/store/storetest"
)

func template(t metadata.Template) option { return func(c *settings) { c.Template = t } }

func TestToolsCreateAnArray(t *testing.T) {
	for tool, run := range tools {
		for name, c := range map[string]struct {
			descr, fill string
			fortran     bool
		}{
			"native": {"<u2", "", false}, "filled": {"<u2", "42", false}, "big-endian": {">u2", "42", false},
			"Fortran": {"<u2", "", true}, "both": {">u2", "42", true},
		} {
			t.Run(tool+"/"+name, func(t *testing.T) {
				d := newDisk(t)
				r := d.mount(template(metadata.Template{Codec: "none", Chunks: []int64{4, 7}, Fill: c.fill}))
				content := toolContent(npyHeader(128, c.descr, c.fortran, 15, 20))
				run(r, "new.npy", content, 128)
				data := make([]byte, 600)
				for i := range 300 {
					from := i
					if c.fortran {
						from = i%20*15 + i/20
					}
					if copy(data[2*i:], content[128+2*from:][:2]); c.descr[0] == '>' {
						slices.Reverse(data[2*i:][:2])
					}
				}
				d.want("new", data)
				r.want("new.raw", data)
				r.want("new.npy", slices.Concat(smallHeader, data))
				r.wantNames("", "new.raw", "new.npy", "new.json", "group.json", "group.nc")
				r.wantClean()
			})
		}
	}
}

func TestEmptyDirectoryStartsAStore(t *testing.T) {
	d := disk{memstore.New(), t}
	r := d.mount(template(metadata.Template{Chunks: []int64{100}}))
	if keys := d.keys(""); !slices.Equal(keys, []string{"zarr.json"}) {
		t.Fatalf("the new store has %q", keys)
	}
	must(t, r.Mkdir("g"))
	files := map[string][]byte{
		"g/scalar.npy": append(npyHeader(128, "<u2", false), 1, 2),
		"g/empty.npy":  npyHeader(128, "<f4", false, 3, 0),
		"g/matrix.npy": toolContent(smallHeader),
		"large.npy":    slices.Concat(npyHeader(128, "|u1", false, 3, 3<<20), randomBytes(seeded(1), 9<<20)),
	}
	for name, content := range files {
		must(t, r.WriteFile(name, content))
	}
	r.wantClean()
	r = d.mount(readOnly)
	for name, content := range files {
		r.want(name, content)
	}
	if text := string(d.get("large/zarr.json")); !strings.Contains(text, "zstd") {
		t.Errorf("a new array is stored as %s", text)
	}
}

func TestNewArrayIsHiddenUntilComplete(t *testing.T) {
	d := newDisk(t)
	r := d.mount(template(metadata.Template{Codec: "none", Chunks: []int64{1, 20}}))
	other, content := d.mount(), toolContent(smallHeader)
	f := r.open("new.npy", truncating)
	f.write(content[:700], 0)
	must(t, f.Sync())
	r.want("new.npy", content[:700])
	r.wantNames("", "new.npy", "group.json", "group.nc")
	other.wantNames("", "group.json", "group.nc")
	wantError(t, other.WriteFile("new.npy", content), syscall.EEXIST)
	wantError(t, r.Mkdir("new"), syscall.EEXIST)
	wantError(t, r.Rename("new.npy", "other.npy"), syscall.EPERM)
	wantLines(t, r.fs.Unsaved(), `"new.npy" is unfinished: it has 700 of 728 bytes`)

	f.write(content[700:], 700)
	wantError(t, f.tryWrite([]byte{1}, 728), syscall.EFBIG)
	other.wantNames("", "group.json", "group.nc")
	must(t, f.Flush())
	other.want("new.npy", content)
	before, _ := f.Stat()
	if r.stat("new.npy").Ino != before.Ino {
		t.Error("publication changed the inode")
	}
	f.close()
}

func TestUnfinishedArrayLeavesNothing(t *testing.T) {
	for name, end := range map[string]func(r *rig, f openFile){
		"unmount": func(r *rig, f openFile) {
			f.close()
			if r.fs.Drain(r.t.Context()); r.fs.Retryable() {
				r.t.Error("an unfinished array is worth waiting for")
			}
			r.unmount()
		},
		"unlink": func(r *rig, f openFile) {
			must(r.t, r.Unlink("new.npy"))
			wantError(r.t, f.tryWrite([]byte{1}, 700), syscall.ESTALE)
			f.close()
		},
		"truncate": func(r *rig, f openFile) {
			must(r.t, f.Truncate(0))
			f.close()
			wantLines(r.t, r.fs.Unsaved(), "no whole .npy header")
		},
	} {
		t.Run(name, func(t *testing.T) {
			d := newDisk(t)
			r := d.mount(template(metadata.Template{Codec: "none", Chunks: []int64{1, 20}}))
			f := r.open("new.npy", truncating)
			f.write(toolContent(smallHeader)[:700], 0)
			for try := 0; d.get("new/0.0") == nil; try++ { // Whole chunks are stored in the background.
				if time.Sleep(time.Millisecond); try == 60_000 {
					t.Fatal("no chunk was stored")
				}
			}
			end(r, f)
			if keys := d.keys(""); !slices.Equal(keys, []string{".zgroup"}) {
				t.Errorf("the store has %q", keys)
			}
		})
	}
}

func TestNewArrayThatIsRefused(t *testing.T) {
	d, r, _ := smallRig(t)
	must(t, r.Mkdir("g"))
	keys := d.keys("")
	for name, content := range map[string][]byte{
		"text.npy": []byte("not numpy"), "objects.npy": npyHeader(128, "|O", false, 3), ".zarray.npy": smallHeader,
	} {
		wantError(t, r.WriteFile(name, content), syscall.EINVAL)
	}
	wantError(t, r.WriteFile("long.npy", append(toolContent(smallHeader), 1)), syscall.EFBIG)
	wantError(t, r.WriteFile("g.npy", smallHeader), syscall.EEXIST)
	wantError(t, r.Mkdir("a"), syscall.EEXIST)
	r.wantNames("", "g", "a.raw", "a.npy", "a.json", "group.json", "group.nc")
	if wantLines(t, r.fs.Unsaved()); !slices.Equal(d.keys(""), keys) {
		t.Errorf("the store has %q", d.keys(""))
	}
}

func TestFailedPublicationIsTriedAgain(t *testing.T) {
	for _, failing := range []string{"new/0.0", "new/.zarray"} {
		d := newDisk(t)
		r, content := d.mount(), toolContent(smallHeader)
		r.faults.SetHook(func(op, key string) error {
			if op == storetest.OpPut && key == failing {
				return syscall.ENOSPC
			}
			return nil
		})
		f := r.open("new.npy", truncating)
		f.write(content, 0)
		wantError(t, f.Flush(), syscall.ENOSPC)
		wantError(t, f.Close(), syscall.ENOSPC)
		r.want("new.npy", content)
		if wantLines(t, r.fs.Unsaved(), "no space"); !r.fs.Retryable() || d.get("new/.zarray") != nil {
			t.Fatal("the array was published, or never can be")
		}
		r.fail(nil)
		r.fs.Drain(t.Context())
		wantLines(t, r.fs.Unsaved())
		d.want("new", content[128:])
	}
}

func TestStagedFiles(t *testing.T) {
	d, r, data := smallRig(t)
	keys := d.keys("")
	must(t, r.Mkdir("g"))
	must(t, r.WriteFile("notes.txt", []byte("hello")))
	must(t, r.WriteFile("g/new.raw", []byte("replaced")))
	must(t, r.Rename("notes.txt", "g/new.raw"))
	r.want("g/new.raw", []byte("hello"))
	r.wantNames("g", "new.raw", "group.json", "group.nc")
	wantLines(t, r.fs.Unsaved(), `"g/new.raw" (5 bytes) is not saved`)
	wantError(t, r.Rmdir("g"), syscall.ENOTEMPTY)

	for _, name := range []string{"a.raw", "a.npy", "new.npy"} {
		wantError(t, r.Rename("g/new.raw", name), syscall.EINVAL)
	}
	for _, content := range [][]byte{toolContent(npyHeader(128, "<i2", false, 15, 20)), toolContent(smallHeader)[:727]} {
		must(t, r.WriteFile("g/new.raw", content))
		wantError(t, r.Rename("g/new.raw", "a.npy"), syscall.EINVAL)
		r.want("g/new.raw", content)
	}

	f := r.open("g/new.raw", os.O_RDWR|os.O_TRUNC)
	must(t, r.Unlink("g/new.raw"))
	f.write([]byte("still here"), 2)
	wantBytes(t, "an unlinked file", f.read(0, 12), []byte("\x00\x00still here"))
	f.close()
	must(t, r.Rmdir("g"))
	wantLines(t, r.fs.Unsaved())
	if d.want("a", data); !slices.Equal(d.keys(""), keys) {
		t.Errorf("the store has %q", d.keys(""))
	}
}

func TestHolesOfAStagedFileAreZeros(t *testing.T) {
	const size = 5 << 20
	d := newDisk(t)
	d.put("a/.zarray", `{"zarr_format": 2, "shape": [5242880], "chunks": [1000000], "dtype": "|u1", "order": "C",
		"fill_value": 42, "filters": null, "compressor": null}`)
	r := d.mount()
	for _, offsets := range [][]int64{{70000, 3 << 20}, {0, size - 3}, nil} {
		f, want := r.open("tmp", truncating), make([]byte, size)
		must(t, f.Truncate(size))
		for _, off := range offsets {
			f.write([]byte("abc"), off)
			copy(want[off:], "abc")
		}
		f.close()
		must(t, r.Rename("tmp", "a.raw"))
		d.mount(readOnly).want("a.raw", want)
	}
}

func TestFailedRenameKeepsTheStagedFile(t *testing.T) {
	for _, name := range []string{"a", "new"} {
		d, r, _ := smallRig(t)
		content := toolContent(smallHeader)
		must(t, r.WriteFile("tmp", content))
		r.faults.SetHook(func(op, key string) error {
			if op == storetest.OpPut && key == name+"/0.0" {
				return syscall.ENOSPC
			}
			return nil
		})
		wantError(t, r.Rename("tmp", name+".npy"), syscall.ENOSPC)
		r.want("tmp", content)
		r.fail(nil)
		must(t, r.Rename("tmp", name+".npy"))
		d.want(name, content[128:])
		wantLines(t, r.fs.Unsaved())
	}
}

func TestFailedRenameKeepsTheNewArray(t *testing.T) {
	for _, name := range []string{"a", "new"} {
		d, r, _ := smallRig(t)
		content := toolContent(smallHeader)
		must(t, r.WriteFile("tmp.npy", content))
		r.fail(syscall.ENOSPC, storetest.OpPut)
		wantError(t, r.Rename("tmp.npy", name+".npy"), syscall.ENOSPC)
		r.want("tmp.npy", content)
		r.fail(nil)
		must(t, r.Rename("tmp.npy", name+".npy"))
		wantLines(t, r.fs.Unsaved())
		if d.want(name, content[128:]); len(d.keys("tmp")) > 0 {
			t.Errorf("the store still has %q", d.keys("tmp"))
		}
	}
}

func TestRenameToNewArrayBeforeItIsWritten(t *testing.T) {
	for _, written := range []int{0, 50, 200} {
		d := newDisk(t)
		r, content := d.mount(), toolContent(smallHeader)
		must(t, r.WriteFile("new.npy", content[:150]))
		f := r.open("tmp", truncating)
		f.write(content[:written], 0)
		must(t, r.Rename("tmp", "new.npy"))
		f.write(content[written:], int64(written))
		f.close()
		d.want("new", content[128:])
		r.wantClean()
	}
}

func TestUnsavedBytesDoNotReachANewArrayOfTheSameName(t *testing.T) {
	d := newDisk(t)
	r, content := d.mount(), toolContent(smallHeader)
	must(t, r.WriteFile("a.npy", content))
	f := r.open("a.raw", os.O_WRONLY)
	f.write([]byte("old"), 0)
	must(t, d.DeletePrefix(t.Context(), "a"))
	must(t, r.WriteFile("a.npy", content))
	wantError(t, f.Close(), syscall.ESTALE)
	r.fs.Drain(t.Context())
	d.want("a", content[128:])
	r.want("a.npy", content)
	wantLines(t, r.fs.Unsaved(), "3 unsaved bytes")
}

func TestDeletion(t *testing.T) {
	d, r, data := smallRig(t)
	d.put("g/.zgroup", `{"zarr_format": 2}`)
	d.put("g/.zattrs", `{"precious": true}`)
	d.addSmallArray("h/b")
	for _, err := range []error{r.Unlink("a.raw"), r.Unlink("a.npy"), r.Rmdir("g"), r.Rename("a.npy", "b.npy"), r.Rename("g", "i")} {
		wantError(t, err, syscall.EPERM)
	}

	r = d.mount(allowDelete)
	wantError(t, r.Unlink("a.json"), syscall.EPERM)
	wantError(t, r.Rmdir("h"), syscall.ENOTEMPTY)
	d.want("a", data)
	f := r.open("a.raw", os.O_RDWR)
	f.write([]byte("unsaved"), 0)
	must(t, errors.Join(r.Unlink("a.npy"), r.Unlink("h/b.raw"), r.Rmdir("g")))
	_, err := f.ReadAt(make([]byte, 1), 100)
	for _, err := range []error{err, f.tryWrite([]byte{1}, 0), f.Close()} {
		wantError(t, err, syscall.ESTALE)
	}
	if wantLines(t, r.fs.Unsaved()); !slices.Equal(d.keys(""), []string{".zgroup"}) {
		t.Errorf("the store has %q", d.keys(""))
	}

	content := append(npyHeader(128, "|u1", false, 2), 1, 2)
	must(t, r.WriteFile("a.npy", content))
	r.want("a.npy", content)
}
