package mem

import (
	"unsafe"

	"golang.org/x/sys/unix"
)

// Map maps size bytes of fd, or anonymous memory, at an address that lets the
// kernel use huge pages. The caller passes the result to Unmap.
func Map(fd int, size int64, flags int) ([]byte, error) {
	room, err := unix.MmapPtr(-1, 0, nil, uintptr(size+hugePage), unix.PROT_NONE, unix.MAP_PRIVATE|unix.MAP_ANONYMOUS|unix.MAP_NORESERVE)
	if err != nil {
		return nil, err
	}
	skip := -uintptr(room) % uintptr(hugePage)
	at, err := unix.MmapPtr(fd, 0, unsafe.Add(room, skip), uintptr(size), unix.PROT_READ|unix.PROT_WRITE, flags|unix.MAP_FIXED)
	if err != nil {
		_ = unix.MunmapPtr(room, uintptr(size+hugePage))
		return nil, err
	}
	// Failing to trim the reservation, or to take advice, wastes addresses at worst.
	_ = unix.MunmapPtr(room, skip)
	_ = unix.MunmapPtr(unsafe.Add(at, size), uintptr(hugePage)-skip)
	mem := unsafe.Slice((*byte)(at), size)
	if wantHuge {
		_ = unix.Madvise(mem, unix.MADV_HUGEPAGE)
	}
	_ = unix.Madvise(mem, unix.MADV_DONTDUMP)
	return mem, nil
}

// Unmap releases what Map returned.
func Unmap(mem []byte) error {
	return unix.MunmapPtr(unsafe.Pointer(&mem[0]), uintptr(len(mem)))
}
