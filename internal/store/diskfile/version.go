package diskfile

import (
	"errors"
	"io"
	"strconv"
	"time"

	"github.com/cespare/xxhash/v2"
	lru "github.com/hashicorp/golang-lru/v2"
	"golang.org/x/sys/unix"

	"github.com/zarrfs/zarrfs/internal/store"
)

// A file's version is its status: inode number, size and times. But file systems
// reuse inode numbers at once, and their clocks move in ticks, so two writes in
// one tick can leave the same status. The version of a file whose tick may not be
// over therefore includes a digest of its bytes, taken afresh on every look. The
// first look after the tick is the last that reads them.

const (
	// fineTick exceeds the step of Linux's coarse clock (at most 10 ms) and that
	// of Windows (16 ms).
	fineTick = 25 * time.Millisecond
	// coarseTick is for times in whole seconds, as on Lustre; FAT counts in twos.
	coarseTick = 2*time.Second + fineTick
	// maxSkew is how far a file server's clock may be behind ours. It is a guess.
	// A clock that is ahead needs no allowance.
	maxSkew = time.Minute
	// digestCost is about what one byte costs to read from the page cache and hash.
	digestCost = time.Nanosecond
	// maxRecent files are remembered. One that is forgotten changes its version,
	// which costs its reader or writer another attempt.
	maxRecent = 1 << 14
)

// status is what a change of content touches. The change time catches tools that
// restore the modification time.
type status struct {
	device, inode      uint64
	size, mtime, ctime int64
}

// recentFile is what is known of a status that was seen within its tick.
type recentFile struct {
	tickEnd time.Time
	digest  string // empty if no version has needed one
	final   bool   // the status can stand for no other bytes
}

var recent, _ = lru.New[status, recentFile](maxRecent) // fails only for a size below one

func statusOf(fd int) (status, error) {
	var st unix.Stat_t
	if _, err := uninterrupted(func() (int, error) { return 0, sys.fstat(fd, &st) }); err != nil {
		return status{}, err
	}
	return newStatus(&st)
}

func newStatus(st *unix.Stat_t) (status, error) {
	if st.Mode&unix.S_IFMT != unix.S_IFREG {
		return status{}, ErrNotRegular
	}
	return status{st.Dev, st.Ino, st.Size, st.Mtim.Nano(), st.Ctim.Nano()}, nil
}

// describe returns the File for a descriptor, which stays the caller's to close.
func describe(fd int, path string) (f File, err error) {
	f.fd, f.path = fd, path
	if f.status, err = statusOf(fd); err != nil {
		return File{}, err
	}
	if f.mayBeUnsettled() {
		if f.status.size <= maxUnsettled {
			return f.describeByContent()
		}
		if err := f.checkSettled(); err != nil {
			return File{}, err
		}
	}
	if f.digest, err = f.recentDigest(); err != nil {
		return File{}, err
	}
	version := strconv.AppendUint(make([]byte, 0, 64), f.status.inode, 36)
	for _, field := range [...]int64{f.status.size, f.status.mtime, f.status.ctime} {
		version = strconv.AppendInt(append(version, '.'), field, 36)
	}
	version = append(version, f.digest...)
	f.Info = store.Info{Size: f.status.size, Version: store.Version(version), Modified: time.Unix(0, f.status.mtime)}
	return f, nil
}

// recentDigest returns "" if the status alone identifies the file's bytes.
func (f File) recentDigest() (_ string, err error) {
	r, known := recent.Get(f.status)
	if r.final {
		return r.digest, nil
	}
	if !known {
		left := f.tickLeft()
		if left <= 0 {
			return "", nil
		}
		r.tickEnd = time.Now().Add(left)
	}
	left := time.Until(r.tickEnd)
	if r.digest == "" && left < time.Duration(f.status.size)*digestCost {
		time.Sleep(left) // which is quicker than reading so large a file
		r.final = true
	} else {
		r.final = left <= 0
		if r.digest, err = f.readDigest(); err != nil {
			return "", err
		}
	}
	recent.Add(f.status, r)
	return r.digest, nil
}

// tickLeft returns for how long another write could leave the same status. A
// server's clock cannot be read, but a tick that has begun ends within a tick.
func (f File) tickLeft() time.Duration {
	changed := time.Unix(0, f.status.ctime)
	tick, age := Tick(changed), time.Since(changed)
	switch {
	case age >= tick+maxSkew:
		return 0
	case sys.isLocal(f.fd):
		return tick - max(age, 0)
	default:
		return tick
	}
}

// Tick returns how long a file system's clock may go on giving a time that it gave.
func Tick(at time.Time) time.Duration {
	if at.Nanosecond() == 0 {
		return coarseTick
	}
	return fineTick
}

func (f File) readDigest() (string, error) {
	hash, buffer := xxhash.New(), make([]byte, min(f.status.size, 128<<10))
	for offset := int64(0); offset < f.status.size; offset += int64(len(buffer)) {
		part := buffer[:min(int64(len(buffer)), f.status.size-offset)]
		if _, err := f.ReadAt(part, offset); errors.Is(err, io.EOF) {
			return "", ErrModified
		} else if err != nil {
			return "", err
		}
		_, _ = hash.Write(part) // never fails
	}
	return "~" + strconv.FormatUint(hash.Sum64(), 36), nil
}

// CheckUnmodified returns ErrModified if the file's bytes may have changed since
// Open. Being replaced or removed is no modification, unless descriptors follow
// their names.
func (f File) CheckUnmodified() error {
	now, err := statusOf(f.fd)
	if err != nil {
		return withheld(err)
	}
	if !f.matches(now) || f.isDisplaced() {
		return ErrModified
	}
	if f.digest == "" {
		return nil
	}
	if r, _ := recent.Peek(f.status); r.final && r.digest == f.digest && !f.byContent {
		return nil
	}
	digest, err := f.readDigest()
	if err == nil && digest != f.digest {
		err = ErrModified
	}
	return err
}

// matches compares the parts of a status that speak for the file's bytes.
func (f File) matches(other status) bool {
	return f.status.size == other.size && (f.byContent || f.status.mtime == other.mtime)
}
