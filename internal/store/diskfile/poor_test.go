package diskfile

import (
	"errors"
	"io/fs"
	"os"
	"testing"
	"testing/synctest"
	"time"

	"golang.org/x/sys/unix"

	"github.com/zarrfs/zarrfs/internal/store"
	"github.com/zarrfs/zarrfs/internal/store/storetest"
)

func withHabits(h habits) { onNFS(); sys.habits = func(uint64) habits { return h } }

// restless makes every status differ from the last, as change has it.
func restless(change func(st *unix.Stat_t, look int64)) {
	var look int64
	sys.fstat = func(fd int, st *unix.Stat_t) error {
		err := unix.Fstat(fd, st)
		look++
		change(st, look)
		return err
	}
}

func movingTimes(st *unix.Stat_t, look int64) {
	st.Mtim = unix.NsecToTimespec(time.Now().UnixNano() + look)
	st.Ctim = st.Mtim
}

func swap(t *testing.T, path, text string) error {
	before, err := Stat(path)
	storetest.Must(t, err)
	lock, err := Acquire(t.Context(), path)
	if err != nil {
		return err
	}
	defer lock.Release()
	storetest.Must(t, lock.WriteParts([][]byte{[]byte(text)}))
	_, err = lock.Replace(before.Version)
	return err
}

func TestAPoorFileSystemIsNamedAtOnce(t *testing.T) {
	failLocks := func(err error) func() {
		return func() { sys.lock = func(uintptr, int, *unix.Flock_t) error { return err } }
	}
	for name, c := range map[string]struct {
		spoil func()
		want  error
	}{
		"no locks":             {failLocks(unix.ENOSYS), errNoLocks},
		"locks always refused": {failLocks(unix.EACCES), errNoLocks},
		"moving times":         {func() { restless(movingTimes) }, errUnsteady},
		"moving inode numbers": {func() { restless(func(st *unix.Stat_t, look int64) { st.Ino = uint64(look) }) }, errUnsteady},
		"no rename":            {func() { sys.rename = func(string, string) error { return unix.ENOSYS } }, unix.ENOSYS},
		"no second open": {func() {
			sys.open = func(name string, flags int, mode fs.FileMode) (*os.File, error) {
				if flags&os.O_CREATE == 0 {
					return nil, unix.ENOENT
				}
				return os.OpenFile(name, flags, mode)
			}
		}, errOneOpen},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				path, start := target(t), time.Now()
				onNFS()
				c.spoil()
				err := swap(t, path, "new")
				storetest.WantError(t, err, c.want)
				if errors.Is(err, store.ErrChanged) || errors.Is(err, errBusy) || time.Since(start) > time.Second {
					t.Errorf("%v after %v", err, time.Since(start))
				}
				wantOnly(t, path, "old")
			})
		})
	}
}

func TestASaveNeedsNoModesTimesOrRenameOfAnOpenFile(t *testing.T) {
	path, closed := target(t), false
	chmod, setMtime := storetest.Expect(t, "a refused mode"), storetest.Expect(t, "a refused time")
	sys.chmod = func(int, uint32) error { chmod(); return unix.EPERM }
	sys.setMtime = func(int, time.Time) error { setMtime(); return unix.ENOSYS }
	sys.close = func(f *os.File) error { closed = true; return f.Close() }
	sys.rename = func(from, to string) error {
		if !closed {
			return unix.EBUSY
		}
		return unix.Rename(from, to)
	}
	storetest.Must(t, swap(t, path, "new"))
	wantOnly(t, path, "new")
}

func TestAFileThatIsBeingUploaded(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		path := target(t)
		withHabits(habits{byName: true})
		restless(movingTimes)
		reader, err := Open(path)
		storetest.Must(t, err)
		defer reader.Close()
		storetest.Must(t, reader.CheckUnmodified())
		storetest.Must(t, os.WriteFile(path, []byte("2nd"), 0o600))
		storetest.WantError(t, reader.CheckUnmodified(), ErrModified)
		storetest.Must(t, swap(t, path, "new"))
		storetest.Must(t, os.Truncate(path, maxUnsettled+1))
		_, err = Stat(path)
		storetest.WantError(t, err, errUnsettled)
	})
}

func TestLocksThatOtherMachinesCannotSee(t *testing.T) {
	path := target(t)
	withHabits(habits{privateLocks: true})
	sys.lock = func(uintptr, int, *unix.Flock_t) error { return nil }
	holder, err := Acquire(t.Context(), path)
	storetest.Must(t, err)
	defer holder.Release()
	if info, err := holder.file.Stat(); err != nil || time.Since(info.ModTime()) > abandonedAfter {
		t.Errorf("the lock file is backdated: %v", err)
	}
	// As by a machine whose locks do reach the server.
	storetest.Must(t, setMtime(int(holder.file.Fd()), time.Now().Add(-backdating)))
	storetest.WantError(t, clearLock(path+LockSuffix), errBusy)
}

func TestHabitsAreReadFromTheMountTable(t *testing.T) {
	const table = `30 1 0:1 / /a rw shared:1 - nfs4 host:/a rw,local_lock=none
31 1 0:2 / /b rw - nfs host:/b rw,nolock,local_lock=all
32 1 0:3 / /c rw - fuse.rclone  rw,user_id=0
33 1 0:4 / /d rw - fuse.sshfs host: rw,user_id=0
`
	for minor, want := range map[uint32]habits{1: {}, 2: {privateLocks: true}, 3: {byName: true}, 4: {true, true}, 5: {}} {
		if got := findHabits(table, unix.Mkdev(0, minor)); got != want {
			t.Errorf("device 0:%d has %+v, want %+v", minor, got, want)
		}
	}
}
