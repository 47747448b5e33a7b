package native

import (
	"encoding/gob"
	"errors"
	"fmt"
	"io"
	"os"

	"golang.org/x/sys/unix"

	"github.com/zarrfs/zarrfs/internal/addrspace"
	"github.com/zarrfs/zarrfs/internal/chain/native/clib"
	"github.com/zarrfs/zarrfs/internal/reexec"
)

const (
	role           = "decoder"
	workerVariable = "ZARRFS_DECODER"
)

// A library may allocate this much for a chunk, whatever its stream claims. JPEG XL needs the
// most: about 50 bytes for each sample of a lossy gray image.
const (
	baseAllowance    = 1 << 30
	allowancePerByte = 128
)

type decodeFunc = func(dst, src []byte, job *clib.Job) error

// load is replaced by tests.
var load = func(f clib.Format) (decodeFunc, string, error) {
	decoder, path, err := clib.Load(f)
	return decoder.Decode, path, err
}

func init() {
	if os.Getenv(workerVariable) == "" || len(os.Args) != 2 || os.Args[1] != role {
		return
	}
	if err := serve(); !errors.Is(err, io.EOF) {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
	unix.Exit(0)
}

// server is a decoder, seen from inside.
type server struct {
	memory    region
	libraries map[clib.Format]library
	limit     unix.Rlimit // on data, as it was inherited
	atStart   uint64      // how much of that was used then
}

type library struct {
	decode decodeFunc
	path   string
}

func serve() error {
	socket := os.NewFile(reexec.FirstFile, "socket")
	s := server{
		memory: region{file: os.NewFile(reexec.FirstFile+1, "memory")}, libraries: map[clib.Format]library{},
		atStart: uint64(addrspace.Data()),
	}
	go exitWithParent(reexec.FirstFile)
	// These only limit harm: a crash leaves no core file, and the kernel kills this before the mount.
	_ = unix.Setrlimit(unix.RLIMIT_CORE, new(unix.Rlimit))
	_ = os.WriteFile("/proc/self/oom_score_adj", []byte("1000"), 0)
	if err := unix.Getrlimit(unix.RLIMIT_DATA, &s.limit); err != nil {
		return err
	}
	requests, replies := gob.NewDecoder(socket), gob.NewEncoder(socket)
	for {
		var r request
		if err := requests.Decode(&r); err != nil {
			return err
		}
		if err := s.memory.remap(r.Shared); err != nil {
			return err
		}
		if err := replies.Encode(s.answer(&r)); err != nil {
			return err
		}
	}
}

// exitWithParent ends even a process that is stuck in a library.
func exitWithParent(socket int32) {
	for {
		if n, _ := unix.Poll([]unix.PollFd{{Fd: socket, Events: unix.POLLRDHUP}}, -1); n > 0 {
			unix.Exit(0)
		}
	}
}

func (s *server) answer(r *request) reply {
	lib, ok := s.libraries[r.Job.Format]
	if !ok {
		var err error
		if lib.decode, lib.path, err = load(r.Job.Format); err != nil {
			return reply{Missing: err.Error()}
		}
		s.libraries[r.Job.Format] = lib
	}
	if r.Decoded == 0 {
		return reply{Library: lib.path}
	}
	// What the largest chunk so far needed may still be mapped, so the region's size counts.
	allowed := s.atStart + baseAllowance + allowancePerByte*uint64(r.Shared)
	_ = unix.Setrlimit(unix.RLIMIT_DATA, &unix.Rlimit{Cur: min(s.limit.Cur, allowed), Max: s.limit.Max})
	switch err := lib.decode(s.memory.bytes[r.decodedAt():][:r.Decoded], s.memory.bytes[:r.Stored], &r.Job); {
	case errors.Is(err, clib.ErrTooOld):
		return reply{Missing: fmt.Sprint(lib.path, ": ", err)}
	case err != nil:
		return reply{Refusal: fmt.Sprintf("%.300s", err)}
	}
	return reply{}
}
