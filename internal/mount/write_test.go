package mount

import (
	"bytes"
	"errors"
	"os"
	"slices"
	"strings"
	"sync"
	"syscall"
	"testing"

	"github.com/hanwen/go-fuse/v2/fuse"

	"github.com/zarrfs/zarrfs/internal/store/storetest"
)

const truncating = os.O_WRONLY | os.O_CREATE | os.O_TRUNC

func (f openFile) writePages(p []byte, off int64) {
	f.t.Helper()
	must(f.t, f.Store(p, off))
	must(f.t, f.WriteBack())
}

func (f openFile) writeInPieces(p []byte, size int) {
	f.t.Helper()
	for off := 0; off < len(p); off += size {
		f.write(p[off:min(off+size, len(p))], int64(off))
	}
}

// tools are the requests by which programs give a file some content. The
// content has a header of the given size, and a run of zeros at 300 to 500.
var tools = map[string]func(r *rig, name string, content []byte, header int){
	"np.save": func(r *rig, name string, content []byte, header int) {
		f := r.open(name, truncating)
		f.write(content[:header], 0)
		wantError(r.t, f.Allocate(1, 0, int64(len(content))), syscall.EOPNOTSUPP)
		f.write(content[header:], int64(header))
		must(r.t, f.Flush())
		f.close()
	},
	"shell": func(r *rig, name string, content []byte, _ int) {
		f := r.open(name, truncating)
		must(r.t, f.Flush())
		f.write(content, 0)
		f.close()
	},
	"dd bs=7": func(r *rig, name string, content []byte, _ int) {
		f := r.open(name, truncating)
		must(r.t, f.Flush())
		f.writeInPieces(content, 7)
		f.close()
	},
	"appends": func(r *rig, name string, content []byte, _ int) {
		must(r.t, r.WriteFile(name, content[:5]))
		for off := 5; off < len(content); off += 100 {
			r.want(name, content[:off])
			f := r.open(name, os.O_WRONLY|os.O_APPEND)
			f.write(content[off:min(off+100, len(content))], int64(off))
			f.close()
		}
	},
	"cp -p of a sparse file": func(r *rig, name string, content []byte, _ int) {
		f := r.open(name, truncating)
		f.write(content[:300], 0)
		f.write(content[500:], 500)
		must(r.t, f.Truncate(int64(len(content))))
		must(r.t, r.Setattr(name, fuse.SetAttrInCommon{Valid: fuse.FATTR_MTIME | fuse.FATTR_MODE, Mtime: 1, Mode: 0o600}))
		f.close()
	},
	"open_memmap": func(r *rig, name string, content []byte, header int) {
		flags := os.O_RDWR | os.O_TRUNC // np.memmap
		if header > 0 {
			must(r.t, r.WriteFile(name, content[:header]))
			flags = os.O_RDWR
		}
		f := r.open(name, flags)
		f.write([]byte{0}, int64(len(content)-1))
		must(r.t, f.Flush())
		wantBytes(r.t, "mapped pages", f.read(0, int64(len(content))), slices.Concat(content[:header], make([]byte, len(content)-header)))
		f.writePages(content[:300], 0)
		f.writePages(content[500:], 500)
		wantBytes(r.t, "mapped pages", f.read(0, int64(len(content))), content)
		f.Release()
	},
	"back to front": func(r *rig, name string, content []byte, _ int) {
		f := r.open(name, truncating)
		for end := len(content); end > 0; end -= 33 {
			f.write(content[max(0, end-33):end], int64(max(0, end-33)))
		}
		f.close()
	},
	"preallocating download": func(r *rig, name string, content []byte, _ int) {
		f := r.open(name, truncating)
		must(r.t, f.Truncate(int64(len(content))))
		f.write(content[500:], 500)
		f.write(content[:300], 0)
		f.close()
	},
	"second thoughts": func(r *rig, name string, content []byte, header int) {
		f := r.open(name, truncating)
		for _, keep := range []int{header / 2, 200} {
			f.write(slices.Concat(content[:header], bytes.Repeat([]byte{9}, 450)), 0)
			must(r.t, f.Truncate(int64(keep)))
		}
		f.write(content[500:], 500)
		f.write(content[:300], 0)
		f.close()
	},
	"rsync": func(r *rig, name string, content []byte, _ int) {
		f := r.open(".tmp.Xa9", os.O_RDWR|os.O_CREATE|os.O_EXCL)
		f.writeInPieces(content, 256)
		f.close()
		must(r.t, r.Setattr(".tmp.Xa9", fuse.SetAttrInCommon{Valid: fuse.FATTR_MTIME, Mtime: 1}))
		must(r.t, r.Rename(".tmp.Xa9", name))
	},
	"rename before close": func(r *rig, name string, content []byte, _ int) {
		f := r.open(".tmp", os.O_RDWR|os.O_CREATE|os.O_EXCL)
		must(r.t, f.Truncate(int64(len(content))))
		f.write(content[:300], 0)
		must(r.t, r.Rename(".tmp", name))
		f.write(content[500:], 500)
		wantBytes(r.t, "the renamed file", f.read(0, int64(len(content))), content)
		f.close()
	},
}

