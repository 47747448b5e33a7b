// Package fs is the FUSE file system: names, handles, and the rules of writing.
// It knows no codec, and errors become errno in one place.
//
// An inode is one version of one file. Every open reads the metadata afresh, and
// answers ESTALE if the version has passed: the kernel then looks the name up
// again and opens the new inode, while older handles keep their size and pages.
//
// A read is filled or fails, because the kernel takes a short one for the end of
// the file. Nothing here calls into the mount or touches the kernel's pages: a
// thread that waits for its own process survives even SIGKILL.
//
// The kernel serialises changes to a directory. Lock order: an edit.File's lock, a
// table's here, then those of package arrays. A rename makes its source's writers
// wait before all of these, but never takes the locks of that array's files.
package fs

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"slices"
	"sync/atomic"
	"time"

	gofs "github.com/hanwen/go-fuse/v2/fs"
	"github.com/hanwen/go-fuse/v2/fuse"
	lru "github.com/hashicorp/golang-lru/v2"

	"github.com/zarrfs/zarrfs/internal/arrayio"
	"github.com/zarrfs/zarrfs/internal/arrays"
	"github.com/zarrfs/zarrfs/internal/catalog"
	"github.com/zarrfs/zarrfs/internal/cores"
	"github.com/zarrfs/zarrfs/internal/locks"
	"github.com/zarrfs/zarrfs/internal/rescue"
	"github.com/zarrfs/zarrfs/internal/stats"
	"github.com/zarrfs/zarrfs/internal/store"
	"github.com/zarrfs/zarrfs/internal/view"
	"github.com/zarrfs/zarrfs/internal/view/kinds"
	"github.com/zarrfs/zarrfs/internal/writeback"
	"github.com/zarrfs/zarrfs/internal/zarr"
)

const (
	maxBuiltViews = 1024 // remembered beyond those that the kernel holds
	maxListings   = 64
	maxRemembered = 16384 // unreadable arrays that were logged; opens being retried
)

// Config sets up an FS. The caller owns and closes what it passes.
type Config struct {
	Catalog *catalog.Catalog
	Engine  *arrayio.Engine
	Views   []string // the kinds that a listing shows
	IO      IOMode

	Writes       *writeback.Pool // nil for a read-only mount
	AllowDelete  bool
	AllowLossy   bool
	SingleWriter bool          // nothing else writes the store, so a lock need not leave the mount
	Template     zarr.Template // of new arrays
	Scratch      string        // directory for staged files

	Log   *slog.Logger
	Stats *stats.Counters
}

// FS is one store as a file system.
type FS struct {
	cfg     Config
	root    *catalog.Node // as it was at first
	kinds   []view.Kind
	started time.Time
	isDying func(thread uint32) bool // tests replace it
	owner   fuse.Owner
	rescue  *rescue.Dir

	// Mount sets these before the first request.
	shared       bool // with other users
	mapsDirectIO bool
	mountPoint   string
	lockServer   *lockServer
	cores        int

	arrays    *arrays.Table
	truncated truncatedFiles
	narrowed  narrowed
	abandoned atomic.Pointer[[]loss] // the pending files that Close has ended
	left      []string               // by earlier mounts
	pending   pendingTable
	sweeps    sweepTable
	locks     locks.Table
	built     *lru.Cache[viewKey, *builtView]
	logged    *lru.Cache[string, struct{}]
	retries   *lru.Cache[retry, uint64] // the generation that was refused
	listings  *lru.Cache[string, recentListing]

	generation atomic.Uint64
	readers    atomic.Int64 // open handles of large files
	mayAwait   atomic.Int64 // see awaitCompany; as a time.Duration since the mount began
}

// New checks the configuration and reads the root's metadata. If the store is
// empty and may be written, it makes the root a group.
func New(ctx context.Context, cfg Config) (*FS, error) {
	f := &FS{
		cfg:          cfg,
		kinds:        kinds.All(),
		started:      time.Now(),
		isDying:      isDying,
		owner:        fuse.Owner{Uid: uint32(os.Geteuid()), Gid: uint32(os.Getegid())},
		rescue:       rescue.New(cfg.Scratch, cfg.Catalog.Store().String()),
		truncated:    truncatedFiles{byArray: map[*arrays.Array][]*file{}},
		mapsDirectIO: true,
		cores:        cores.Count(),
		built:        newLRU[viewKey, *builtView](maxBuiltViews),
		logged:       newLRU[string, struct{}](maxRemembered),
		listings:     newLRU[string, recentListing](maxListings),
		retries:      newLRU[retry, uint64](maxRemembered),
	}
	f.narrowed.modes = map[string]uint32{}
	f.abandoned.Store(new([]loss))
	f.arrays = arrays.NewTable(arrays.Config{
		Catalog: cfg.Catalog, Engine: cfg.Engine, Writes: cfg.Writes, Rescue: f.rescue, Log: cfg.Log, Stats: cfg.Stats,
	})
	if err := f.checkConfig(); err != nil {
		return nil, err
	}
	root, err := cfg.Catalog.Lookup(ctx, "")
	if err != nil {
		return nil, err
	}
	f.root = root
	f.findLeft()
	f.logUnreadable(root)
	if f.writable() && !root.IsArray && root.Format == 0 {
		if err := f.startStore(ctx); err != nil {
			return nil, err
		}
	}
	return f, nil
}

func newLRU[K comparable, V any](size int) *lru.Cache[K, V] {
	cache, err := lru.New[K, V](size)
	if err != nil {
		panic(err)
	}
	return cache
}

func (f *FS) checkConfig() error {
	for _, name := range f.cfg.Views {
		if !slices.ContainsFunc(f.kinds, func(k view.Kind) bool { return k.Name == name }) {
			return fmt.Errorf("there is no view named %q", name)
		}
	}
	if !slices.Contains([]IOMode{"", IOAuto, IODirect, IOCached}, f.cfg.IO) {
		return fmt.Errorf("there is no I/O mode named %q", f.cfg.IO)
	}
	if !f.writable() {
		return nil
	}
	if s := f.cfg.Catalog.Store(); !s.Traits().Writable {
		return fmt.Errorf("%s: %w", s, store.ErrReadOnly)
	}
	return f.cfg.Template.Check()
}

func (f *FS) startStore(ctx context.Context) error {
	entries, err := f.cfg.Catalog.Store().List(ctx, "")
	if err != nil || len(entries) > 0 {
		return err
	}
	_, err = f.cfg.Catalog.CreateGroup(ctx, "", f.cfg.Template.Format)
	if errors.Is(err, catalog.ErrExists) {
		return nil // Another mount was first.
	}
	return err
}

func (f *FS) writable() bool { return f.cfg.Writes != nil }

// Raw returns what the kernel, or a mock of it, talks to. An FS has only one.
func (f *FS) Raw() fuse.RawFileSystem {
	return f.serveLocks(flagged{gofs.NewNodeFS(f.newDir(f.root), &gofs.Options{
		NullPermissions: true,
		RootStableAttr:  &gofs.StableAttr{Ino: fuse.FUSE_ROOT_ID},
	})})
}

// logUnreadable says once why an array has no data files.
func (f *FS) logUnreadable(n *catalog.Node) {
	if n == nil || n.Err == nil || !n.IsArray {
		return
	}
	if seen, _ := f.logged.ContainsOrAdd(n.Path+"\x00"+n.Err.Error(), struct{}{}); !seen {
		f.cfg.Log.Warn("an array cannot be read", "array", displayName(n.Path), "cause", n.Err)
	}
}
