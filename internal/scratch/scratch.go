// Package scratch makes the nameless files of a scratch directory, and divides its room.
//
// A File holds data that is nowhere else, and may take all the room there is. A Cache
// holds what can be had again. The caches of this process on one file system share
// half of the room that would be free without them, and all of them are closed before
// a write of unsaved data fails for lack of it.
//
// Lock order: Cache.mu, then the lock of the list of caches. No other is taken under either.
package scratch

import (
	"cmp"
	"errors"
	"os"

	"golang.org/x/sys/unix"
)

// File is private and unlinked, so nothing can leave it behind.
type File struct {
	// OS is for tests, which may put a full device in its place.
	OS  *os.File
	dir string
}

// Create returns an empty file for unsaved data. The directory "" is the system's.
func Create(dir string) (*File, error) {
	f := &File{dir: dir}
	err := WithRoom(dir, func() (err error) {
		f.OS, err = createUnlinked(dir)
		return err
	})
	if err != nil {
		return nil, err
	}
	return f, nil
}

// createUnlinked never names the file where it need not, so that a kill leaves nothing behind.
func createUnlinked(dir string) (*os.File, error) {
	if file, err := os.OpenFile(cmp.Or(dir, os.TempDir()), os.O_RDWR|os.O_EXCL|unix.O_TMPFILE, 0o600); err == nil {
		return file, nil
	}
	file, err := os.CreateTemp(dir, ".zarrfs-scratch-")
	if err != nil {
		return nil, err
	}
	if err := os.Remove(file.Name()); err != nil {
		return nil, errors.Join(err, file.Close())
	}
	return file, nil
}

// Free returns how many bytes a directory has room for, or zero if it cannot be used.
func Free(dir string) int64 {
	var disk unix.Statfs_t
	if dir = cmp.Or(dir, os.TempDir()); unix.Access(dir, unix.W_OK) != nil || unix.Statfs(dir, &disk) != nil {
		return 0
	}
	return available(&disk)
}

// available multiplies in floating point, because some network file systems claim endless room.
func available(disk *unix.Statfs_t) int64 {
	return int64(min(float64(disk.Bavail)*float64(disk.Bsize), 1<<62))
}

// ReadAt implements io.ReaderAt.
func (f *File) ReadAt(p []byte, off int64) (int, error) { return f.OS.ReadAt(p, off) }

// WriteAt implements io.WriterAt.
func (f *File) WriteAt(p []byte, off int64) (n int, err error) {
	err = WithRoom(f.dir, func() (err error) {
		n, err = f.OS.WriteAt(p, off)
		return err
	})
	return n, err
}

// Discard gives a range's room back to the disk, if the file system can do that.
func (f *File) Discard(off, n int64) {
	_ = unix.Fallocate(int(f.OS.Fd()), unix.FALLOC_FL_PUNCH_HOLE|unix.FALLOC_FL_KEEP_SIZE, off, n)
}

// Close frees the file, whose bytes are no longer wanted.
func (f *File) Close() { _ = f.OS.Close() }

// WithRoom runs a step that puts unsaved data under dir. If the disk is full, it
// closes the caches there and repeats the step, which must be safe to repeat.
func WithRoom(dir string, step func() error) error {
	err := step()
	// One more try follows even if there were none: another writer may just have closed them.
	for closed := true; closed && (errors.Is(err, unix.ENOSPC) || errors.Is(err, unix.EDQUOT)); err = step() {
		closed = closeCaches(dir)
	}
	return err
}
