// Package vfs is a store as files: their names and attributes, and the rules of
// writing them. It knows neither FUSE nor any codec. Package mount puts it under the
// kernel, and its tests, which drive a mock of that, are this package's too.
//
// A Node is one version of one file. Every open reads the metadata afresh, and
// answers ErrOutdated if the version has passed: the caller then looks the name up
// again and opens the new Node, while older handles keep their size.
//
// The caller serialises changes to one directory, as the kernel does. Lock order: an
// edit.File's lock, a table's here, then those of package arrays. A rename makes its
// source's writers wait before all of these, but never takes the locks of that
// array's files.
package vfs

import (
	"context"
	"errors"
	"fmt"
	"os"
	"slices"
	"sync/atomic"
	"time"

	lru "github.com/hashicorp/golang-lru/v2"

	"github.com/zarrfs/zarrfs/internal/arrays"
	"github.com/zarrfs/zarrfs/internal/catalog"
	"github.com/zarrfs/zarrfs/internal/locks"
	"github.com/zarrfs/zarrfs/internal/metadata"
	"github.com/zarrfs/zarrfs/internal/view"
	"github.com/zarrfs/zarrfs/internal/view/kinds"
)

const (
	maxBuiltViews = 1024  // remembered beyond those that callers hold
	maxSelections = 256   // likewise
	maxRemembered = 16384 // unreadable arrays that were logged; opens being retried
)

// Config sets up an FS.
type Config struct {
	Views []string // the kinds that a listing shows
	// Shared means that other users come in, so that owners and modes must be the store's.
	Shared bool

	Writable    bool // if the store is
	AllowDelete bool
	AllowGrow   bool
	Template    metadata.Template // of new arrays
}

// FS is one store as a file system. It is safe for concurrent use.
type FS struct {
	cfg     Config
	arrays  *arrays.Store
	catalog *catalog.Catalog
	root    *catalog.Node // as it was at first
	kinds   []view.Kind
	started time.Time
	owner   Owner

	truncated truncatedFiles
	narrowed  narrowed
	abandoned atomic.Pointer[[]loss] // the pending files that Close has ended
	left      []string               // by earlier mounts
	pending   pendingTable
	documents documentTable
	removers  removerTable
	aliases   aliasTable
	locks     locks.Table
	built     *lru.Cache[viewKey, *computed]
	selected  *lru.Cache[viewKey, *computed]
	logged    *lru.Cache[string, struct{}]
	retries   *lru.Cache[retry, uint64] // the generation that was refused
	lookups   *lru.Cache[retry, lookup]

	generation atomic.Uint64
}

// New returns the files of a store, which must outlive them. It reads nothing.
func New(s *arrays.Store, cfg Config) *FS {
	cfg.Writable = cfg.Writable && s.Writable()
	f := &FS{
		cfg:       cfg,
		arrays:    s,
		catalog:   s.Catalog(),
		root:      &catalog.Node{},
		kinds:     kinds.All(),
		started:   time.Now(),
		owner:     Owner{uint32(os.Geteuid()), uint32(os.Getegid())},
		truncated: truncatedFiles{byArray: map[*arrays.Array][]*file{}},
		narrowed:  narrowed{modes: map[string]uint32{}},
		built:     newLRU[viewKey, *computed](maxBuiltViews),
		selected:  newLRU[viewKey, *computed](maxSelections),
		logged:    newLRU[string, struct{}](maxRemembered),
		lookups:   newLRU[retry, lookup](maxRemembered),
		retries:   newLRU[retry, uint64](maxRemembered),
	}
	f.abandoned.Store(new([]loss))
	return f
}

// Prepare precedes a mount. It checks the configuration, reads the root's metadata
// and finds what earlier mounts have left. If the store is empty and may be written,
// it makes the root a group.
func (f *FS) Prepare(ctx context.Context) (err error) {
	if err := f.checkConfig(); err != nil {
		return err
	}
	if f.root, err = f.catalog.Lookup(ctx, ""); err != nil {
		return err
	}
	f.findLeft()
	f.logUnreadable(f.root)
	if f.Writable() && !f.root.IsArray && f.root.Format == 0 {
		return f.startStore(ctx)
	}
	return nil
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
		if !slices.Contains(kinds.Names(), name) {
			return fmt.Errorf("there is no view named %q", name)
		}
	}
	if !f.Writable() {
		return nil
	}
	return f.cfg.Template.Check()
}

func (f *FS) startStore(ctx context.Context) error {
	entries, err := f.catalog.Store().List(ctx, "")
	if err != nil || len(entries) > 0 {
		return err
	}
	_, err = f.catalog.CreateGroup(ctx, "", f.cfg.Template.Format)
	if errors.Is(err, catalog.ErrExists) {
		return nil // Another mount was first.
	}
	return err
}

// Store returns the store that the files show.
func (f *FS) Store() *arrays.Store { return f.arrays }

// Writable reports whether files and names can be changed.
func (f *FS) Writable() bool { return f.cfg.Writable }

// Shared is Config.Shared.
func (f *FS) Shared() bool { return f.cfg.Shared }

// Root returns the top directory.
func (f *FS) Root() *Dir { return f.newDir(f.root) }

// logUnreadable says once why an array has no data files.
func (f *FS) logUnreadable(n *catalog.Node) {
	if n == nil || n.Err == nil || !n.IsArray {
		return
	}
	if seen, _ := f.logged.ContainsOrAdd(n.Path+"\x00"+n.Err.Error(), struct{}{}); !seen {
		f.arrays.Log().Warn("an array cannot be read", "array", displayName(n.Path), "cause", n.Err)
	}
}
