package diskfile

import (
	"context"
	"errors"
	"io/fs"
	"os"
	"testing"
	"testing/synctest"
	"time"

	"golang.org/x/sys/unix"

	"github.com/zarrfs/zarrfs/internal/store/storetest"
)

// onNFS hides who has a file open.
func onNFS() { sys.isLocal = func(int) bool { return false } }

// denyWriting makes existing lock files seem to be another user's.
func denyWriting() {
	sys.open = func(name string, flags int, mode fs.FileMode) (*os.File, error) {
		if flags&os.O_WRONLY != 0 && flags&os.O_CREATE == 0 {
			return nil, unix.EACCES
		}
		return os.OpenFile(name, flags, mode)
	}
}

// inEachSetting runs a test on a clock of its own.
func inEachSetting(t *testing.T, test func(t *testing.T, path string)) {
	for name, set := range map[string]func(){
		"local": func() { sys.isLocal = func(int) bool { return true } },
		"NFS":   onNFS, "NFS, another user": func() { onNFS(); denyWriting() },
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				path := target(t)
				set()
				test(t, path)
				synctest.Wait() // for timers that use sys, which is about to be restored
			})
		})
	}
}

// plantLock makes a lock file as TensorStore does in "lockfile" mode.
func plantLock(t *testing.T, path string) *os.File {
	file, err := os.OpenFile(path+LockSuffix, os.O_RDWR|os.O_CREATE|os.O_EXCL, 0o600)
	storetest.Must(t, err)
	t.Cleanup(func() { _ = file.Close() })
	_, err = file.WriteString("theirs")
	storetest.Must(t, errors.Join(err, setMtime(int(file.Fd()), time.Now())))
	return file
}

func TestAKilledWriterLeavesAnEmptyLockThatBlocksNobody(t *testing.T) {
	inEachSetting(t, func(t *testing.T, path string) {
		dead, err := Acquire(t.Context(), path)
		storetest.Must(t, err)
		_, err = dead.Write([]byte("half of something longer"))
		storetest.Must(t, errors.Join(err, dead.file.Close(), dead.temp.Close()))
		if left, err := os.ReadFile(path + LockSuffix); err != nil || len(left) > 0 {
			t.Errorf("the lock file holds %q: %v", left, err)
		}
		ctx, cancel := context.WithTimeout(t.Context(), lastPause)
		defer cancel()
		storetest.Must(t, put(ctx, path, []byte("new")))
		wantOnly(t, path, "new")
	})
}

func TestALiveWritersLockIsRespected(t *testing.T) {
	inEachSetting(t, func(t *testing.T, path string) {
		holder, err := Acquire(t.Context(), path)
		storetest.Must(t, err)
		storetest.WantError(t, put(t.Context(), path), errBusy)

		ctx, cancel := context.WithTimeout(t.Context(), time.Second)
		defer cancel()
		storetest.WantError(t, put(ctx, path), context.DeadlineExceeded)

		time.AfterFunc(time.Second, holder.Release)
		storetest.Must(t, put(t.Context(), path, []byte("new")))
		wantOnly(t, path, "new")
	})
}

func TestALockHeldByItsExistenceIsRespected(t *testing.T) {
	inEachSetting(t, func(t *testing.T, path string) {
		plantLock(t, path)
		storetest.WantError(t, put(t.Context(), path), errBusy)
		if sys.isLocal(-1) {
			time.Sleep(2 * abandonedAfter) // as if the holder were suspended
			storetest.WantError(t, put(t.Context(), path), errBusy)
		}
		storetest.Must(t, os.Rename(path+LockSuffix, path))
		wantOnly(t, path, "theirs")
	})
}

func TestAnotherProgramsDeadLockIsCleared(t *testing.T) {
	inEachSetting(t, func(t *testing.T, path string) {
		storetest.Must(t, plantLock(t, path).Close())
		if !sys.isLocal(-1) {
			time.Sleep(abandonedAfter)
		}
		storetest.Must(t, put(t.Context(), path, []byte("new")))
		wantOnly(t, path, "new")
	})
}

func TestOnlyOneClearsAnotherUsersLock(t *testing.T) {
	path := target(t)
	onNFS()
	denyWriting()
	storetest.Must(t, setMtime(int(plantLock(t, path).Fd()), time.Now().Add(-backdating)))
	first, err := os.Open(path + LockSuffix)
	storetest.Must(t, err)
	storetest.Must(t, claim(first, unix.F_RDLCK))
	storetest.WantError(t, clearLock(path+LockSuffix), errBusy)
	// On NFS an exclusive flock is a write lock, which a reader cannot have.
	second, err := os.Open(path + LockSuffix)
	storetest.Must(t, err)
	storetest.Must(t, errors.Join(unix.Flock(int(second.Fd()), unix.LOCK_EX|unix.LOCK_NB), first.Close()))
	storetest.Must(t, errors.Join(clearLock(path+LockSuffix), second.Close()))
	wantOnly(t, path, "old")
}
