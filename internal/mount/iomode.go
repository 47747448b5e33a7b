package mount

import (
	"syscall"
)

// IOMode says whether reads go through the kernel's page cache.
type IOMode string

// The values of --io.
const (
	IOAuto   IOMode = "auto"
	IODirect IOMode = "direct"
	IOCached IOMode = "cached"
)

// smallFileSize is a guess at the size below which a file is read too quickly
// for direct I/O to matter.
const smallFileSize = 4 << 20

// bypassesCache decides for a new handle. Under --io auto, only small stored files go
// through the page cache. Parallel readers and writers queue for it, its copy takes the
// time that decoding needs, and its read-ahead asks for chunks that nobody needs.
//
// A file that is likely to be mapped again is cached, because mapping a direct handle
// drops all pages.
func (s *server) bypassesCache(h *handle, flags uint32, mappedAgain bool) bool {
	auto := h.writing || h.Computed() || h.Size() > smallFileSize
	direct := s.io == IODirect || s.io != IOCached && !mappedAgain && auto
	// Any handle may be mapped, except that O_DIRECT asks for this by name.
	return direct && s.mapsDirectIO || flags&syscall.O_DIRECT != 0
}
