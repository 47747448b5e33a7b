package mount

import (
	"errors"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/hanwen/go-fuse/v2/fuse"

	"github.com/zarrfs/zarrfs/internal/metadata"
	"github.com/zarrfs/zarrfs/internal/store"
	"github.com/zarrfs/zarrfs/internal/store/local"
	"github.com/zarrfs/zarrfs/internal/vfs"
)

func (r *rig) stat(name string) fuse.Attr {
	r.t.Helper()
	attr, err := r.Stat(name)
	must(r.t, err)
	return attr
}

func (r *rig) wantModes(want map[string]uint32) {
	r.t.Helper()
	for name, mode := range want {
		if got := r.stat(name).Mode &^ syscall.S_IFMT; got != mode {
			r.t.Errorf("%q has mode %o, want %o", name, got, mode)
		}
	}
}

func TestAttributes(t *testing.T) {
	d := newDisk(t)
	d.addSmallArray("a")
	d.addArray("g/rows", "|u1", []int64{4, 4, 6}, []int64{1, 2, 6})
	ro, rw := d.mount(readOnly), d.mount()
	ro.wantModes(map[string]uint32{"": 0o555, "g": 0o555, "a.raw": 0o444, "a.json": 0o444})
	rw.wantModes(map[string]uint32{"": 0o755, "g": 0o755, "a.raw": 0o644, "a.json": 0o644, "group.nc": 0o444})
	seen := map[uint64]bool{}
	for _, name := range []string{"", "g", "a.raw", "a.npy", "a.json", "group.json", "g/group.json"} {
		attr := ro.stat(name)
		if seen[attr.Ino] || rw.stat(name).Ino != attr.Ino || attr.Blocks*512 < attr.Size {
			t.Errorf("%q: %v", name, &attr)
		}
		seen[attr.Ino] = true
	}
	if tiled, rows := ro.stat("a.npy").Blksize, ro.stat("g/rows.npy").Blksize; tiled != 4096 || rows != 128<<10 {
		t.Errorf("block sizes are %d and %d", tiled, rows)
	}
	if space, err := rw.Statfs("a.raw"); err != nil || space.Bavail == 0 || space.Bsize == 0 {
		t.Errorf("statfs gives %+v, error %v", space, err)
	}
}

func TestKernelMayStopAskingForExtendedAttributes(t *testing.T) {
	s := newServer(newDisk(t).mount().fs, IOAuto)
	if _, status := s.GetXAttr(nil, &fuse.InHeader{NodeId: fuse.FUSE_ROOT_ID}, "security.capability", nil); status != fuse.ENOSYS {
		t.Errorf("getxattr gives %v", status)
	}
}

// attrTimeouts returns how long the kernel may keep the attributes of a name in the root.
func (r *rig) attrTimeouts(name string) (lookup, stat time.Duration) {
	r.t.Helper()
	entry, out := fuse.EntryOut{}, fuse.AttrOut{}
	if status := r.server.Lookup(nil, &fuse.InHeader{NodeId: fuse.FUSE_ROOT_ID}, name, &entry); !status.Ok() {
		r.t.Fatalf("%s: %v", name, status)
	}
	r.server.GetAttr(nil, &fuse.GetAttrIn{InHeader: fuse.InHeader{NodeId: entry.NodeId}}, &out)
	return entry.AttrTimeout(), out.Timeout()
}

func TestTheKernelKeepsAttributesOnlyUnderATTL(t *testing.T) {
	d := newDisk(t)
	d.addSmallArray("a")
	d.addArray("undated", "|u1", []int64{5000}, []int64{1})
	long := withTTL(time.Hour)
	for name, c := range map[string]struct {
		file    string
		options []option
		want    time.Duration
	}{
		"a long one":     {"a.npy", []option{readOnly, long}, time.Second},
		"a short one":    {"a.raw", []option{readOnly, withTTL(time.Millisecond)}, time.Millisecond},
		"none":           {"a.npy", []option{readOnly}, 0},
		"writable":       {"a.npy", []option{long}, 0},
		"shared":         {"a.npy", []option{readOnly, long, shared}, 0},
		"a guessed time": {"undated.npy", []option{readOnly, long}, 0},
	} {
		// A lookup does not date the file.
		if lookup, stat := d.start(c.options...).attrTimeouts(c.file); stat != c.want || lookup != 0 {
			t.Errorf("%s: they last %v, and %v after a lookup", name, stat, lookup)
		}
	}
}