// toolContent returns a file for the tools with 600 bytes of elements.
func toolContent(header []byte) []byte {
	content := slices.Concat(header, randomBytes(seeded(7), 600))
	clear(content[300:500])
	return content
}

func (r *rig) wantClean() {
	r.t.Helper()
	wantLines(r.t, slices.Concat(r.fs.Unsaved(), r.fs.Warnings(), r.store.Stats.Errors()))
}

func TestToolsEditAnArray(t *testing.T) {
	for tool, run := range tools {
		for kind, header := range map[string][]byte{"raw": nil, "npy": smallHeader} {
			t.Run(tool+"/"+kind, func(t *testing.T) {
				d := newDisk(t)
				d.addSmallArray("a")
				metadata, r, content := d.get("a/.zarray"), d.mount(), toolContent(header)
				run(r, "a."+kind, content, len(header))
				data := content[len(header):]
				d.want("a", data)
				wantBytes(t, "metadata", d.get("a/.zarray"), metadata)
				r.want("a.raw", data)
				r.want("a.npy", slices.Concat(smallHeader, data))
				r.wantNames("", "a.raw", "a.npy", "a.json", "group.json", "group.nc")
				r.wantClean()
			})
		}
	}
}

// smallRig mounts a store that has addSmallArray as "a".
func smallRig(t *testing.T, options ...option) (disk, *rig, []byte) {
	d := newDisk(t)
	data := d.addSmallArray("a")
	return d, d.mount(options...), data
}

func TestWriteChangesOnlyItsBytes(t *testing.T) {
	d, r, data := smallRig(t)
	f := r.open("a.npy", os.O_RDWR)
	f.write([]byte("abc"), 128+41)
	copy(data[41:], "abc")
	r.want("a.raw", data)
	f.close()
	d.want("a", data)
	if puts, written := r.faults.Calls(storetest.OpPut), r.store.Stats.BytesWritten.Load(); puts != 1 || written != 3 {
		t.Errorf("%d puts for %d bytes", puts, written)
	}
}

func TestSyncedOpenCommitsEachWrite(t *testing.T) {
	d, r, data := smallRig(t)
	f := r.open("a.raw", os.O_WRONLY|syscall.O_DSYNC)
	defer f.close()
	f.write([]byte("abc"), 0)
	d.want("a", append([]byte("abc"), data[3:]...))
}

func TestTruncationAloneChangesNothing(t *testing.T) {
	for _, name := range []string{"a.raw", "a.npy"} {
		_, r, _ := smallRig(t)
		whole := r.read(name)
		f := r.open(name, truncating)
		must(t, f.Flush())
		must(t, f.Sync())
		r.want(name, nil)
		f.close()
		r.want(name, whole)

		must(t, r.Setattr(name, fuse.SetAttrInCommon{Valid: fuse.FATTR_SIZE, Size: 50}))
		r.want(name, whole[:50])
		r.open(name, os.O_WRONLY).close()
		r.want(name, whole)
		if r.wantClean(); r.faults.Calls(storetest.OpPut)+r.faults.Calls(storetest.OpDelete) > 0 {
			t.Error("the store was written")
		}
	}
}

func TestUnreachedTailKeepsItsData(t *testing.T) {
	d, r, data := smallRig(t)
	must(t, r.WriteFile("a.raw", []byte("abc")))
	copy(data, "abc")
	r.want("a.raw", data[:3])
	r.want("a.npy", slices.Concat(smallHeader, data))
	d.want("a", data)
	wantLines(t, r.fs.Unsaved(), `"a.raw" is only partly overwritten: it has 3 of 600 bytes`)

	must(t, r.Setattr("a.raw", fuse.SetAttrInCommon{Valid: fuse.FATTR_SIZE, Size: 100}))
	clear(data[3:100])
	d.want("a", data)
}

func TestWritingOneViewRestoresTheOther(t *testing.T) {
	_, r, data := smallRig(t)
	must(t, r.WriteFile("a.raw", []byte("abc")))
	must(t, r.WriteFile("a.npy", slices.Concat(smallHeader, data)))
	r.want("a.raw", data)
	r.wantClean()
}

