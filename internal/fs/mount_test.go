package fs

import (
	"errors"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/moby/sys/mountinfo"
)

func TestKernelMount(t *testing.T) {
	d := newDisk(t)
	data := d.addSmallArray("a")
	cfg := d.mount(readOnly).fs.cfg
	f, err := New(t.Context(), cfg)
	must(t, err)
	dir, err := filepath.EvalSymlinks(t.TempDir())
	must(t, err)
	server, err := f.Mount(dir, MountOptions{Source: "a,b store"})
	if err != nil && os.Getenv("CI") != "true" {
		t.Skipf("this machine cannot mount: %v", err)
	}
	must(t, err)
	defer func() { must(t, server.Unmount()) }()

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
