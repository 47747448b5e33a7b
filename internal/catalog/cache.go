package catalog

import (
	"crypto/sha256"
	"math"
	"sync"
	"time"

	"github.com/zarrfs/zarrfs/internal/lru"
	"github.com/zarrfs/zarrfs/internal/store"
)

const (
	// cacheBudget bounds remembered metadata, in bytes. It holds a group of 10,000
	// arrays with a few attributes each.
	cacheBudget = 64 << 20
	// entryCost is what an entry weighs beyond its parsed documents.
	entryCost = 256
	// maxAbsences is how many paths are remembered to hold nothing. There is no end to
	// those: each selection that is opened makes two.
	maxAbsences = 8192
	// remoteLifetime is how long Lookup trusts a node of a remote store.
	remoteLifetime = 5 * time.Second
)

type keyKind uint8

const (
	nodeKey keyKind = iota
	indexKey
	directoriesKey
	listingKey
	namingKey
	warningKey
)

type key struct {
	kind keyKind
	path string
}

// entry is what a path held at some time after asOf. It is immutable.
type entry struct {
	asOf   time.Time
	weight int64
	// large, unless empty, is the one big document behind the entry. While its
	// version stays, a Stat saves reading it again.
	large        string
	largeVersion store.Version

	node   *Node             // nil if there is none
	digest [sha256.Size]byte // of the node's documents

	index    index   // of a v3 group in a remote store, or under an indexKey
	unlisted error   // why there are no directories
	listing  listing // under a directoriesKey too
	named    bool    // a group's arrays name their dimensions
}

func (e *entry) answer(path string) (*Node, error) {
	if e.node == nil {
		return nil, notFound(path)
	}
	return e.node, nil
}

// cache is an LRU of entries within a budget. The newest entry always stays.
type cache struct {
	mu      sync.Mutex
	entries *lru.Cache[key, *entry]
	absent  *lru.Cache[key, key] // the entries that have lately been found to have no node
}

func newCache(budget int64) *cache {
	return &cache{entries: lru.New[key, *entry](budget, math.MaxInt), absent: lru.New[key, key](math.MaxInt64, maxAbsences)}
}

func (c *cache) get(k key) *entry {
	c.mu.Lock()
	defer c.mu.Unlock()
	e, _ := c.entries.Get(k)
	return e
}

// put records what a load found, unless a later answer is known, and returns the
// one that counts. Loads that overlap agree in this way on one Node.
func (c *cache) put(k key, e entry) *entry {
	c.mu.Lock()
	defer c.mu.Unlock()
	if old, ok := c.entries.Get(k); ok {
		if old.asOf.After(e.asOf) {
			return old
		}
		if old.node != nil && e.node != nil && old.digest == e.digest && old.node.IsArray == e.node.IsArray {
			e.node = old.node
		}
	}
	c.insert(k, &e)
	return &e
}

// set records the outcome of our own write.
func (c *cache) set(k key, e entry) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.insert(k, &e)
}

func (c *cache) insert(k key, e *entry) {
	c.entries.Add(k, e, entryCost+int64(len(k.path))+e.weight)
	if c.absent.Remove(k); k.kind == nodeKey && e.node == nil {
		for _, old := range c.absent.Add(k, k, 0) {
			c.entries.Remove(old)
		}
	}
}
