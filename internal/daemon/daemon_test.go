package daemon

import (
	"errors"
	"fmt"
	"io"
	"net/http"
	"os"
	"path/filepath"
	"reflect"
	"runtime"
	"runtime/debug"
	"runtime/metrics"
	"slices"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/moby/sys/mountinfo"

	"github.com/zarrfs/zarrfs/internal/stats"
)

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func write(t *testing.T, path, content string) {
	t.Helper()
	check(t, os.MkdirAll(filepath.Dir(path), 0o700))
	check(t, os.WriteFile(path, []byte(content), 0o600))
}

func TestRealPath(t *testing.T) {
	home, err := filepath.EvalSymlinks(t.TempDir())
	check(t, err)
	t.Chdir(home)
	check(t, os.MkdirAll("a/b", 0o700))
	for link, target := range map[string]string{"deep": "a/b", "absolute": home + "/deep", "a/up": "..", "loop": "loop"} {
		check(t, os.Symlink(target, link))
	}
	for path, want := range map[string]string{
		".": "", "a//b/./": "/a/b", "deep/..": "/a", "absolute": "/a/b", "a/up/a/up/deep": "/a/b", home + "/deep/new": "/a/b/new",
	} {
		if got, err := RealPath(path); err != nil || got != home+want {
			t.Errorf("%q is %q (%v), want %q", path, got, err, home+want)
		}
	}
	if _, err := RealPath("loop/x"); !errors.Is(err, syscall.ELOOP) {
		t.Errorf("a loop gives %v", err)
	}
}

func TestWithin(t *testing.T) {
	for pair, want := range map[[2]string]bool{
		{"/a", "/a"}: true, {"/a/b", "/a"}: true, {"/a", "/"}: true, {"/ab", "/a"}: false, {"/a", "/a/b"}: false,
	} {
		if Within(pair[0], pair[1]) != want {
			t.Errorf("Within%q is not %t", pair, want)
		}
	}
}

func TestTopOfStackedMounts(t *testing.T) {
	stacked := table{{ID: 7, Parent: 1, Mountpoint: "/m"}, {ID: 3, Parent: 9, Mountpoint: "/m"}, {ID: 9, Parent: 7, Mountpoint: "/m"}}
	if top := stacked.top("/m"); top == nil || top.ID != 3 {
		t.Errorf("the top is %+v", top)
	}
}

func TestUnmountingSparesWhoeverGetsTheDeviceNumber(t *testing.T) {
	m := Mount{Dir: "/m", source: "a.zarr", device: "0:50"}
	at := func(dir, source string) *mountinfo.Info {
		return &mountinfo.Info{ID: 7, Parent: 1, Minor: 50, FSType: fsType, Source: source, Mountpoint: dir}
	}
	ours, bound := at("/m", "a.zarr"), at("/bound", "a.zarr")
	for name, c := range map[string]struct {
		tables []table // at the start, and after each unmount
		want   []string
	}{
		"elsewhere":                  {[]table{{ours}, {at("/other", "a.zarr")}, {}}, []string{"/m"}},
		"in the same place":          {[]table{{ours}, {ours}, {}}, []string{"/m"}},
		"after a bind mount":         {[]table{{ours, bound}, {ours}, {bound}, {}}, []string{"/bound", "/m"}},
		"after an unmount spreads":   {[]table{{ours, bound}, {at("/other", "a.zarr")}, {}}, []string{"/bound"}},
		"before the unmount started": {[]table{{at("/m", "b.zarr")}, {}}, nil},
	} {
		var removed []string
		err := m.removeEverywhere(func() (table, error) { return c.tables[len(removed)], nil }, func(dir string) error {
			removed = append(removed, dir)
			return nil
		})
		if err != nil || !slices.Equal(removed, c.want) {
			t.Errorf("%s: unmounted %v, want %v; error %v", name, removed, c.want, err)
		}
	}
}

func TestADaemonIsNotAskedOnceItsMountHasLeft(t *testing.T) {
	m := Mount{Dir: t.TempDir(), device: fmt.Sprint("test:", os.Getpid()), owner: os.Geteuid()}
	successor, err := listen(m.device)
	if err != nil {
		t.Fatal(err)
	}
	defer successor.Close()
	if _, _, err := m.dial(); !errors.Is(err, ErrNotMounted) {
		t.Errorf("dialling gave %v", err)
	}
}

