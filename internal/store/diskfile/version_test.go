package diskfile

import (
	"os"
	"testing"
	"testing/synctest"
	"time"

	"golang.org/x/sys/unix"

	"github.com/zarrfs/zarrfs/internal/store"
	"github.com/zarrfs/zarrfs/internal/store/storetest"
)

// inOneTick runs a test on a clock of its own, with every file given the same
// inode number and times, as by each kind of file system.
func inOneTick(t *testing.T, test func(t *testing.T, path string)) {
	for name, c := range map[string]struct {
		local  bool
		offset time.Duration // of the file system's clock
	}{
		"whole seconds":   {true, 0},
		"kernel ticks":    {true, -time.Millisecond},
		"a server behind": {false, -30 * time.Second},
		"a server ahead":  {false, time.Hour + time.Millisecond},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				path, tick := target(t), unix.NsecToTimespec(time.Now().Add(c.offset).UnixNano())
				recent.Purge()
				sys.isLocal = func(int) bool { return c.local }
				faked := storetest.Expect(t, "a status with the same times")
				sys.fstat = func(fd int, st *unix.Stat_t) error {
					faked()
					err := unix.Fstat(fd, st)
					st.Ino, st.Mtim, st.Ctim = 1, tick, tick
					return err
				}
				test(t, path)
			})
		})
	}
}

func versionOf(t *testing.T, path string) store.Version {
	t.Helper()
	info, err := Stat(path)
	storetest.Must(t, err)
	return info.Version
}

func TestWritesInOneTickHaveDifferentVersions(t *testing.T) {
	for _, forget := range []bool{false, true} {
		inOneTick(t, func(t *testing.T, path string) {
			reader, err := Open(path)
			storetest.Must(t, err)
			defer reader.Close()
			storetest.Must(t, os.WriteFile(path, []byte("new"), 0o600))
			storetest.WantError(t, reader.CheckUnmodified(), ErrModified)
			second := versionOf(t, path)
			storetest.Must(t, os.WriteFile(path, []byte("3rd"), 0o600))
			time.Sleep(2 * maxSkew)
			if forget {
				recent.Purge()
			}
			if third := versionOf(t, path); second == reader.Info.Version || third == second || third == reader.Info.Version {
				t.Errorf("three contents have the versions %q, %q and %q", reader.Info.Version, second, third)
			}
		})
	}
}

func TestAnUnchangedFileKeepsItsVersionAndIsNotReadForEver(t *testing.T) {
	inOneTick(t, func(t *testing.T, path string) {
		first := versionOf(t, path)
		time.Sleep(coarseTick)
		second := versionOf(t, path)
		storetest.Must(t, os.WriteFile(path, []byte("new"), 0o600)) // no real clock would hide this
		if third := versionOf(t, path); second != first || third != first {
			t.Errorf("got %q, %q and %q", first, second, third)
		}
	})
}

func TestCompareAndSwapInOneTick(t *testing.T) {
	inOneTick(t, func(t *testing.T, path string) {
		swap := func(from store.Version, text string) (store.Version, error) {
			lock, err := Acquire(t.Context(), path)
			storetest.Must(t, err)
			defer lock.Release()
			storetest.Must(t, lock.WriteParts([][]byte{[]byte(text)}))
			return lock.Replace(from)
		}
		start, first := time.Now(), versionOf(t, path)
		second, err := swap(first, "one")
		storetest.Must(t, err)
		_, err = swap(first, "bad")
		storetest.WantError(t, err, store.ErrChanged)
		_, err = swap(second, "two")
		storetest.Must(t, err)
		wantOnly(t, path, "two")
		if waited := time.Since(start); waited > 0 {
			t.Errorf("waited %v", waited)
		}
	})
}

func TestALargeFileIsWaitedForInsteadOfRead(t *testing.T) {
	inOneTick(t, func(t *testing.T, path string) {
		storetest.Must(t, os.Truncate(path, 4<<30))
		start := time.Now()
		f, err := Open(path)
		storetest.Must(t, err)
		defer f.Close()
		if f.digest != "" || time.Since(start) < fineTick/2 {
			t.Errorf("digest %q after %v", f.digest, time.Since(start))
		}
	})
}

func TestOurOwnWriteNeedsNoDigest(t *testing.T) {
	path := target(t)
	storetest.Must(t, put(t.Context(), path, []byte("new")))
	f, err := Open(path)
	storetest.Must(t, err)
	defer f.Close()
	if f.Info.Modified.Nanosecond() != 0 && f.digest != "" {
		t.Errorf("version %q", f.Info.Version)
	}
}
