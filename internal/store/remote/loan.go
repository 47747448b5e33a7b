package remote

import (
	"io"
	"io/fs"
	"slices"
	"sync"
)

// Loan is a caller's buffers as one io.ReaderAt, for a limited time. net/http may
// go on reading a request's body after the reply has come, by when the caller
// may have reused or unmapped them.
type Loan struct {
	size   int64
	starts []int64 // of each part

	mu    sync.Mutex
	parts [][]byte
	ended bool
}

// Lend does not copy the parts.
func Lend(parts [][]byte) *Loan {
	l := &Loan{}
	for _, part := range parts {
		if len(part) > 0 {
			l.parts, l.starts = append(l.parts, part), append(l.starts, l.size)
			l.size += int64(len(part))
		}
	}
	return l
}

func (l *Loan) ReadAt(p []byte, offset int64) (n int, err error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.ended {
		return 0, fs.ErrClosed
	}
	for n < len(p) {
		position := offset + int64(n)
		if position >= l.size {
			return n, io.EOF
		}
		next, _ := slices.BinarySearch(l.starts, position+1)
		n += copy(p[n:], l.parts[next-1][position-l.starts[next-1]:])
	}
	return n, nil
}

// Size is that of all the parts.
func (l *Loan) Size() int64 { return l.size }

// Reader starts at the first byte.
func (l *Loan) Reader() *io.SectionReader { return io.NewSectionReader(l, 0, l.size) }

// End gives the buffers back: every later read fails.
func (l *Loan) End() {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.parts, l.ended = nil, true
}
