// Package mock stands in for the kernel in tests. It turns system calls into
// the FUSE requests that Linux would send, with no mount and no privileges.
//
// It trusts no name or attribute: every call walks its path afresh and forgets the
// inodes when it is done, unless a File holds them. Reads and writes are direct,
// and only mappings use its page cache.
// Failures are syscall.Errno values.
package mock

import (
	"errors"
	"io"
	"os"
	"path"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"

	"github.com/hanwen/go-fuse/v2/fuse"
)

// Kernel drives one file system. It is safe for concurrent use.
type Kernel struct {
	raw     fuse.RawFileSystem
	threads atomic.Uint32
	caches  sync.Map // node to *cache
}

// New returns a Kernel with the file system as its root.
func New(raw fuse.RawFileSystem) *Kernel { return &Kernel{raw: raw} }

func asError(status fuse.Status) error {
	if status.Ok() {
		return nil
	}
	return syscall.Errno(status)
}

// call is one system call, and the inodes that it has looked up.
type call struct {
	*Kernel
	caller fuse.Caller
	held   []uint64
}

// run makes a system call. Like Linux, it tries once more after ESTALE.
func (k *Kernel) run(do func(*call) error) error {
	owner := fuse.Owner{Uid: uint32(os.Geteuid()), Gid: uint32(os.Getegid())}
	c := &call{Kernel: k, caller: fuse.Caller{Owner: owner, Pid: k.threads.Add(1)}}
	defer c.forget()
	if err := do(c); !errors.Is(err, syscall.ESTALE) {
		return err
	}
	return do(c)
}

func (c *call) forget() {
	for i := len(c.held) - 1; i >= 0; i-- {
		c.raw.Forget(c.held[i], 1)
	}
	c.held = nil
}

func (c *call) header(node uint64) fuse.InHeader {
	return fuse.InHeader{NodeId: node, Caller: c.caller}
}

func (c *call) lookup(parent uint64, name string) (uint64, error) {
	var out fuse.EntryOut
	if err := asError(c.raw.Lookup(nil, new(c.header(parent)), name, &out)); err != nil {
		return 0, err
	}
	c.held = append(c.held, out.NodeId)
	return out.NodeId, nil
}

func (c *call) walk(name string) (node uint64, err error) {
	node = fuse.FUSE_ROOT_ID
	for _, part := range strings.FieldsFunc(name, func(r rune) bool { return r == '/' }) {
		if node, err = c.lookup(node, part); err != nil {
			return 0, err
		}
	}
	return node, nil
}

// on runs a system call on the inode that has a name.
func (k *Kernel) on(name string, do func(c *call, in fuse.InHeader) fuse.Status) error {
	return k.run(func(c *call) error {
		node, err := c.walk(name)
		if err != nil {
			return err
		}
		return asError(do(c, c.header(node)))
	})
}

// in runs a system call on the directory of a name that must, or must not, exist.
func (k *Kernel) in(name string, exists bool, do func(c *call, in fuse.InHeader, base string) fuse.Status) error {
	dir, base := path.Split(name)
	return k.on(dir, func(c *call, in fuse.InHeader) fuse.Status {
		switch _, err := c.lookup(in.NodeId, base); {
		case err == nil && !exists:
			return fuse.Status(syscall.EEXIST)
		case err != nil && (exists || !errors.Is(err, syscall.ENOENT)):
			return fuse.ToStatus(err)
		}
		return do(c, in, base)
	})
}

// Stat is stat(2).
func (k *Kernel) Stat(name string) (fuse.Attr, error) {
	var out fuse.AttrOut
	err := k.on(name, func(_ *call, in fuse.InHeader) fuse.Status {
		return k.raw.GetAttr(nil, &fuse.GetAttrIn{InHeader: in}, &out)
	})
	return out.Attr, err
}

// Statfs is statfs(2).
func (k *Kernel) Statfs(name string) (out fuse.StatfsOut, err error) {
	err = k.on(name, func(_ *call, in fuse.InHeader) fuse.Status { return k.raw.StatFs(nil, &in, &out) })
	return out, err
}

// Setattr is chmod(2), chown(2), utimensat(2) or truncate(2).
func (k *Kernel) Setattr(name string, change fuse.SetAttrInCommon) error {
	return k.on(name, func(_ *call, in fuse.InHeader) fuse.Status {
		change.InHeader = in
		return k.raw.SetAttr(nil, &fuse.SetAttrIn{SetAttrInCommon: change}, &fuse.AttrOut{})
	})
}

// ReadDir returns the names in a directory, other than "." and "..".
func (k *Kernel) ReadDir(name string) (names []string, err error) {
	err = k.on(name, func(_ *call, in fuse.InHeader) fuse.Status {
		var dir fuse.OpenOut
		if status := k.raw.OpenDir(nil, &fuse.OpenIn{InHeader: in}, &dir); !status.Ok() {
			return status
		}
		defer k.raw.ReleaseDir(&fuse.ReleaseIn{InHeader: in, Fh: dir.Fh})
		for read := (fuse.ReadIn{InHeader: in, Fh: dir.Fh}); ; {
			list := fuse.NewDirEntryList(make([]byte, 4096), read.Offset)
			if status := k.raw.ReadDir(nil, &read, list); !status.Ok() {
				return status
			}
			entries, err := fuse.ParseDirEntries(list.Bytes())
			if err != nil || len(entries) == 0 {
				return fuse.ToStatus(err)
			}
			for _, e := range entries {
				if read.Offset = e.Off; e.Name != "." && e.Name != ".." {
					names = append(names, e.Name)
				}
			}
		}
	})
	return names, err
}

// Mkdir is mkdir(2).
func (k *Kernel) Mkdir(name string) error {
	return k.in(name, false, func(c *call, in fuse.InHeader, base string) fuse.Status {
		var out fuse.EntryOut
		status := k.raw.Mkdir(nil, &fuse.MkdirIn{InHeader: in, Mode: 0o755}, base, &out)
		if status.Ok() {
			c.held = append(c.held, out.NodeId)
		}
		return status
	})
}

// Rmdir is rmdir(2).
func (k *Kernel) Rmdir(name string) error {
	return k.in(name, true, func(_ *call, in fuse.InHeader, base string) fuse.Status { return k.raw.Rmdir(nil, &in, base) })
}

// Unlink is unlink(2).
func (k *Kernel) Unlink(name string) error {
	return k.in(name, true, func(_ *call, in fuse.InHeader, base string) fuse.Status { return k.raw.Unlink(nil, &in, base) })
}

// Rename is rename(2).
func (k *Kernel) Rename(from, to string) error {
	return k.in(from, true, func(c *call, in fuse.InHeader, base string) fuse.Status {
		dir, newBase := path.Split(to)
		parent, err := c.walk(dir)
		if err != nil {
			return fuse.ToStatus(err)
		}
		return k.raw.Rename(nil, &fuse.RenameIn{InHeader: in, Newdir: parent}, base, newBase)
	})
}

// ReadFile is os.ReadFile.
func (k *Kernel) ReadFile(name string) ([]byte, error) {
	f, err := k.Open(name, os.O_RDONLY)
	if err != nil {
		return nil, err
	}
	data, err := io.ReadAll(io.NewSectionReader(f, 0, 1<<61))
	return data, errors.Join(err, f.Close())
}

// WriteFile is os.WriteFile.
func (k *Kernel) WriteFile(name string, data []byte) error {
	f, err := k.Open(name, os.O_WRONLY|os.O_CREATE|os.O_TRUNC)
	if err != nil {
		return err
	}
	_, err = f.WriteAt(data, 0)
	return errors.Join(err, f.Close())
}