func TestShapeIsFixed(t *testing.T) {
	d, r, data := smallRig(t)
	d.addArray("empty", "|u1", []int64{0}, []int64{1})
	for name, size := range map[string]int64{"a.raw": 600, "a.npy": 728, "empty.raw": 0} {
		for _, flags := range []int{os.O_WRONLY, truncating} {
			f := r.open(name, flags)
			wantError(t, f.tryWrite([]byte{1}, size), syscall.EFBIG)
			wantError(t, f.tryWrite([]byte{1, 2}, max(0, size-1)), syscall.EFBIG)
			wantError(t, f.tryWrite([]byte{1}, 1<<63-2), syscall.EFBIG)
			wantError(t, f.Truncate(size+1), syscall.EFBIG)
			f.close()
		}
	}
	r.want("a.raw", data)
	d.want("a", data)
}

func TestWrongHeaderIsRefused(t *testing.T) {
	for name, header := range map[string][]byte{
		"shape":      npyHeader(128, "<u2", false, 20, 15),
		"larger":     npyHeader(128, "<u2", false, 150, 20),
		"type":       npyHeader(128, "<i2", false, 15, 20),
		"byte order": npyHeader(128, ">u2", false, 15, 20),
		"order":      npyHeader(128, "<u2", true, 15, 20),
		"longer":     npyHeader(256, "<u2", true, 15, 20),
		"no magic":   make([]byte, 128),
	} {
		t.Run(name, func(t *testing.T) {
			d, r, data := smallRig(t)
			content := toolContent(header)
			for _, flags := range []int{truncating, os.O_WRONLY} {
				for _, piece := range []int{len(content), len(header), 7} {
					f := r.open("a.npy", flags)
					if flags == truncating && piece == 7 {
						f.write(content[500:700], 500)
					}
					var err error
					for off := 0; err == nil && off < len(header); off += piece {
						err = f.tryWrite(content[off:off+piece], int64(off))
					}
					wantError(t, err, syscall.EINVAL)
					r.want("a.npy", slices.Concat(smallHeader, data))
					wantError(t, f.tryWrite([]byte("x"), 200), syscall.EINVAL)
					wantError(t, f.tryWrite(smallHeader, 0), syscall.EINVAL)
					wantError(t, f.Truncate(0), syscall.EINVAL)
					f.close()
				}
			}
			d.want("a", data)
			wantLines(t, slices.Concat(r.fs.Unsaved(), r.fs.Warnings()))
			if !strings.Contains(r.log.String(), "refused") {
				t.Errorf("the log has no reason:\n%s", r.log)
			}
		})
	}
}

func TestHeaderOfAnotherLength(t *testing.T) {
	for _, size := range []int{80, 256} {
		for _, tool := range []string{"np.save", "dd bs=7", "open_memmap", "rsync"} {
			d, r, data := smallRig(t)
			content := toolContent(npyHeader(size, "<u2", false, 15, 20))
			f := r.open("a.npy", os.O_WRONLY)
			wantError(t, f.tryWrite(content, 0), syscall.EINVAL)
			f.close()
			d.want("a", data)

			tools[tool](r, "a.npy", content, size)
			d.want("a", content[size:])
			r.want("a.npy", content)
			tools[tool](r, "a.npy", toolContent(smallHeader), 128)
			d.want("a", toolContent(smallHeader)[128:])
		}
	}
}

func TestElementsAheadOfTheirHeader(t *testing.T) {
	d, r, data := smallRig(t)
	first, second := r.open("a.npy", truncating), r.open("a.npy", os.O_WRONLY)
	second.write([]byte("abc"), 130)
	second.close()
	copy(data, "\x00\x00abc")
	d.want("a", data)
	first.write(smallHeader, 0)
	first.close()

	first, second = r.open("a.npy", truncating), r.open("a.npy", os.O_WRONLY)
	second.write([]byte("xyz"), 130)
	wantError(t, first.tryWrite(npyHeader(128, "<u2", false, 3), 0), syscall.EINVAL)
	wantError(t, second.Close(), syscall.EINVAL)
	first.close()
	d.want("a", data)
}

func TestFailedCommitSticks(t *testing.T) {
	for cause, errno := range map[error]error{syscall.ENOSPC: syscall.ENOSPC, errors.New("no route"): syscall.EIO} {
		for _, op := range []string{storetest.OpPut, storetest.OpSync} {
			d, r, data := smallRig(t)
			f := r.open("a.raw", os.O_RDWR)
			f.write([]byte("abc"), 10)
			copy(data[10:], "abc")
			r.fail(cause, op)
			wantError(t, f.Flush(), errno)
			wantError(t, f.Sync(), errno)
			wantError(t, f.Close(), errno)
			wantError(t, r.open("a.npy", os.O_RDWR).Close(), errno)
			r.want("a.raw", data)
			r.fs.Drain(t.Context())
			wantLines(t, r.fs.Unsaved(), cause.Error())
			if r.wantLogged("level=ERROR", 1); !r.fs.Retryable() {
				t.Error("the commit is not worth trying again")
			}

			r.fail(nil)
			r.fs.Drain(t.Context())
			wantLines(t, r.fs.Unsaved())
			r.open("a.npy", os.O_RDWR).close()
			d.want("a", data)
		}
	}
}

