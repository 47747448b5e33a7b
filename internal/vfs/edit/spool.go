package edit

import (
	"errors"
	"io"
	"sync/atomic"

	"golang.org/x/sys/unix"

	"github.com/zarrfs/zarrfs/internal/rescue"
)

const (
	copyBufferSize = 1 << 20
	pageSize       = 4096
)

// source is bytes of a file on their way into an array.
type source interface {
	// copyTo writes the bytes from start to end at the start of the body.
	copyTo(body Sink, start, end int64) error
}

type bytesSource []byte

func (b bytesSource) copyTo(body Sink, start, end int64) error {
	if start == end {
		return nil
	}
	return body.WriteAt(b[start:end], 0)
}

// SpoolPath returns where a file's spooled bytes are kept: in a directory, under the
// name that the file has now.
type SpoolPath func() (*rescue.Dir, string)

// spool is endless zeros with some bytes written over them. Those live in a file of
// the rescue directory, which is made on demand.
type spool struct {
	spoolPath SpoolPath
	file      *rescue.File
	path      atomic.Pointer[string] // of that file, while it has a name
	orphan    bool                   // the file in the mount has lost its name
}

func (s *spool) open() (err error) {
	if s.file != nil {
		return nil
	}
	dir, name := s.spoolPath()
	if s.file, err = dir.Create(name); err != nil {
		return err
	}
	return s.follow(func(*rescue.File) error { return nil })
}

// follow changes the name of the spool's file, if there is one.
func (s *spool) follow(change func(*rescue.File) error) error {
	if s.file == nil {
		return nil
	}
	if s.orphan {
		change = (*rescue.File).Remove
	}
	defer func() { s.path.Store(new(s.file.Path())) }()
	return change(s.file)
}

func (s *spool) writeAt(p []byte, off int64) error {
	if len(p) == 0 {
		return nil
	}
	if err := s.open(); err != nil {
		return err
	}
	_, err := s.file.WriteAt(p, off)
	return err
}

// sync makes a file of some length survive a crash.
func (s *spool) sync(length int64) error {
	if s.orphan || s.file == nil && length == 0 {
		return nil
	}
	if err := s.open(); err != nil {
		return err
	}
	return errors.Join(s.file.Truncate(length), s.file.Sync())
}

func (s *spool) readAt(p []byte, off int64) (err error) {
	n := 0
	if s.file != nil {
		if n, err = s.file.ReadAt(p, off); err != nil && !errors.Is(err, io.EOF) {
			return err
		}
	}
	clear(p[n:])
	return nil
}

func (s *spool) truncate(n int64) error {
	if s.file == nil {
		return nil
	}
	return s.file.Truncate(n)
}

// close keeps or removes the spool's file, and leaves the spool empty.
func (s *spool) close(keep bool) {
	if s.file == nil {
		return
	}
	if !keep {
		_ = s.follow((*rescue.File).Remove) // A leftover loses nothing.
	}
	_ = s.file.Close()
	s.file = nil
}

// KeptAt returns the file in the rescue directory that has the spooled bytes, or "".
func (f *File) KeptAt() string {
	if path := f.spool.path.Load(); path != nil {
		return *path
	}
	return ""
}

// Moved follows a change of the file's name.
func (f *File) Moved() error {
	f.mu.Lock()
	defer f.mu.Unlock()
	_, name := f.spool.spoolPath()
	return f.spool.follow(func(kept *rescue.File) error { return errors.Join(kept.Rename(name), kept.Sync()) })
}

// Unlinked follows the loss of the name of a file that is still open.
func (f *File) Unlinked() error {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.spool.orphan = true
	return f.spool.follow(nil)
}

// copyTo passes holes on as zeros without reading them.
func (s *spool) copyTo(body Sink, start, end int64) error {
	buf := make([]byte, min(end-start, copyBufferSize))
	for off := start; off < end; {
		if data := min(s.nextData(off, end), end); data > off {
			if err := body.WriteZeros(off-start, data-off); err != nil {
				return err
			}
			off = data
			continue
		}
		part := buf[:min(end-off, int64(len(buf)))]
		if err := s.readAt(part, off); err != nil {
			return err
		}
		if err := body.WriteAt(part, off-start); err != nil {
			return err
		}
		off += int64(len(part))
	}
	return nil
}

// nextData returns a position before which there are only zeros from off on.
func (s *spool) nextData(off, end int64) int64 {
	if s.file == nil {
		return end
	}
	switch data, err := s.file.Seek(off, unix.SEEK_DATA); {
	case errors.Is(err, unix.ENXIO):
		return end
	case err != nil:
		return off
	default:
		return data
	}
}
