package vfs

import (
	"context"
	"time"

	"github.com/zarrfs/zarrfs/internal/arrayio"
	"github.com/zarrfs/zarrfs/internal/arrays"
)

// ID names one version of one file. Inode is the same in every mount of a store.
type ID struct {
	Inode, Generation uint64
}

// Owner is a user and a group.
type Owner struct {
	UID, GID uint32
}

// Attr is what stat shows.
type Attr struct {
	ID
	Owner
	IsDir     bool
	Mode      uint32 // permissions
	Size      int64
	BlockSize uint32
	Modified  time.Time
	Guessed   bool // Modified is only a time that hides no change
	// Lasts is how long a user may go on showing these without asking again. A file's
	// last only from Stat and under a TTL, since their time must not hide a change.
	Lasts time.Duration
	// AlwaysLookUp asks that each use of the name go through Dir.Lookup again.
	AlwaysLookUp bool
	// Fleeting says that there is no end to such names, so that a user should not collect them.
	Fleeting bool
}

// Change is what chmod, truncate and utimes ask for. A nil field stays as it is.
type Change struct {
	Mode     *uint32
	Size     *int64
	Modified *time.Time
	Through  Handle // nil for a call by name
}

// Node is a *Dir or a File. Of those with one ID, a user that serves several
// callers keeps the first, since handles of one Node know of each other.
type Node interface {
	Path() string
	// Attr asks no store, and so may give a time that is too late.
	Attr() Attr
	// Stat is Attr with the time of the last change.
	Stat(ctx context.Context) Attr
	// Change accepts and ignores what a store cannot keep, which cp -p insists on.
	Change(ctx context.Context, c Change) error
}

// File is a Node that can be opened.
type File interface {
	Node
	// Open takes the flags of open(2), and sees everything that was stored before
	// it. After ErrOutdated, the name stands for another Node.
	Open(ctx context.Context, flags uint32) (Handle, error)
}

// Edition stands for the bytes of a File.
type Edition struct {
	elements arrays.Edition
	edits    int64
}

// Route is the way that bytes take between a program and a Handle.
type Route uint8

// The routes.
const (
	Direct Route = iota // from or to the program's own buffer
	Cached              // through pages that all handles of the Node share
	Mapped              // whole pages, of which a mapping has changed some bytes
)

// Handle is one open of a File. It is safe for concurrent use, until Release.
type Handle interface {
	Path() string
	Size() int64
	// Computed reports whether a read of one part says little about the next.
	Computed() bool
	// Edition may follow Open. While a Node's handles have equal ones, what was read
	// through shared pages after the first may be kept. It reports false if it never may.
	Edition(ctx context.Context) (Edition, bool)
	// Read fills p unless the file ends first. Long runs may go to the loan instead,
	// if that is not nil.
	Read(ctx context.Context, p []byte, off int64, route Route, loan *arrayio.Loan) (int, error)
	// Write takes all of p or none.
	Write(ctx context.Context, p []byte, off int64, route Route) error
	// Flush commits what the handle wrote. It is for each close, and may come often.
	Flush() error
	// Sync commits all of the array's unsaved bytes.
	Sync() error
	// Release ends the handle. After a failure the data stays unsaved.
	Release() error
	// Ioctl serves a request of docs/ioctl.md, and leaves its reply, or the reason
	// for its failure, in out.
	Ioctl(ctx context.Context, in, out []byte) error
	// Locks returns the handle as flock and fcntl see it.
	Locks() *Locks
}

// Caller is who makes a call. Thread is zero for all outside our PID namespace.
type Caller struct {
	Owner
	Thread uint32
}

type callerKey struct{}

// WithCaller tells the calls that take the context who makes them.
func WithCaller(ctx context.Context, c Caller) context.Context {
	return context.WithValue(ctx, callerKey{}, c)
}

func threadOf(ctx context.Context) uint32 {
	c, _ := ctx.Value(callerKey{}).(Caller)
	return c.Thread
}
