package mount

import (
	"bytes"
	"errors"
	"fmt"
	"math/rand/v2"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/moby/sys/mountinfo"
	"golang.org/x/sys/unix"

	"github.com/zarrfs/zarrfs/internal/fusermount"
)

// mountInKernel returns the directory. Only other processes may use it: this one's
// runtime could come to wait for itself.
func (d *disk) mountInKernel(t *testing.T) string {
	t.Helper()
	_, dir := d.serve(t, readOnly)
	return dir
}

func (d *disk) serve(t *testing.T, options ...option) (*rig, string) {
	t.Helper()
	r := d.start(options...)
	dir, err := filepath.EvalSymlinks(t.TempDir())
	must(t, err)
	server, err := r.server.mount(dir, "a,b store")
	if err != nil && os.Getenv("CI") != "true" {
		t.Skipf("this machine cannot mount: %v", err)
	}
	must(t, err)
	t.Cleanup(func() {
		if server.Unmount() != nil { // go-fuse removes only what it mounted itself
			must(t, fusermount.Unmount(dir, unix.MNT_DETACH))
		}
		server.Wait()
	})
	return r, dir
}

func TestKernelMount(t *testing.T) {
	d := newDisk(t)
	data := d.addSmallArray("a")
	dir := d.mountInKernel(t)
	mounts, err := mountinfo.GetMounts(mountinfo.SingleEntryFilter(dir))
	if must(t, err); len(mounts) != 1 || mounts[0].FSType != "fuse.zarrfs" || mounts[0].Source != "a,b store" {
		t.Fatalf("the mount table has %+v", mounts)
	}
	options := strings.Split(mounts[0].Options+","+mounts[0].VFSOptions, ",")
	for _, option := range []string{"ro", "nosuid", "nodev", "default_permissions"} {
		if !slices.Contains(options, option) || slices.Contains(options, "allow_other") {
			t.Errorf("the options are %q", options)
		}
	}

	got, readErr := exec.Command("cat", filepath.Join(dir, "a.raw")).Output()
	inherited, listErr := exec.Command("ls", "-l", "/proc/self/fd").Output()
	must(t, errors.Join(readErr, listErr))
	wantBytes(t, "a.raw", got, data)
	if strings.Contains(string(inherited), "/dev/fuse") {
		t.Errorf("a child process holds the device:\n%s", inherited)
	}
}

func TestEachScanThroughThePageCacheSeesTheNewestData(t *testing.T) {
	const chunks, chunkSize = 15, 7_000_003
	d := newDisk(t)
	d.put("a/.zarray", fmt.Sprintf(`{"zarr_format":2,"shape":[%d],"chunks":[%d],"dtype":"|u1","order":"C",
		"fill_value":0,"compressor":null,"filters":null}`, chunks*chunkSize, chunkSize))
	data := make([]byte, chunks*chunkSize)
	dir := d.mountInKernel(t)
	for seed := range byte(2) {
		_, _ = rand.NewChaCha8([32]byte{seed}).Read(data)
		for i := range chunks {
			d.put(fmt.Sprint("a/", i), string(data[i*chunkSize:][:chunkSize]))
		}
		must(t, exec.Command("dd", "if="+filepath.Join(dir, "a.npy"), "of=/dev/null", "bs=1M", "count=50").Run())
		got, err := exec.Command("cat", filepath.Join(dir, "a.npy")).Output()
		if must(t, err); len(got) != 128+len(data) || !bytes.HasSuffix(got, data) {
			t.Fatalf("version %d is wrong", seed)
		}
	}
}
