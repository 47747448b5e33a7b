package daemon

import (
	"github.com/zarrfs/zarrfs/internal/offload"
	"github.com/zarrfs/zarrfs/internal/stats"
)

// Status is the answer to `zarrfs status`. Its JSON names are a public
// interface. A field with a help tag is also a metric.
type Status struct {
	Store      string `json:"store"`
	MountPoint string `json:"mount_point"`
	Writable   bool   `json:"writable"`
	Version    string `json:"version"`
	PID        int    `json:"pid"`
	Log        string `json:"log"`     // "" for standard error
	Metrics    string `json:"metrics"` // URL, or ""

	stats.Snapshot
	CacheBytes  int64 `json:"cache_bytes" help:"Decoded bytes in the cache."`
	CacheBudget int64 `json:"cache_budget_bytes" help:"The value of --cache."`
	DirtyBytes  int64 `json:"dirty_bytes" help:"Written bytes that are not in the store yet."`
	DirtyBudget int64 `json:"dirty_budget_bytes" help:"The value of --dirty."`
	Goroutines  int64 `json:"goroutines" help:"Goroutines in the daemon."`

	GPU      offload.Status `json:"gpu"`
	Errors   []string       `json:"errors"`
	Unsaved  []string       `json:"unsaved"`
	Warnings []string       `json:"warnings"`
	Advice   []string       `json:"advice"`
}
