package edit

import (
	"errors"
	"fmt"
	"io"
	"os"

	"golang.org/x/sys/unix"
)

const copyBufferSize = 1 << 20

// source is bytes of a file on their way into an array.
type source interface {
	// copyTo writes the bytes from start to end at the start of the body.
	copyTo(body sink, start, end int64) error
}

type bytesSource []byte

func (b bytesSource) copyTo(body sink, start, end int64) error {
	if start == end {
		return nil
	}
	return body.WriteAt(b[start:end], 0)
}

// spool is endless zeros with some bytes written over them. Those live in a
// scratch file that is made on demand and has no name, so a crash leaves nothing.
type spool struct {
	dir  string
	file *os.File
}

func (s *spool) writeAt(p []byte, off int64) error {
	if len(p) == 0 {
		return nil
	}
	if s.file == nil {
		file, err := os.CreateTemp(s.dir, "zarrfs-staged-")
		if err != nil {
			return fmt.Errorf("scratch directory: %w", errors.Unwrap(err))
		}
		if err := os.Remove(file.Name()); err != nil {
			return errors.Join(err, file.Close())
		}
		s.file = file
	}
	_, err := s.file.WriteAt(p, off)
	return err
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

func (s *spool) close() {
	if s.file != nil {
		_ = s.file.Close() // Its bytes are unwanted.
		s.file = nil
	}
}

// sparseFile is a sink that is zeros to begin with.
type sparseFile struct{ file *os.File }

func (s sparseFile) WriteAt(p []byte, off int64) error {
	_, err := s.file.WriteAt(p, off)
	return err
}

func (sparseFile) WriteZeros(int64, int64) error { return nil }

// CopyTo writes a Staged file's bytes into an empty file, and keeps their holes.
func (f *File) CopyTo(out *os.File) error {
	f.mu.Lock()
	defer f.mu.Unlock()
	length := f.now.Load().Length
	return errors.Join(f.spool.copyTo(sparseFile{out}, 0, length), out.Truncate(length))
}

// copyTo passes holes on as zeros without reading them.
func (s *spool) copyTo(body sink, start, end int64) error {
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
