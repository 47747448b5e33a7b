package native

import (
	"errors"
	"os"

	"golang.org/x/sys/unix"
)

// region is the memory that a decoder shares. It takes room only where it has been written.
type region struct {
	file  *os.File
	bytes []byte
}

// newRegion seals the file against shrinking, so that a decoder cannot make this process fault.
func newRegion() (region, error) {
	fd, err := unix.MemfdCreate("zarrfs-decoder", unix.MFD_CLOEXEC|unix.MFD_ALLOW_SEALING)
	if err != nil {
		return region{}, err
	}
	if _, err := unix.FcntlInt(uintptr(fd), unix.F_ADD_SEALS, unix.F_SEAL_SHRINK); err != nil {
		return region{}, errors.Join(err, unix.Close(fd))
	}
	return region{file: os.NewFile(uintptr(fd), "decoder memory")}, nil
}

// grow leaves some to spare, since the sizes of stored chunks vary.
func (r *region) grow(size int) error {
	if size <= len(r.bytes) {
		return nil
	}
	size += size/4 + 64<<10
	if err := r.file.Truncate(int64(size)); err != nil {
		return err
	}
	return r.remap(size)
}

func (r *region) remap(size int) (err error) {
	if size != len(r.bytes) {
		r.unmap()
		r.bytes, err = unix.Mmap(int(r.file.Fd()), 0, size, unix.PROT_READ|unix.PROT_WRITE, unix.MAP_SHARED)
	}
	return err
}

func (r *region) unmap() {
	if r.bytes != nil {
		_ = unix.Munmap(r.bytes) // it fails only for what is not a mapping
		r.bytes = nil
	}
}
