//go:build !nogpu

package cuda

import (
	"fmt"
	"runtime"
	"sync"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/zarrfs/zarrfs/internal/dynlib"
)

// Constants of cuda.h.
const (
	errorOutOfMemory     = 2
	scheduleBlockingSync = 4
	streamNonBlocking    = 1
	ipcLazyPeerAccess    = 1
	registerDeviceMap    = 2
	attributeComputeMode = 20
	modeExclusiveProcess = 3
)

// ipcHandle is CUipcMemHandle, which is passed by value.
type ipcHandle struct {
	Words [8]uint64
}

// dynamic is the Driver that calls libcuda through purego.
type dynamic struct {
	version         int32 // the latest CUDA that it runs, as 1000 × major + 10 × minor
	context, module uintptr
	kernels         sync.Map // from a name to its CUfunction

	cuInit                    func(flags uint32) int32
	cuDriverGetVersion        func(version *int32) int32
	cuGetErrorName            func(code int32, name **byte) int32
	cuDeviceGetCount          func(count *int32) int32
	cuDeviceGet               func(device *int32, ordinal int32) int32
	cuDeviceGetAttribute      func(value *int32, attribute, device int32) int32
	cuDeviceGetName           func(name *byte, size, device int32) int32
	cuDeviceGetUUID           func(uuid *[16]byte, device int32) int32
	cuDeviceTotalMem          func(size *int64, device int32) int32
	cuDevicePrimaryCtxSetFlag func(device int32, flags uint32) int32
	cuDevicePrimaryCtxRetain  func(context *uintptr, device int32) int32
	cuCtxSetCurrent           func(context uintptr) int32
	cuModuleLoadData          func(module *uintptr, image string) int32
	cuModuleGetFunction       func(function *uintptr, module uintptr, name string) int32
	cuMemAlloc                func(p *Ptr, size int64) int32
	cuMemFree                 func(p Ptr) int32
	cuMemHostRegister         func(host *byte, size int, flags uint32) int32
	cuMemHostGetDevicePointer func(p *Ptr, host *byte, flags uint32) int32
	cuMemGetAddressRange      func(base *Ptr, size *int64, p Ptr) int32
	cuIpcOpenMemHandle        func(p *Ptr, handle ipcHandle, flags uint32) int32
	cuIpcCloseMemHandle       func(p Ptr) int32
	cuStreamCreate            func(stream *uintptr, flags uint32) int32
	cuStreamSynchronize       func(stream uintptr) int32
	cuMemcpyHtoDAsync         func(dst Ptr, src *byte, size int, stream uintptr) int32
	cuMemcpyDtoHAsync         func(dst *byte, src Ptr, size int, stream uintptr) int32
	cuLaunchKernel            func(function uintptr, gx, gy, gz, bx, by, bz, shared, stream uintptr, params *[2]*Ptr, extra uintptr) int32
}

func loadDriver() (*dynamic, string, error) {
	d := new(dynamic)
	// cuda.h maps the plain names to these versions.
	functions := map[string]any{
		"cuInit": &d.cuInit, "cuDriverGetVersion": &d.cuDriverGetVersion, "cuGetErrorName": &d.cuGetErrorName,
		"cuDeviceGetCount": &d.cuDeviceGetCount, "cuDeviceGet": &d.cuDeviceGet, "cuDeviceGetName": &d.cuDeviceGetName,
		"cuDeviceGetUuid_v2": &d.cuDeviceGetUUID, "cuDeviceTotalMem_v2": &d.cuDeviceTotalMem,
		"cuDevicePrimaryCtxSetFlags_v2": &d.cuDevicePrimaryCtxSetFlag, "cuDevicePrimaryCtxRetain": &d.cuDevicePrimaryCtxRetain,
		"cuCtxSetCurrent": &d.cuCtxSetCurrent, "cuModuleLoadData": &d.cuModuleLoadData, "cuModuleGetFunction": &d.cuModuleGetFunction,
		"cuMemAlloc_v2": &d.cuMemAlloc, "cuMemFree_v2": &d.cuMemFree, "cuMemHostRegister_v2": &d.cuMemHostRegister,
		"cuMemGetAddressRange_v2": &d.cuMemGetAddressRange, "cuMemHostGetDevicePointer_v2": &d.cuMemHostGetDevicePointer,
		"cuIpcOpenMemHandle_v2": &d.cuIpcOpenMemHandle, "cuIpcCloseMemHandle": &d.cuIpcCloseMemHandle,
		"cuStreamCreate": &d.cuStreamCreate, "cuStreamSynchronize": &d.cuStreamSynchronize,
		"cuMemcpyHtoDAsync_v2": &d.cuMemcpyHtoDAsync, "cuMemcpyDtoHAsync_v2": &d.cuMemcpyDtoHAsync,
		"cuLaunchKernel": &d.cuLaunchKernel, "cuDeviceGetAttribute": &d.cuDeviceGetAttribute,
	}
	// Only the loader's is the one that matches the kernel's module: an environment may hold a stub.
	err := dynlib.Load(driverName, func(lib *dynlib.Library) error { return lib.Bind(functions) })
	if err != nil {
		return nil, "", err
	}
	err = d.check("cuDriverGetVersion", d.cuDriverGetVersion(&d.version))
	return d, fmt.Sprintf("%s for CUDA %d.%d, through %s", driverName, d.version/1000, d.version%1000/10, backEndName), err
}

func (d *dynamic) check(call string, code int32) error {
	switch code {
	case 0:
		return nil
	case errorOutOfMemory:
		return ErrOutOfMemory
	}
	var name *byte
	d.cuGetErrorName(code, &name)
	return fmt.Errorf("%s: %s (%d)", call, unix.BytePtrToString(name), code)
}

