package mount

import (
	"encoding/gob"
	"errors"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"runtime/debug"
	"syscall"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/zarrfs/zarrfs/internal/mount/mock"
)

// call is one system call of a program, and its outcome.
type call struct {
	Op     string // open, read, write, load, store, truncate, sync or close
	Name   string
	Flags  int
	Handle int
	Off    int64
	Data   []byte
	Errno  syscall.Errno // EFAULT for a fault in a mapping
}

// client makes calls on a mount.
type client func(call) call

// clientFile is what the mock's files and real ones have in common.
type clientFile interface {
	io.ReaderAt
	io.WriterAt
	io.Closer
	Load(p []byte, off int64) error
	Store(p []byte, off int64) error
	Truncate(size int64) error
	Sync() error
}

func newClient(open func(name string, flags int) (clientFile, error)) client {
	var files []clientFile
	return func(c call) call {
		var f clientFile
		var err error
		if c.Op != "open" {
			f = files[c.Handle]
		}
		switch c.Op {
		case "open":
			f, err = open(c.Name, c.Flags)
			c.Handle, files = len(files), append(files, f)
		case "read":
			_, err = f.ReadAt(c.Data, c.Off)
		case "write":
			_, err = f.WriteAt(c.Data, c.Off)
		case "load":
			err = f.Load(c.Data, c.Off)
		case "store":
			err = f.Store(c.Data, c.Off)
		case "truncate":
			err = f.Truncate(c.Off)
		case "sync":
			err = f.Sync()
		case "close":
			err = f.Close()
		}
		if err != nil && !errors.As(err, &c.Errno) {
			c.Errno = syscall.ENODATA
		}
		return c
	}
}

func mockClient(k *mock.Kernel) client {
	return newClient(func(name string, flags int) (clientFile, error) { return k.Open(name, flags) })
}

// realFile is mapped when that is first needed.
type realFile struct {
	*os.File
	protection int
	mapping    []byte
}

func (f *realFile) touch(use func(mapping []byte)) (err error) {
	if f.mapping == nil {
		info, err := f.Stat()
		if err != nil {
			return err
		}
		if f.mapping, err = unix.Mmap(int(f.Fd()), 0, int(info.Size()), f.protection, unix.MAP_SHARED); err != nil {
			return err
		}
	}
	defer debug.SetPanicOnFault(debug.SetPanicOnFault(true))
	defer func() {
		if recover() != nil {
			err = syscall.EFAULT
		}
	}()
	use(f.mapping)
	return nil
}

func (f *realFile) Load(p []byte, off int64) error {
	return f.touch(func(mapping []byte) { copy(p, mapping[off:]) })
}

func (f *realFile) Store(p []byte, off int64) error {
	return f.touch(func(mapping []byte) { copy(mapping[off:], p) })
}

// WriteAt allows O_APPEND, which package os does not.
func (f *realFile) WriteAt(p []byte, off int64) (n int, err error) {
	for n < len(p) && err == nil {
		var written int
		written, err = unix.Pwrite(int(f.Fd()), p[n:], off+int64(n))
		n += max(written, 0)
	}
	return n, err
}

func (f *realFile) Close() error {
	if f.mapping != nil {
		_ = unix.Munmap(f.mapping)
	}
	return f.File.Close()
}

// A process cannot use its own mount, so a copy of the tests makes the calls.
const clientVariable = "ZARRFS_TEST_CLIENT_OF"

func init() {
	dir := os.Getenv(clientVariable)
	if dir == "" {
		return
	}
	perform := newClient(func(name string, flags int) (clientFile, error) {
		file, err := os.OpenFile(filepath.Join(dir, name), flags, 0)
		return &realFile{File: file, protection: unix.PROT_READ | flags&os.O_RDWR/os.O_RDWR*unix.PROT_WRITE}, err
	})
	for in, out := gob.NewDecoder(os.Stdin), gob.NewEncoder(os.Stdout); ; {
		var c call
		if in.Decode(&c) != nil || out.Encode(perform(c)) != nil {
			os.Exit(0)
		}
	}
}

func realClient(t *testing.T, dir string) client {
	t.Helper()
	child := exec.Command(os.Args[0])
	child.Env, child.Stderr = append(os.Environ(), clientVariable+"="+dir, "GORACE=atexit_sleep_ms=0"), os.Stderr
	requests, err := child.StdinPipe()
	must(t, err)
	replies, err := child.StdoutPipe()
	must(t, err)
	must(t, child.Start())
	t.Cleanup(func() { must(t, errors.Join(requests.Close(), child.Wait())) })
	out, in := gob.NewEncoder(requests), gob.NewDecoder(replies)
	return func(c call) (reply call) {
		must(t, out.Encode(c))
		must(t, in.Decode(&reply))
		return reply
	}
}
