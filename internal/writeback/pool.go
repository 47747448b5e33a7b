// Package writeback holds written bytes until they are encoded and stored.
package writeback

import (
	"context"
	"errors"
	"log/slog"

	"github.com/zarrfs/zarrfs/internal/arrayio"
	"github.com/zarrfs/zarrfs/internal/grid"
	"github.com/zarrfs/zarrfs/internal/stats"
	"github.com/zarrfs/zarrfs/internal/zarr"
)

// ErrStale means that another program changed the array's type, grid or codecs,
// or removed it, so nothing is committed.
var ErrStale = errors.New("the array was changed by another program")

// Config sets up a Pool.
type Config struct {
	DirtyBytes int64  // memory budget
	Scratch    string // directory for what spills
	Log        *slog.Logger
	Stats      *stats.Counters
}

// Pool is the budget and the committers that all arrays of a mount share.
type Pool struct{}

// NewPool returns an idle Pool.
func NewPool(cfg Config) *Pool { panic("unwritten") }

// DirtyBytes returns how much is unsaved, in memory and in scratch.
func (p *Pool) DirtyBytes() int64 { panic("unwritten") }

// Close stops the committers and drops whatever is still unsaved.
func (p *Pool) Close() { panic("unwritten") }

// Options describe one array's writes.
type Options struct {
	// Current returns the array's metadata as the store has it now, or nil if it
	// is gone. It is consulted before committing.
	Current func(ctx context.Context) (*zarr.Array, error)
}

// Array is the unsaved data of one array. It is safe for concurrent use.
type Array struct{}

// Open returns an Array with nothing unsaved.
func (p *Pool) Open(a *arrayio.Array, opts Options) *Array { panic("unwritten") }

// WriteAt changes exactly len(p) of the array's C-order bytes. It never reads
// the store, and waits while the budget is spent.
func (a *Array) WriteAt(p []byte, off int64) error { panic("unwritten") }

// WriteBox writes a box that p holds in C order.
func (a *Array) WriteBox(p []byte, box grid.Box) error { panic("unwritten") }

// WriteZeros is WriteAt with n zero bytes. It costs little memory however large
// n is, and bytes written over it before the next Flush are encoded only once.
func (a *Array) WriteZeros(off, n int64) error { panic("unwritten") }

// ReadAt is r.ReadAt with unsaved bytes laid over the stored ones.
func (a *Array) ReadAt(ctx context.Context, r *arrayio.Reader, p []byte, off int64) error {
	panic("unwritten")
}

// ReadBox is r.ReadBox with unsaved bytes laid over the stored ones.
func (a *Array) ReadBox(ctx context.Context, r *arrayio.Reader, p []byte, box grid.Box) error {
	panic("unwritten")
}

// Touches reports whether a chunk has unsaved bytes.
func (a *Array) Touches(chunk int64) bool { panic("unwritten") }

// Flush makes everything written before it durable. After a failure the data
// stays unsaved, and every later Flush tries again.
func (a *Array) Flush(ctx context.Context) error { panic("unwritten") }

// Unsaved returns the number of unsaved bytes, and the latest commit's failure.
func (a *Array) Unsaved() (int64, error) { panic("unwritten") }

// Discard drops all unsaved data and waits for commits in progress.
func (a *Array) Discard() { panic("unwritten") }