func TestChangedLayoutIsStale(t *testing.T) {
	d, r, _ := smallRig(t)
	f := r.open("a.raw", os.O_RDWR)
	f.write([]byte("abc"), 10)
	must(t, d.DeletePrefix(t.Context(), "a"))
	data := d.addArray("a", "<u4", []int64{15, 20}, []int64{4, 7})
	wantError(t, f.Close(), syscall.ESTALE)
	d.want("a", data)
	r.want("a.raw", data)
	if wantLines(t, r.fs.Unsaved(), "another program"); r.fs.Retryable() {
		t.Error("a stale commit is worth trying again")
	}
	slices.Reverse(data)
	must(t, r.WriteFile("a.raw", data))
	d.want("a", data)
}

func TestMappedPagesThroughAnotherHandle(t *testing.T) {
	d, r, data := smallRig(t)
	closing, other := r.open("a.raw", os.O_RDWR), r.open("a.raw", os.O_RDWR)
	defer other.close()
	other.writePages([]byte("abc"), 0)
	closing.close()
	d.want("a", append([]byte("abc"), data[3:]...))
}

func TestCloseLeavesOtherWritersChunks(t *testing.T) {
	d, r, data := smallRig(t)
	first, second := r.open("a.raw", os.O_WRONLY), r.open("a.raw", os.O_WRONLY)
	first.write([]byte("ab"), 0)
	second.write([]byte("yz"), 598)
	first.close()
	copy(data, "ab")
	d.want("a", data)
	reader := r.open("a.npy", os.O_RDONLY)
	must(t, reader.Sync())
	copy(data[598:], "yz")
	d.want("a", data)
	reader.close()
	second.close()
}

func TestParallelWritersKeepEachOthersBytes(t *testing.T) {
	for seed := range 20 {
		d, r, _ := smallRig(t)
		content := slices.Concat(smallHeader, randomBytes(seeded(seed), 600))
		holder := r.open("a.npy", truncating)
		var writers sync.WaitGroup
		for _, slice := range seeded(seed).Perm(len(content) / 13) {
			f := r.open("a.npy", os.O_WRONLY)
			writers.Go(func() {
				if err := errors.Join(f.tryWrite(content[slice*13:][:13], int64(slice*13)), f.Close()); err != nil {
					t.Error(err)
				}
			})
		}
		writers.Wait()
		holder.close()
		d.want("a", content[128:])
		r.unmount()
	}
}

func TestMountsShareChunks(t *testing.T) {
	d := newDisk(t)
	d.addSmallArray("a")
	data := randomBytes(seeded(1), 600)
	var writers sync.WaitGroup
	var mounts []*rig
	for off := int64(0); off < 600; off += 75 {
		r := d.mount()
		r.read("a.raw")
		f := r.open("a.raw", os.O_WRONLY)
		mounts = append(mounts, r)
		writers.Go(func() {
			if err := errors.Join(f.tryWrite(data[off:off+75], off), f.Close()); err != nil {
				t.Error(err)
			}
		})
	}
	writers.Wait()
	for _, r := range mounts {
		r.want("a.raw", data)
	}
}

func TestWhatCannotBeStoredIsRefusedAtOpen(t *testing.T) {
	d := newDisk(t)
	d.put("a/.zarray", `{"zarr_format": 2, "shape": [1], "chunks": [1], "dtype": "<f4", "order": "C",
		"fill_value": 0, "filters": [{"id": "bitround", "keepbits": 3}], "compressor": null}`)
	r, one := d.mount(), []byte{0, 0, 0x80, 0x3f}
	wantError(t, r.WriteFile("a.raw", one), syscall.EACCES)
	r.wantLogged("bitround", 1)
	must(t, r.WriteFile("tmp", one))
	wantError(t, r.Rename("tmp", "a.raw"), syscall.EACCES)
	wantError(t, r.Rename("tmp", "a.nhdr"), syscall.EACCES)
	wantError(t, r.WriteFile("a.nhdr", nil), syscall.EACCES)
	wantError(t, r.Setattr("a.raw", fuse.SetAttrInCommon{Valid: fuse.FATTR_SIZE}), syscall.EACCES)
	wantError(t, r.Setattr("group.nc", fuse.SetAttrInCommon{Valid: fuse.FATTR_SIZE}), syscall.EACCES)
	r.want("a.raw", make([]byte, 4))

	must(t, d.mount(func(c *settings) { c.store.AllowLossy = true }).WriteFile("a.raw", one))
	wantBytes(t, "chunk", d.get("a/0"), one)
}
