package diskfile

import (
	"encoding/binary"
	"errors"
	"fmt"
	"io/fs"
	"slices"

	"golang.org/x/sys/unix"
)

// A POSIX access list is an extended attribute: a version, then entries of a
// 16-bit tag, 16-bit permissions and a 32-bit id, all little-endian.
const (
	aclName      = "system.posix_acl_access"
	aclHeader    = 4
	aclEntry     = 8
	aclFileGroup = 4 // the tag of the entry for the file's own group
)

// tempMode keeps a copy private until copyAccess, since whoever opens a file
// keeps it whatever its later mode. Only a new file starts as the umask has it.
func tempMode(target string) fs.FileMode {
	if errors.Is(unix.Stat(target, new(unix.Stat_t)), unix.ENOENT) {
		return 0o666
	}
	return 0o600
}

// copyAccess gives fd the owner, group, mode and access list of target, whose
// status is old. Where fd must keep another group, that gets no more than everyone.
func copyAccess(fd int, target string, old *unix.Stat_t) error {
	groupLimit := uint32(0o7)
	// Only root may give a file away, and only a member may set its group.
	if unix.Fchown(fd, int(old.Uid), int(old.Gid)) != nil && unix.Fchown(fd, -1, int(old.Gid)) != nil {
		var own unix.Stat_t
		if unix.Fstat(fd, &own) != nil || own.Gid != old.Gid {
			groupLimit &= old.Mode
		}
	}
	if size, err := unix.Getxattr(target, aclName, nil); err == nil && size > aclHeader {
		if copyACL(fd, target, make([]byte, size), uint16(groupLimit)) {
			return nil // the list holds the mode too
		}
		groupLimit &= old.Mode // those bits were the list's mask, not the group's own
	}
	_ = unix.Fremovexattr(fd, aclName) // the directory's default, if it has one
	if err := sys.chmod(fd, old.Mode&(0o707|groupLimit<<3)); err != nil && !notOffered(err) {
		return fmt.Errorf("chmod: %w", err)
	}
	return nil
}

func copyACL(fd int, target string, acl []byte, groupLimit uint16) bool {
	if size, err := unix.Getxattr(target, aclName, acl); err != nil || size != len(acl) {
		return false
	}
	for entry := range slices.Chunk(acl[aclHeader:], aclEntry) {
		if len(entry) == aclEntry && binary.LittleEndian.Uint16(entry) == aclFileGroup {
			binary.LittleEndian.PutUint16(entry[2:], binary.LittleEndian.Uint16(entry[2:])&groupLimit)
		}
	}
	return unix.Fsetxattr(fd, aclName, acl, 0) == nil
}
