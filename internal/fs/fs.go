// Package fs is the FUSE file system: names, handles, and the rules of writing.
// It knows no codec, and errors become errno in one place.
package fs

import (
	"context"
	"log/slog"

	"github.com/hanwen/go-fuse/v2/fuse"

	"github.com/zarrfs/zarrfs/internal/arrayio"
	"github.com/zarrfs/zarrfs/internal/catalog"
	"github.com/zarrfs/zarrfs/internal/stats"
	"github.com/zarrfs/zarrfs/internal/writeback"
	"github.com/zarrfs/zarrfs/internal/zarr"
)

// IOMode says whether reads go through the kernel's page cache.
type IOMode string

// The values of --io.
const (
	IOAuto   IOMode = "auto"
	IODirect IOMode = "direct"
	IOCached IOMode = "cached"
)

// Config sets up an FS. The caller owns and closes what it passes.
type Config struct {
	Catalog *catalog.Catalog
	Engine  *arrayio.Engine
	Views   []string // the kinds that a listing shows
	IO      IOMode

	Writes      *writeback.Pool // nil for a read-only mount
	AllowDelete bool
	AllowLossy  bool
	Template    zarr.Template // of new arrays
	Scratch     string        // directory for staged files

	Log   *slog.Logger
	Stats *stats.Counters
}

// FS is one store as a file system.
type FS struct{}

// New checks the configuration and reads the root's metadata.
func New(ctx context.Context, cfg Config) (*FS, error) { panic("unwritten") }

// MountOptions are the choices that only a kernel mount has.
type MountOptions struct {
	Source     string // shown in the mount table
	AllowOther bool
}

// Mount attaches the file system, with type fuse.zarrfs, and returns once it serves.
func (f *FS) Mount(dir string, opts MountOptions) (*fuse.Server, error) { panic("unwritten") }

// Drain commits everything that can be committed. It may be called repeatedly.
func (f *FS) Drain(ctx context.Context) { panic("unwritten") }

// Unsaved describes, a line each, what would be lost if the mount ended now.
func (f *FS) Unsaved() []string { panic("unwritten") }

// Warnings describes, a line each, what loses nothing but may surprise, such as
// a truncated tail that kept its stored data.
func (f *FS) Warnings() []string { panic("unwritten") }

// Close removes unfinished arrays and staged files. It follows the unmount.
func (f *FS) Close(ctx context.Context) error { panic("unwritten") }