func TestTheKernelKeepsTheAttributesOfDirectories(t *testing.T) {
	d := newDisk(t)
	d.addSmallArray("g/a")
	if lookup, stat := d.start(readOnly).attrTimeouts("g"); stat != time.Second || lookup != time.Second {
		t.Errorf("read-only: they last %v, and %v after a lookup", stat, lookup)
	}
	if lookup, stat := d.start().attrTimeouts("g"); stat != time.Second || lookup != 0 {
		t.Errorf("writable: they last %v, and %v after a lookup", stat, lookup)
	}
}

func TestModificationTime(t *testing.T) {
	d := newDisk(t)
	d.addSmallArray("a")
	r := d.mount()
	must(t, r.Setattr("a.raw", fuse.SetAttrInCommon{Valid: fuse.FATTR_MTIME | fuse.FATTR_MODE | fuse.FATTR_UID, Mtime: 1000}))
	if r.read("a.npy"); r.stat("a.npy").Mtime != 1000 {
		t.Error("the time that was set did not last")
	}
	group := r.stat("group.nc")
	must(t, r.WriteFile("a.raw", []byte("x")))
	if after := r.stat("group.nc"); r.stat("a.npy").Mtime <= 1000 || !after.ModTime().After(group.ModTime()) {
		t.Error("a write did not change the times of other views")
	}
	r.wantModes(map[string]uint32{"a.raw": 0o644})
}

func TestSharedModesAreNoWiderThanTheStores(t *testing.T) {
	root := t.TempDir()
	s, err := local.Open(root, true)
	must(t, err)
	d := disk{s, t}
	d.put(".zgroup", `{"zarr_format": 2}`)
	for _, name := range []string{"open", "team", "private", "hidden"} {
		d.addArray(name, "|u1", []int64{1}, []int64{1})
	}
	for name, mode := range map[string]os.FileMode{
		"": 0o751, "open": 0o755, "open/.zarray": 0o644, "team": 0o770, "team/.zarray": 0o644,
		"private": 0o744, "private/.zarray": 0o644, "hidden": 0o755, "hidden/.zarray": 0o600,
	} {
		must(t, os.Chmod(filepath.Join(root, name), mode))
	}
	r := d.mount(shared)
	r.wantModes(map[string]uint32{
		"": 0o751, "open.raw": 0o644, "team.npy": 0o660, "private.raw": 0o600, "hidden.json": 0o600, "group.nc": 0o400,
	})
}

type archiveStore struct {
	store.Store
	path string
}

func (s archiveStore) String() string { return s.path }

func TestSharedModesOfAnArchive(t *testing.T) {
	d, path := newDisk(t), filepath.Join(t.TempDir(), "store.zip")
	d.addSmallArray("g/a")
	must(t, errors.Join(os.WriteFile(path, nil, 0o600), os.Chmod(path, 0o640)))
	r := disk{archiveStore{d.Store, path}, t}.mount(shared)
	r.wantModes(map[string]uint32{"g": 0o750, "g/a.raw": 0o640, "g/a.json": 0o640})
}

func TestBadConfiguration(t *testing.T) {
	r := newDisk(t).mount()
	_, unknownMode := Mount(r.fs, t.TempDir(), Options{IO: "fast"})
	for part, err := range map[string]error{
		"hdf4":  vfs.New(r.fs.Store(), vfs.Config{Views: []string{"raw", "hdf4"}}).Prepare(t.Context()),
		"snail": vfs.New(r.fs.Store(), vfs.Config{Writable: true, Template: metadata.Template{Codec: "snail"}}).Prepare(t.Context()),
		"fast":  unknownMode,
	} {
		if err == nil || !strings.Contains(err.Error(), part) {
			t.Errorf("got %v, want an error that names %s", err, part)
		}
	}
}
