// Package catalog finds the groups and arrays of a store, and creates, edits
// and deletes them. It owns every read and write of metadata objects.
//
// A node's own metadata always beats a consolidated copy, which serves only to
// list a store that has no listing. A broken array never affects its siblings.
// A store's failure is never taken for absence, and never remembered.
//
// Lock order: Draft.mu, claim.mu, then Catalog.mu or the cache's. Only the
// first two are held during I/O.
package catalog

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"log/slog"
	"strings"
	"sync"
	"time"

	"github.com/zarrfs/zarrfs/internal/metadata"
	"github.com/zarrfs/zarrfs/internal/store"
)

// MaxDepth is how deeply groups may nest.
const MaxDepth = 64

var (
	// ErrExists means that the path is already in use.
	ErrExists = errors.New("already exists")
	// ErrNotEmpty means that a group still has children.
	ErrNotEmpty = errors.New("the group is not empty")
)

// Node is a group, an array, or a plain directory that leads to either. It is
// immutable, and the Catalog returns the same pointer while the stored
// metadata is unchanged, as long as it remembers the node.
type Node struct {
	Path       string // key prefix; "" is the root
	IsArray    bool
	Format     int // 2 or 3; 0 for a plain directory
	Attributes metadata.Attributes
	Modified   time.Time
	// Array is nil for a group, and for an array that cannot be read: Err says why.
	// A group with an Err has broken metadata, but its children are sound.
	Array   *metadata.Array
	Err     error
	Summary metadata.Summary // of an array
	Part    *Part            // nil in every node that the Catalog gives
}

func newNode(path string, m metadata.Metadata, modified time.Time) *Node {
	return &Node{
		Path: path, IsArray: !m.IsGroup, Format: m.Format, Attributes: m.Attributes, Modified: modified,
		Array: m.Array, Err: m.Err, Summary: m.Summary,
	}
}

// Name returns the last part of the path. An array at the root is named "array".
func (n *Node) Name() string {
	if n.Path == "" && n.IsArray {
		return "array"
	}
	return baseName(n.Path)
}

func baseName(path string) string { return path[strings.LastIndexByte(path, '/')+1:] }

// ancestors returns the paths above path, root first.
func ancestors(path string) []string {
	if path == "" {
		return nil
	}
	parent := metadata.Parent(path)
	return append(ancestors(parent), parent)
}

// relative returns path as seen from one of its ancestors, or from itself.
func relative(ancestor, path string) string { return strings.TrimPrefix(path[len(ancestor):], "/") }

// Catalog is the hierarchy of one store. It is safe for concurrent use.
type Catalog struct {
	// These may be set before the first use.
	TransposedShards metadata.ShardLayout
	Admit            func(*metadata.Array) error // refuses an array, stored or new, that the caller cannot serve
	TTL              time.Duration               // for which the store's answers are trusted

	store  store.Store
	remote bool
	log    *slog.Logger
	cache  *cache
	id     string // tells our claims from those of other catalogs
	now    func() time.Time
	// observer is set before any other use.
	observer func(path string, n *Node, asOf time.Time)

	mu      sync.Mutex
	claimed map[string]bool // paths
	changed time.Time       // see noteChange
	witness string          // see isAbsent
}

// New returns a Catalog. It reads nothing.
func New(s store.Store, log *slog.Logger) *Catalog {
	if log == nil {
		log = slog.New(slog.DiscardHandler)
	}
	return &Catalog{
		store: s, remote: s.Traits().Remote, log: log, cache: newCache(cacheBudget),
		id: rand.Text(), now: time.Now, claimed: map[string]bool{},
	}
}

// IsDistant reports whether each node's metadata costs a request to a server.
func (c *Catalog) IsDistant() bool { return c.remote && !c.store.Traits().Indexed }

// Store returns the underlying store.
func (c *Catalog) Store() store.Store { return c.store }

// Observe has a function told, before the caller that asked, whatever the store is
// found to hold at a path: a node, or nil. The look began at the time asOf. Calls
// may come out of order, and must not block.
func (c *Catalog) Observe(observer func(path string, n *Node, asOf time.Time)) { c.observer = observer }

// Lookup returns the node at a path, or store.ErrNotFound, without listing its
// siblings. The answer may be a moment old, or as old as the TTL, unless the context is
// from Since or Fresh. The root of an empty store is a plain directory.
func (c *Catalog) Lookup(ctx context.Context, path string) (*Node, error) {
	return c.lookup(ctx, path, 0)
}

// Refresh is Lookup with an answer that is no older than the call, whatever the TTL.
func (c *Catalog) Refresh(ctx context.Context, path string) (*Node, error) {
	e, err := c.refresh(ctx, path, 0)
	if err != nil {
		return nil, err
	}
	return e.answer(path)
}

// lookup takes the format that the node probably has, or zero.
func (c *Catalog) lookup(ctx context.Context, path string, likely int) (*Node, error) {
	e, err := c.find(ctx, path, likely)
	if err != nil {
		return nil, err
	}
	return e.answer(path)
}

func (c *Catalog) find(ctx context.Context, path string, likely int) (*entry, error) {
	if e := c.cache.get(key{nodeKey, path}); e != nil && (c.trusts(ctx, e, c.lifetime(e)) || c.isListed(ctx, path, e)) {
		return e, nil
	}
	return c.refresh(ctx, path, likely)
}

func (c *Catalog) refresh(ctx context.Context, path string, likely int) (*entry, error) {
	if store.CheckPrefix(path) != nil {
		return &entry{}, nil
	}
	if strings.Count(path, "/") >= MaxDepth {
		return nil, tooDeep(path)
	}
	asOf := c.now()
	e, err := c.load(ctx, path, likely)
	if err != nil {
		return nil, err
	}
	e.asOf = asOf
	latest := c.cache.put(key{nodeKey, path}, e)
	if c.observer != nil {
		c.observer(path, latest.node, latest.asOf)
	}
	return latest, nil
}

func notFound(path string) error { return fmt.Errorf("%q: %w", path, store.ErrNotFound) }

func tooDeep(path string) error {
	return fmt.Errorf("%.100q: groups nest deeper than the limit of %d", path, MaxDepth)
}

// warnOnce logs a fault of the store, unless the cache recalls doing so.
func (c *Catalog) warnOnce(path, message string, args ...any) {
	if k := (key{warningKey, path + "\x00" + message}); c.cache.get(k) == nil {
		c.cache.put(k, entry{})
		c.log.Warn(message, append([]any{"path", path}, args...)...)
	}
}
