package diskfile

import (
	"bytes"
	"context"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/zarrfs/zarrfs/internal/store"
	"github.com/zarrfs/zarrfs/internal/store/storetest"
)

// target returns a file that holds "old", and undoes the test's changes to sys.
func target(t *testing.T) string {
	saved := sys
	t.Cleanup(func() { sys = saved })
	return filepath.Join(storetest.Directory(t, map[string][]byte{"k": []byte("old")}), "k")
}

func put(ctx context.Context, path string, parts ...[]byte) error {
	lock, err := Acquire(ctx, path)
	if err != nil {
		return err
	}
	defer lock.Release()
	if err := lock.WriteParts(parts); err != nil {
		return err
	}
	_, err = lock.Replace(store.Any)
	return err
}

func wantOnly(t *testing.T, path, want string) {
	t.Helper()
	got, err := os.ReadFile(path)
	entries, _ := os.ReadDir(filepath.Dir(path))
	if err != nil || string(got) != want || len(entries) != 1 {
		t.Errorf("got %.40q and %v among %v, want only %.40q", got, err, entries, want)
	}
}

func TestEachStepCanFail(t *testing.T) {
	for step, spoil := range map[string]func(error){
		"open": func(err error) { sys.open = func(string, int, fs.FileMode) (*os.File, error) { return nil, err } },
		"open temporary file": func(err error) {
			sys.open = func(name string, flags int, mode fs.FileMode) (*os.File, error) {
				if strings.HasSuffix(name, tempSuffix) {
					return nil, err
				}
				return os.OpenFile(name, flags, mode)
			}
		},
		"lock": func(err error) {
			sys.lock = func(uintptr, int, *unix.Flock_t) error { return errors.Join(err, unix.ENOLCK) }
		},
		"write":    func(err error) { sys.write = func(int, [][]byte) (int, error) { return 0, err } },
		"chmod":    func(err error) { sys.chmod = func(int, uint32) error { return err } },
		"setMtime": func(err error) { sys.setMtime = func(int, time.Time) error { return err } },
		"sync":     func(err error) { sys.sync = func(*os.File) error { return &fs.PathError{Op: "sync", Err: err} } },
		"close":    func(err error) { sys.close = func(*os.File) error { return err } },
		"rename":   func(err error) { sys.rename = func(string, string) error { return err } },
	} {
		t.Run(step, func(t *testing.T) {
			path, healthy := target(t), sys
			spoil(unix.ENOSPC)
			storetest.WantError(t, put(t.Context(), path, []byte("new")), unix.ENOSPC)
			wantOnly(t, path, "old")
			sys = healthy
			storetest.Must(t, put(t.Context(), path, []byte("new")))
			wantOnly(t, path, "new")
		})
	}
}

func TestContentIsSyncedBeforeItIsPublished(t *testing.T) {
	path := target(t)
	var staged, published []byte
	sys.sync = func(f *os.File) error {
		staged, _ = os.ReadFile(f.Name())
		published, _ = os.ReadFile(path)
		return nil
	}
	storetest.Must(t, put(t.Context(), path, []byte("new")))
	if string(staged) != "new" || string(published) != "old" {
		t.Errorf("synced %q while the target held %q", staged, published)
	}
}

func TestManyPartsAndShortWrites(t *testing.T) {
	path, data := target(t), storetest.Noise(3*3*maxVectors)
	parts := slices.Collect(slices.Chunk(data, 3))
	storetest.Must(t, put(t.Context(), path, parts...))
	wantOnly(t, path, string(data))

	interrupt, cut := false, storetest.Expect(t, "a short write")
	sys.write = func(fd int, parts [][]byte) (int, error) {
		if interrupt = !interrupt; interrupt {
			return -1, unix.EINTR
		}
		cut()
		joined := bytes.Join(parts, nil)
		return unix.Write(fd, joined[:min(len(joined), 100)])
	}
	storetest.Must(t, put(t.Context(), path, parts...))
	wantOnly(t, path, string(data))
}

func TestALinkInTheLocksPlaceIsNotFollowed(t *testing.T) {
	path, other := target(t), target(t)
	storetest.Must(t, os.Symlink(other, path+LockSuffix))
	storetest.WantError(t, put(t.Context(), path, []byte("new")), unix.ELOOP)
	wantOnly(t, other, "old")
}

func TestAnotherWritersLockFileIsNeverPublished(t *testing.T) {
	path := target(t)
	first, err := Acquire(t.Context(), path)
	storetest.Must(t, err)
	storetest.Must(t, os.Remove(path+LockSuffix))
	second, err := Acquire(t.Context(), path)
	storetest.Must(t, err)
	_, err = first.Replace(store.Any)
	storetest.WantError(t, err, errLockLost)
	first.Release()
	storetest.Must(t, checkNamed(second.file))
	second.Release()
	wantOnly(t, path, "old")
}

func TestAWriterWithoutALockIsNoticed(t *testing.T) {
	path := target(t)
	before, err := Stat(path)
	storetest.Must(t, err)
	reader, err := Open(path)
	storetest.Must(t, err)
	defer reader.Close()
	lock, err := Acquire(t.Context(), path)
	storetest.Must(t, err)
	storetest.Must(t, os.WriteFile(path, []byte("theirs"), 0o600))
	_, err = lock.Replace(before.Version)
	lock.Release()
	storetest.WantError(t, err, store.ErrChanged)
	storetest.WantError(t, reader.CheckUnmodified(), ErrModified)
	wantOnly(t, path, "theirs")
}

func TestModeIsKeptAndTimeAdvancesOnACoarseClock(t *testing.T) {
	path := target(t)
	storetest.Must(t, os.Chmod(path, 0o464))
	rounded := storetest.Expect(t, "a rounded time")
	sys.setMtime = func(fd int, when time.Time) error { rounded(); return setMtime(fd, when.Truncate(2*time.Second)) }
	var last time.Time
	for range 5 {
		storetest.Must(t, put(t.Context(), path, []byte("new")))
		info, err := os.Stat(path)
		if err != nil || info.Mode() != 0o464 || !info.ModTime().After(last) {
			t.Fatalf("%v after %v: %v", fs.FormatFileInfo(info), last, err)
		}
		last = info.ModTime()
	}
}