// Exclusive leaves any failure for Open to report.
func (d *dynamic) Exclusive(ordinal int) bool {
	var device, mode int32
	return d.cuInit(0) == 0 && d.cuDeviceGet(&device, int32(ordinal)) == 0 &&
		d.cuDeviceGetAttribute(&mode, attributeComputeMode, device) == 0 && mode == modeExclusiveProcess
}

func (d *dynamic) Open(ordinal int, ptx string) (Device, error) {
	info, err := d.openContext(ordinal)
	if err != nil {
		return info, err
	}
	return info, d.check("cuModuleLoadData", d.cuModuleLoadData(&d.module, ptx))
}

func (d *dynamic) openContext(ordinal int) (info Device, err error) {
	try := func(call string, f func() int32) {
		if err == nil {
			err = d.check(call, f())
		}
	}
	var count, device int32
	try("cuInit", func() int32 { return d.cuInit(0) })
	try("cuDeviceGetCount", func() int32 { return d.cuDeviceGetCount(&count) })
	info.UUIDs = make([][16]byte, count)
	for i := range count {
		try("cuDeviceGet", func() int32 { return d.cuDeviceGet(&device, i) })
		try("cuDeviceGetUuid", func() int32 { return d.cuDeviceGetUUID(&info.UUIDs[i], device) })
	}
	name := make([]byte, 256)
	try("cuDeviceGet", func() int32 { return d.cuDeviceGet(&device, int32(ordinal)) })
	try("cuDeviceGetName", func() int32 { return d.cuDeviceGetName(&name[0], int32(len(name)), device) })
	try("cuDeviceTotalMem", func() int32 { return d.cuDeviceTotalMem(&info.Memory, device) })
	// By default a thread that waits for a stream spins, which costs a core a lane.
	try("cuDevicePrimaryCtxSetFlags", func() int32 { return d.cuDevicePrimaryCtxSetFlag(device, scheduleBlockingSync) })
	try("cuDevicePrimaryCtxRetain", func() int32 { return d.cuDevicePrimaryCtxRetain(&d.context, device) })
	try("cuCtxSetCurrent", func() int32 { return d.cuCtxSetCurrent(d.context) })
	info.Name = unix.ByteSliceToString(name)
	return info, err
}

func (d *dynamic) Bind() error { return d.check("cuCtxSetCurrent", d.cuCtxSetCurrent(d.context)) }

func (d *dynamic) Alloc(size int64) (p Ptr, err error) {
	err = d.check("cuMemAlloc", d.cuMemAlloc(&p, size))
	return p, err
}

func (d *dynamic) Free(p Ptr) error { return d.check("cuMemFree", d.cuMemFree(p)) }

func (d *dynamic) Pin(host []byte) (mapped Ptr, err error) {
	err = d.check("cuMemHostRegister", d.cuMemHostRegister(&host[0], len(host), registerDeviceMap))
	if err != nil || d.cuMemHostGetDevicePointer(&mapped, &host[0], 0) != 0 {
		return 0, err
	}
	return mapped, nil
}

func (d *dynamic) Import(handle [64]byte) (Ptr, int64, error) {
	var words ipcHandle
	copy(unsafe.Slice((*byte)(unsafe.Pointer(&words)), len(handle)), handle[:])
	var p, base Ptr
	var size int64
	if err := d.check("cuIpcOpenMemHandle", d.cuIpcOpenMemHandle(&p, words, ipcLazyPeerAccess)); err != nil {
		return 0, 0, err
	}
	if err := d.check("cuMemGetAddressRange", d.cuMemGetAddressRange(&base, &size, p)); err != nil {
		d.cuIpcCloseMemHandle(p)
		return 0, 0, err
	}
	return p, size - int64(p-base), nil
}

func (d *dynamic) CloseImport(p Ptr) error {
	return d.check("cuIpcCloseMemHandle", d.cuIpcCloseMemHandle(p))
}

func (d *dynamic) NewQueue() (Queue, error) {
	s := &dynamicQueue{dynamic: d}
	return s, d.check("cuStreamCreate", d.cuStreamCreate(&s.handle, streamNonBlocking))
}

type dynamicQueue struct {
	*dynamic
	handle uintptr
}

func (s *dynamicQueue) Handle() uintptr { return s.handle }

func (s *dynamicQueue) Wait() error {
	return s.check("cuStreamSynchronize", s.cuStreamSynchronize(s.handle))
}

func (s *dynamicQueue) Upload(dst Ptr, src []byte) error {
	return s.check("cuMemcpyHtoDAsync", s.cuMemcpyHtoDAsync(dst, &src[0], len(src), s.handle))
}

func (s *dynamicQueue) Download(dst []byte, src Ptr) error {
	return s.check("cuMemcpyDtoHAsync", s.cuMemcpyDtoHAsync(&dst[0], src, len(dst), s.handle))
}

func (s *dynamicQueue) Launch(kernel string, x, y, threads int, a, b Ptr) error {
	known, _ := s.kernels.Load(kernel)
	function, ok := known.(uintptr)
	if !ok {
		if err := s.check("cuModuleGetFunction", s.cuModuleGetFunction(&function, s.module, kernel)); err != nil {
			return err
		}
		s.kernels.Store(kernel, function)
	}
	params := &[2]*Ptr{&a, &b}
	defer runtime.KeepAlive(params)
	return s.check("cuLaunchKernel", s.cuLaunchKernel(function, uintptr(x), uintptr(y), 1, uintptr(threads), 1, 1, 0, s.handle, params, 0))
}
