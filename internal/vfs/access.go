package vfs

import (
	"path/filepath"
	"syscall"
)

const (
	readBits   = 0o444
	writeBits  = 0o222
	searchBits = 0o111
	ownerBits  = 0o700
)

// restrict sets the owner of a file that shows the nodes at some paths, and
// narrows its mode: in a local store it lets nobody do more than all of them do, so
// that copies made with cp -p or tar are as private. In a mount that others can
// enter, the file has the owner of the first node.
func (f *FS) restrict(out *Attr, paths ...string) {
	out.Owner = f.owner
	if !f.Writable() {
		out.Mode &^= writeBits
	}
	root, own := f.LocalRoot(), out.Mode&ownerBits
	if root != "" {
		f.restrictToStore(out, root, paths)
	}
	if !f.cfg.Shared || root == "" {
		out.Mode, out.Owner = own|out.Mode&^ownerBits&^writeBits, f.owner
	}
}

func (f *FS) restrictToStore(out *Attr, root string, paths []string) {
	var st syscall.Stat_t
	for i, path := range paths {
		dir := filepath.Join(root, path)
		if err := syscall.Stat(dir, &st); err != nil || st.Mode&syscall.S_IFMT != syscall.S_IFDIR {
			if !f.isInArchive(path, &st) {
				out.Mode &= ownerBits
				continue
			}
			// Whoever can read an archive can read all that it holds.
			if i == 0 {
				out.Owner = Owner{st.Uid, st.Gid}
			}
			mode := granted(&st, out.Owner)
			out.Mode &= classesWith(mode, readBits) & (mode | searchBits)
			continue
		}
		if i == 0 {
			out.Owner = Owner{st.Uid, st.Gid}
		}
		mode := granted(&st, out.Owner)
		out.Mode &= mode & classesWith(mode, searchBits)
		for _, name := range []string{"zarr.json", ".zarray", ".zattrs"} {
			if syscall.Stat(filepath.Join(dir, name), &st) == nil {
				out.Mode &= classesWith(granted(&st, out.Owner), readBits) | searchBits
			}
		}
	}
}

// classesWith returns all permissions for those of user, group and others who
// have one of the bits.
func classesWith(mode, bits uint32) (classes uint32) {
	for _, class := range []uint32{0o700, 0o070, 0o007} {
		if mode&bits&class != 0 {
			classes |= class
		}
	}
	return classes
}

// granted returns permissions for a file of the given owner that give nobody
// more than st does.
func granted(st *syscall.Stat_t, owner Owner) uint32 {
	user, group, other := st.Mode>>6&7, st.Mode>>3&7, st.Mode&7
	if st.Gid != owner.GID {
		group, other = group&other, group&other
	}
	if st.Uid != owner.UID {
		user, group, other = user&group&other, user&group, user&other
	}
	return user<<6 | group<<3 | other
}
