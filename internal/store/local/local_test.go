package local

import (
	"errors"
	"os"
	"slices"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/zarrfs/zarrfs/internal/store"
	"github.com/zarrfs/zarrfs/internal/store/diskfile"
	"github.com/zarrfs/zarrfs/internal/store/storetest"
)

func TestContract(t *testing.T) {
	for name, writable := range map[string]bool{"read-only": false, "writable": true} {
		t.Run(name, func(t *testing.T) {
			storetest.Run(t, func(t *testing.T, objects map[string][]byte) func() store.Store {
				dir := storetest.Directory(t, objects)
				return func() store.Store {
					s, err := Open(dir, writable)
					storetest.Must(t, err)
					return s
				}
			})
		})
	}
}

func fixture(t *testing.T) *Store {
	s, err := Open(storetest.Directory(t, map[string][]byte{"a/0": []byte("chunk")}), true)
	storetest.Must(t, err)
	return s
}

func TestUnreachableDataIsNotMissing(t *testing.T) {
	s := fixture(t)
	storetest.Must(t, errors.Join(
		unix.Mkfifo(s.path("fifo"), 0o600),
		os.Symlink(os.DevNull, s.path("device")),
		os.Symlink("../annex/not-fetched", s.path("a/1")),
		os.Symlink("a/0/below-a-file", s.path("below")),
		os.Symlink("unplugged/disk", s.path("b")),
		os.Symlink("loop", s.path("loop")),
	))
	for _, key := range []string{"a", "fifo", "device", "a/1", "below", "b/0", "b/c/0/0", "loop", "loop/0"} {
		_ = storetest.WantFailure(t, s, key, store.Request{})
		_, statErr := s.Stat(t.Context(), key)
		_, putErr := s.Put(t.Context(), key, store.Absent)
		for _, err := range []error{statErr, putErr, s.Delete(t.Context(), key, store.Absent)} {
			if err == nil || errors.Is(err, store.ErrNotFound) || errors.Is(err, store.ErrChanged) {
				t.Errorf("%q: %v", key, err)
			}
		}
	}
	_, err := s.List(t.Context(), "b")
	storetest.WantError(t, err, errDangling)
	storetest.WantListing(t, s, "fifo")
}

func TestAVanishedStoreIsAnErrorUntilItReturns(t *testing.T) {
	s, ctx := fixture(t), t.Context()
	storetest.Must(t, os.RemoveAll(s.root))
	_, listErr := s.List(ctx, "")
	_, putErr := s.Put(ctx, "a/0", store.Any)
	for _, err := range []error{
		storetest.WantFailure(t, s, "a/0", store.Request{}), listErr, putErr, s.Delete(ctx, "a/0", store.Any), s.DeletePrefix(ctx, "a"),
	} {
		storetest.WantError(t, err, errRootGone)
	}
	storetest.Must(t, os.Mkdir(s.root, 0o700))
	storetest.WantMissing(t, s, "a/0")

	s.device++ // as if the directory were a mount point, now bare
	storetest.WantError(t, storetest.WantFailure(t, s, "a/0", store.Request{}), errRootGone)
	_, err := s.Put(ctx, "a/0", store.Any)
	storetest.WantError(t, err, errRootGone)
}

func TestLinksAreFollowedButTheirTargetsAreNotChanged(t *testing.T) {
	s, outside := fixture(t), fixture(t)
	storetest.Must(t, errors.Join(
		os.Symlink(outside.path("a"), s.path("linked")),
		os.Symlink(outside.path("a/0"), s.path("a/1")),
		os.Symlink("..", s.path("a/up")),
		os.Symlink(".", s.path("a/self")),
		os.Symlink("/", s.path("a/top")),
	))
	storetest.WantListing(t, s, "", "a/", "linked/")
	storetest.WantListing(t, s, "a", "0", "1")
	storetest.WantObject(t, s, "linked/0", []byte("chunk"))
	storetest.WantMissing(t, s, "linked/1")
	storetest.Put(t, s, "a/1", storetest.WantObject(t, s, "a/1", []byte("chunk")).Version, "edited")
	storetest.Must(t, s.DeletePrefix(t.Context(), "linked"))
	storetest.WantObject(t, outside, "a/0", []byte("chunk"))
}

func TestLockFilesAreHiddenAndReserved(t *testing.T) {
	s := fixture(t)
	storetest.Must(t, errors.Join(
		os.WriteFile(s.path("a/1.__lock"), nil, 0o600),
		os.WriteFile(s.path("a/1.__lock.__lock"), []byte("left by the dead"), 0o600),
		os.Chtimes(s.path("a/1.__lock"), time.Time{}, time.Unix(1e9, 0)),
	))
	storetest.WantListing(t, s, "a", "0")
	_, err := s.Put(t.Context(), "a/0.__lock", store.Any)
	storetest.WantError(t, err, store.ErrBadKey)
	storetest.Must(t, s.Delete(t.Context(), "a/1", store.Any))
	if left, _ := os.ReadDir(s.path("a")); len(left) != 1 {
		t.Errorf("left behind: %v", left)
	}
}

