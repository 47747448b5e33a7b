// Package cache keeps decoded chunks in memory, within a budget, and drops those that
// were used least recently.
//
// A store that is opened without a cache gets one of its own. Make one yourself to
// choose its size, or to let several stores share one budget:
//
//	c, err := cache.New(cache.Config{Budget: 2 << 30})
//	defer c.Close()
//	a, err := zarr.Open(ctx, "a.zarr", zarr.WithCache(c))
//	b, err := zarr.Open(ctx, "b.zarr", zarr.WithCache(c))
//
// Stores that share a cache never get each other's bytes, whatever their arrays are
// named. Its memory lies outside Go's heap, and is taken only as it is used.
//
// A GPU decodes into a cache of its own; see package gpu.
package cache

import (
	"cmp"
	"log/slog"

	"github.com/zarrfs/zarrfs/internal/arrayio"
	"github.com/zarrfs/zarrfs/internal/arrays"
	"github.com/zarrfs/zarrfs/internal/budget"
)

// Config sets up a Cache. The zero value chooses defaults.
type Config struct {
	// Budget is in bytes. The default is a quarter of RAM, and at most 6 GiB.
	Budget int64
	// Scratch is a directory for what a scan needs at once, where that exceeds the
	// budget. The default is $TMPDIR, or /var/tmp.
	Scratch string
	// Log is told when the budget slows reads down. The default is silence.
	Log *slog.Logger
}

// Cache is safe for concurrent use. Only New and package gpu make one.
type Cache arrayio.Engine

// New returns an empty Cache, which the caller closes.
func New(cfg Config) (*Cache, error) {
	b, err := budget.Plan(budget.Wish{Cache: cfg.Budget})
	if err != nil {
		return nil, err
	}
	e, err := arrayio.NewEngine(arrayio.Config{
		Device: arrayio.CPU, CacheBytes: b.Cache, Scratch: cmp.Or(cfg.Scratch, arrays.DefaultScratch()), Log: cfg.Log,
	})
	return (*Cache)(e), err
}

// Budget returns how many bytes the Cache may hold.
func (c *Cache) Budget() int64 { return (*arrayio.Engine)(c).Config().CacheBytes }

// Used returns how many it holds now.
func (c *Cache) Used() int64 { return (*arrayio.Engine)(c).CacheBytes() }

// Close frees the Cache once the stores that use it have closed too. No other store
// can be opened with it.
func (c *Cache) Close() error { return (*arrayio.Engine)(c).Close() }
