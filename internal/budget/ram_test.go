package budget

import (
	"errors"
	"os"
	"path/filepath"
	"slices"
	"testing"

	"github.com/moby/sys/mountinfo"
)

func write(t *testing.T, path, content string) {
	t.Helper()
	if err := errors.Join(os.MkdirAll(filepath.Dir(path), 0o700), os.WriteFile(path, []byte(content), 0o600)); err != nil {
		t.Fatal(err)
	}
}

func TestCgroupLimits(t *testing.T) {
	v1, v2 := t.TempDir(), t.TempDir()
	write(t, v1+"/step/memory.limit_in_bytes", "300\n")
	write(t, v2+"/job/memory.max", "100\n")
	write(t, v2+"/job/step/memory.max", "max\n")
	write(t, v2+"/job/step/memory.high", "200\n")
	write(t, v2+"/other/memory.max", "1\n")
	mounts := []*mountinfo.Info{
		{FSType: "cgroup", VFSOptions: "rw,memory", Root: "/container", Mountpoint: v1},
		{FSType: "cgroup2", Root: "/", Mountpoint: v2},
	}
	for groups, want := range map[string][]int64{
		"0::/job/step\n":                      {100, 200},
		"4:memory:/container/step\n1:cpu:/\n": {300},
		"4:memory:/elsewhere/step\n":          nil,
		"nonsense":                            nil,
	} {
		if got := slices.Sorted(slices.Values(cgroupLimits(groups, mounts))); !slices.Equal(got, want) {
			t.Errorf("%q has the limits %v, want %v", groups, got, want)
		}
	}
}