func TestMemoryLimitStaysAboveTheLiveHeap(t *testing.T) {
	t.Setenv("GOGC", "")
	t.Setenv("GOMEMLIMIT", "")
	TuneGC()
	settle := func(ok func(limit int64) bool) {
		t.Helper()
		for range 1000 {
			if runtime.GC(); ok(debug.SetMemoryLimit(-1)) {
				return
			}
			time.Sleep(10 * time.Millisecond)
		}
		t.Fatal("the limit stays at", debug.SetMemoryLimit(-1))
	}
	huge := make([]byte, 2*heapTarget)
	settle(func(limit int64) bool { return limit > 2*heapTarget+heapSlack })
	percent := []metrics.Sample{{Name: "/gc/gogc:percent"}}
	metrics.Read(percent)
	if garbage := percent[0].Value.Uint64() * uint64(len(huge)) / 100; garbage < heapSlack/2 || garbage > heapSlack*3/2 {
		t.Errorf("where the limit lags, %d MiB of garbage may gather", garbage>>20)
	}
	runtime.KeepAlive(huge)
	settle(func(limit int64) bool { return limit == heapTarget })
}

func TestLogRotation(t *testing.T) {
	path := filepath.Join(t.TempDir(), "log")
	log, err := OpenLog(path, false)
	check(t, err)
	log.limit = 10
	for i := range 5 {
		_, err := fmt.Fprintf(log, "%04d\n", i)
		check(t, err)
	}
	for name, want := range map[string]string{path: "0004\n", path + ".1": "0002\n0003\n"} {
		if got, err := os.ReadFile(name); err != nil || string(got) != want {
			t.Errorf("%s holds %q (%v), want %q", name, got, err, want)
		}
	}
}

func TestDefaultLogPrunesOnlyEndedMounts(t *testing.T) {
	state := t.TempDir()
	t.Setenv("XDG_STATE_HOME", state)
	path, err := DefaultLog("/mnt/a\nb")
	check(t, err)
	live, err := OpenLog(path, false)
	check(t, err)
	defer live.file.Close()
	check(t, os.Chtimes(path, time.Time{}, time.Unix(1, 0)))
	numbered := func(i int) string { return fmt.Sprintf("%s/zarrfs/%d.log", state, i) }
	for i := range maxOldLogs + 1 {
		write(t, numbered(i), "")
		check(t, os.Chtimes(numbered(i), time.Time{}, time.Unix(int64(100+i), 0)))
	}
	if other, err := DefaultLog("/srv/a\nb"); err != nil || other == path || !strings.HasPrefix(other, state+"/zarrfs/a_b-") {
		t.Errorf("a second mount point logs to %q (%v), the first to %q", other, err, path)
	}
	for name, want := range map[string]bool{path: true, numbered(0): false, numbered(1): true} {
		if _, err := os.Stat(name); (err == nil) != want {
			t.Errorf("%s: %v", name, err)
		}
	}
}

func TestLogDirectoryMustBePrivate(t *testing.T) {
	home := t.TempDir()
	check(t, os.Mkdir(home+"/shared", 0o700))
	check(t, os.Symlink("shared", home+"/link"))
	if makeOwnDir(home+"/link") == nil {
		t.Error("a link was accepted")
	}
	check(t, os.Chmod(home+"/shared", 0o777))
	if makeOwnDir(home+"/shared") == nil {
		t.Error("a directory that anyone can write was accepted")
	}
}

func TestStatusHasEveryCounter(t *testing.T) {
	counters := new(stats.Counters)
	for field := range reflect.TypeFor[stats.Snapshot]().Fields() {
		count := int64(field.Index[0] + 1)
		reflect.ValueOf(counters).Elem().FieldByName(field.Name).Addr().Interface().(*atomic.Int64).Store(count)
		if got := reflect.ValueOf(Status{Snapshot: counters.Snapshot()}).FieldByName(field.Name); got.Int() != count {
			t.Errorf("Snapshot does not copy %s", field.Name)
		}
	}
}

func TestMetrics(t *testing.T) {
	for _, address := range []string{"0", ":0", "127.0.0.1:0"} {
		m, err := ListenMetrics(address)
		check(t, err)
		defer m.Close()
		if !strings.HasPrefix(m.URL(), "http://127.0.0.1:") {
			t.Fatalf("%q listens on %s", address, m.URL())
		}
		m.Start(func() Status {
			return Status{Snapshot: stats.Snapshot{BytesServed: 7}, CacheBytes: 9, Unsaved: []string{"private"}}
		})
		response, err := http.Get(m.URL())
		check(t, err)
		body, err := io.ReadAll(response.Body)
		check(t, errors.Join(err, response.Body.Close()))
		for _, want := range []string{
			"# TYPE zarrfs_bytes_served_total counter\nzarrfs_bytes_served_total 7\n",
			"# TYPE zarrfs_cache_bytes gauge\nzarrfs_cache_bytes 9\n",
			"\nzarrfs_unsaved 1\n",
		} {
			if !strings.Contains(string(body), want) || strings.Contains(string(body), "private") {
				t.Errorf("want %q, and no names, in:\n%s", want, body)
			}
		}
	}
}
