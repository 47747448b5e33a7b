//go:build !nogpu && cu

package cuda

import (
	"errors"
	"fmt"
	"runtime"
	"unsafe"

	"gorgonia.org/cu"
)

const backEndName = "gorgonia.org/cu"

// linked is the Driver that calls gorgonia.org/cu. That package cannot pin
// memory, open IPC handles or read UUIDs, so those calls and the context that
// they share stay with the embedded driver.
type linked struct {
	*dynamic
	module cu.Module
}

func newBackEnd(d *dynamic) Driver { return &linked{dynamic: d} }

func explain(call string, err error) error {
	switch {
	case err == nil:
		return nil
	case errors.Is(err, cu.OutOfMemory):
		return ErrOutOfMemory
	}
	return fmt.Errorf("%s: %w", call, err)
}

func (l *linked) Open(ordinal int, ptx string) (Device, error) {
	info, err := l.openContext(ordinal)
	if err != nil {
		return info, err
	}
	l.module, err = cu.LoadData(ptx)
	return info, explain("cuModuleLoadData", err)
}

func (l *linked) Alloc(size int64) (Ptr, error) {
	p, err := cu.MemAlloc(size)
	return Ptr(p), explain("cuMemAlloc", err)
}

func (l *linked) Free(p Ptr) error { return explain("cuMemFree", cu.MemFree(cu.DevicePtr(p))) }

func (l *linked) NewQueue() (Queue, error) {
	s, err := cu.MakeStream(cu.NonBlocking)
	return &linkedQueue{module: l.module, stream: s}, explain("cuStreamCreate", err)
}

type linkedQueue struct {
	module cu.Module
	stream cu.Stream
}

func (s *linkedQueue) Handle() uintptr { return uintptr(unsafe.Pointer(s.stream.C())) }

func (s *linkedQueue) Wait() error { return explain("cuStreamSynchronize", s.stream.Synchronize()) }

func (s *linkedQueue) Upload(dst Ptr, src []byte) error {
	return explain("cuMemcpyHtoDAsync", cu.MemcpyHtoDAsync(cu.DevicePtr(dst), unsafe.Pointer(&src[0]), int64(len(src)), s.stream))
}

func (s *linkedQueue) Download(dst []byte, src Ptr) error {
	return explain("cuMemcpyDtoHAsync", cu.MemcpyDtoHAsync(unsafe.Pointer(&dst[0]), cu.DevicePtr(src), int64(len(dst)), s.stream))
}

func (s *linkedQueue) Launch(kernel string, x, y, threads int, a, b Ptr) error {
	function, err := s.module.Function(kernel)
	if err != nil {
		return explain("cuModuleGetFunction", err)
	}
	params := []unsafe.Pointer{unsafe.Pointer(&a), unsafe.Pointer(&b)}
	defer runtime.KeepAlive(params)
	return explain("cuLaunchKernel", function.Launch(x, y, 1, threads, 1, 1, 0, s.stream, params))
}