// Another machine's files appear here as they do on NFS: each once the directory
// that holds it has been refreshed.
func TestANameThatNFSRemembersAsMissing(t *testing.T) {
	for name, check := range map[string]func(*Store){
		"get":  func(s *Store) { storetest.WantObject(t, s, "a/c/0", []byte("theirs")) },
		"list": func(s *Store) { storetest.WantListing(t, s, "a/c", "0") },
		"stat": func(s *Store) { _, err := s.Stat(t.Context(), "a/c/0"); storetest.Must(t, err) },
		"create": func(s *Store) {
			_, err := s.Put(t.Context(), "a/c/0", store.Absent)
			storetest.WantError(t, err, store.ErrChanged)
		},
		"delete": func(s *Store) { storetest.WantError(t, s.Delete(t.Context(), "a/c/0", store.Absent), store.ErrChanged) },
	} {
		t.Log(name)
		s, err := Open(t.TempDir(), true)
		storetest.Must(t, err)
		s.refreshDir = func(path string) error {
			err := refreshDir(path)
			switch path {
			case s.root:
				_ = os.Mkdir(s.path("a"), 0o700)
			case s.path("a"):
				_ = os.Mkdir(s.path("a/c"), 0o700)
			case s.path("a/c"):
				_ = os.WriteFile(s.path("a/c/0"), []byte("theirs"), 0o600)
			}
			return err
		}
		check(s)
	}
}

func TestLastChange(t *testing.T) {
	s, outside := fixture(t), fixture(t)
	storetest.Must(t, errors.Join(
		os.Symlink(outside.path("a"), s.path("a/linked")),
		os.Symlink("..", s.path("a/up")),
		os.Symlink("nowhere", s.path("a/dangling")),
		os.WriteFile(s.path("a/0.__lock"), nil, 0o600),
		os.Chtimes(s.path("a/0.__lock"), time.Time{}, time.Now().Add(time.Hour)),
		os.Chtimes(outside.path("a/0"), time.Time{}, time.Unix(1e9, 0)),
	))
	var restored unix.Stat_t
	storetest.Must(t, unix.Stat(outside.path("a/0"), &restored))
	latest, examined, err := s.LastChange(t.Context(), "a", 100)
	if err != nil || !latest.Equal(time.Unix(restored.Ctim.Unix())) {
		t.Errorf("got %v and %v, want the change time of the restored file", latest, err)
	}
	_, _, err = s.LastChange(t.Context(), "a", examined)
	storetest.Must(t, err)
	_, _, err = s.LastChange(t.Context(), "a", examined-1)
	storetest.WantError(t, err, store.ErrTooLarge)
}

func TestSync(t *testing.T) {
	s := fixture(t)
	var mu sync.Mutex
	var synced []string
	var failure error
	s.syncDir = func(path string) error {
		mu.Lock()
		defer mu.Unlock()
		synced = append(synced, strings.TrimPrefix(path, s.root))
		if path == s.path("b/c") {
			return failure
		}
		return nil
	}
	wantSync := func(wantErr error, want ...string) {
		t.Helper()
		synced = nil
		storetest.WantError(t, s.Sync(t.Context()), wantErr)
		if slices.Sort(synced); !slices.Equal(synced, want) {
			t.Errorf("synced %q, want %q", synced, want)
		}
	}
	storetest.Put(t, s, "b/c/0", store.Any, "x")
	storetest.Put(t, s, "b/c/1", store.Any, "x")
	failure = unix.ENOSPC
	wantSync(unix.ENOSPC, "/", "/b", "/b/c")
	wantSync(unix.ENOSPC, "/b/c")
	failure = nil
	wantSync(nil, "/b/c")
	wantSync(nil)

	storetest.Must(t, s.Delete(t.Context(), "b/c/0", store.Any))
	failure = unix.EIO
	wantSync(unix.EIO, "/", "/b", "/b/c")
	failure = nil
	wantSync(unix.EIO)
}

func BenchmarkGet(b *testing.B) {
	for _, size := range []int{4 << 10, 4 << 20} {
		b.Run(strconv.Itoa(size), func(b *testing.B) {
			s, err := Open(storetest.Directory(b, map[string][]byte{"a/0": storetest.Noise(size)}), false)
			storetest.Must(b, err)
			request := store.Request{Buffer: make([]byte, size)}
			b.SetBytes(int64(size))
			b.ReportAllocs()
			for b.Loop() {
				if _, _, err := s.Get(b.Context(), "a/0", request); err != nil {
					b.Fatal(err)
				}
			}
		})
	}
}

func BenchmarkPut(b *testing.B) {
	s, err := Open(b.TempDir(), true)
	storetest.Must(b, err)
	data := storetest.Noise(4 << 20)
	var writers atomic.Int32
	b.SetBytes(int64(len(data)))
	b.ResetTimer()
	b.RunParallel(func(pb *testing.PB) {
		for key := strconv.Itoa(int(writers.Add(1))); pb.Next(); {
			if _, err := s.Put(b.Context(), key, store.Any, data); err != nil {
				b.Error(err)
			}
		}
	})
}

func TestAFileThatIsThereIsNeverMissing(t *testing.T) {
	s, err := Open(storetest.Directory(t, map[string][]byte{"a/k": []byte("old")}), false)
	storetest.Must(t, err)
	storetest.WantError(t, s.confirmMissing("a/k", unix.ENOENT), diskfile.ErrWithheld)
	storetest.Must(t, s.confirmMissing("a/k/under", unix.ENOTDIR))
}

func TestMetadataIsNotReadFromADirectoryThatNFSRemembers(t *testing.T) {
	root := storetest.Directory(t, map[string][]byte{"a/zarr.json": []byte("old"), "b/zarr.json": []byte("new")})
	s, err := Open(root, false)
	storetest.Must(t, err)
	s.refreshDir = func(path string) error {
		if path == root { // the client learns of the swap only by asking
			return unix.Renameat2(unix.AT_FDCWD, root+"/a", unix.AT_FDCWD, root+"/b", unix.RENAME_EXCHANGE)
		}
		return nil
	}
	if got, _, err := s.Get(t.Context(), "a/zarr.json", store.Request{}); err != nil || string(got) != "new" {
		t.Errorf("got %q, %v", got, err)
	}
}
