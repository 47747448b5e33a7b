package locks

import (
	"errors"
	"fmt"
	"os"
	"slices"

	"golang.org/x/sys/unix"
)

// localTypes are the file systems that only this kernel can reach. A network file
// system keeps a directory's locks on the client, even if it shares a file's.
var localTypes = []uint32{
	unix.EXT4_SUPER_MAGIC, unix.XFS_SUPER_MAGIC, unix.BTRFS_SUPER_MAGIC, unix.F2FS_SUPER_MAGIC,
	unix.BCACHEFS_SUPER_MAGIC, unix.TMPFS_MAGIC, unix.RAMFS_MAGIC, unix.OVERLAYFS_SUPER_MAGIC,
	unix.MSDOS_SUPER_MAGIC, unix.EXFAT_SUPER_MAGIC, unix.SQUASHFS_MAGIC, unix.EROFS_SUPER_MAGIC_V1,
	0x2fc12fc1, // ZFS
	0x7366746e, // ntfs3
}

// noBoardError says why a place has no board, and will not on another try.
type noBoardError string

func (e noBoardError) Error() string { return string(e) }

// board shows one mount's locks to the others, as open file description locks on
// a directory, which end with the process. A directory opens only for reading, so
// they are all read locks, and a lock's kind and mode are told by its zone.
//
// The zones are a protocol between mounts, which may be of different versions.
type board struct{ fd int }

// zone is the offset at which a board has one copy of a space.
type zone int64

func zoneOf(flock bool, mode Mode) (z zone) {
	if flock {
		z += 2 * spaceBytes
	}
	if mode == Exclusive {
		z += spaceBytes
	}
	return z
}

func openBoard(dir string) (*board, spaceKey, error) {
	if dir == "" {
		return nil, spaceKey{}, noBoardError("the store is not a directory")
	}
	fd, err := unix.Open(dir, unix.O_RDONLY|unix.O_DIRECTORY|unix.O_CLOEXEC, 0)
	if err != nil {
		failure := &os.PathError{Op: "open", Path: dir, Err: err}
		if slices.Contains([]error{unix.ENOENT, unix.ENOTDIR, unix.EACCES}, err) {
			return nil, spaceKey{}, noBoardError(failure.Error())
		}
		return nil, spaceKey{}, failure
	}
	var (
		st   unix.Stat_t
		disk unix.Statfs_t
	)
	err = errors.Join(unix.Fstat(fd, &st), unix.Fstatfs(fd, &disk))
	if err == nil && !slices.Contains(localTypes, uint32(disk.Type)) {
		err = noBoardError(fmt.Sprintf("other machines may share the store's file system (type %#x)", uint32(disk.Type)))
	}
	if err != nil {
		unix.Close(fd)
		return nil, spaceKey{}, err
	}
	return &board{fd}, spaceKey{device: st.Dev, inode: st.Ino}, nil
}

func (b *board) close() {
	if b != nil {
		unix.Close(b.fd)
	}
}

func (b *board) call(command int, kind int16, z zone, r Range) (unix.Flock_t, error) {
	l := unix.Flock_t{Type: kind, Start: int64(z) + r.First, Len: r.Last - r.First + 1}
	err := unix.FcntlFlock(uintptr(b.fd), command, &l)
	return l, os.NewSyscallError("fcntl", err)
}

func (b *board) post(z zone, r Range) error {
	_, err := b.call(unix.F_OFD_SETLK, unix.F_RDLCK, z, r)
	return err
}

func (b *board) clear(z zone, r Range) error {
	_, err := b.call(unix.F_OFD_SETLK, unix.F_UNLCK, z, r)
	return err
}

// find returns something that another mount has posted over part of a range.
func (b *board) find(z zone, r Range) (_ Range, found bool, _ error) {
	l, err := b.call(unix.F_OFD_GETLK, unix.F_WRLCK, z, r)
	if err != nil || l.Type == unix.F_UNLCK {
		return Range{}, false, err
	}
	// The kernel joins locks that touch, even across zones.
	posted := Range{max(l.Start-int64(z), 0), spaceBytes - 1}
	if l.Len > 0 {
		posted.Last = min(posted.Last, l.Start-int64(z)+l.Len-1)
	}
	return posted, true, nil
}
