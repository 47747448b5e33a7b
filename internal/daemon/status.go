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

	Counters
	CacheBytes  int64 `json:"cache_bytes" help:"Decoded bytes in the cache."`
	CacheBudget int64 `json:"cache_budget_bytes" help:"The value of --cache."`
	DirtyBytes  int64 `json:"dirty_bytes" help:"Written bytes that are not in the store yet."`
	DirtyBudget int64 `json:"dirty_budget_bytes" help:"The value of --dirty."`
	Goroutines  int64 `json:"goroutines" help:"Goroutines in the daemon."`

	GPU      offload.Status `json:"gpu"`
	Errors   []string       `json:"errors"`
	Unsaved  []string       `json:"unsaved"`
	Warnings []string       `json:"warnings"`
}

// Counters is stats.Counters at one moment.
type Counters struct {
	BytesServed     int64 `json:"bytes_served" help:"Bytes that programs read."`
	BytesFetched    int64 `json:"bytes_fetched" help:"Encoded bytes read from the store."`
	BytesDecodedCPU int64 `json:"bytes_decoded_cpu" help:"Bytes that the CPU decoded."`
	BytesDecodedGPU int64 `json:"bytes_decoded_gpu" help:"Bytes that the GPU decoded."`
	BytesDownloaded int64 `json:"bytes_downloaded" help:"Decoded bytes copied from the GPU to the host."`
	BytesUploaded   int64 `json:"bytes_uploaded" help:"Decoded bytes copied from the host to the GPU."`
	BytesDelivered  int64 `json:"bytes_delivered" help:"Bytes placed in programs' GPU memory."`
	BytesWritten    int64 `json:"bytes_written" help:"Bytes that programs wrote."`
	BytesEncodedCPU int64 `json:"bytes_encoded_cpu" help:"Bytes that the CPU encoded."`
	BytesEncodedGPU int64 `json:"bytes_encoded_gpu" help:"Bytes that the GPU encoded."`
	BytesSpilled    int64 `json:"bytes_spilled" help:"Bytes written to the scratch directory."`
	ErrorCount      int64 `json:"error_count" help:"Failures, repeats included."`
}

// Snapshot reads the counters.
func Snapshot(c *stats.Counters) Counters {
	return Counters{
		BytesServed:     c.BytesServed.Load(),
		BytesFetched:    c.BytesFetched.Load(),
		BytesDecodedCPU: c.BytesDecodedCPU.Load(),
		BytesDecodedGPU: c.BytesDecodedGPU.Load(),
		BytesDownloaded: c.BytesDownloaded.Load(),
		BytesUploaded:   c.BytesUploaded.Load(),
		BytesDelivered:  c.BytesDelivered.Load(),
		BytesWritten:    c.BytesWritten.Load(),
		BytesEncodedCPU: c.BytesEncodedCPU.Load(),
		BytesEncodedGPU: c.BytesEncodedGPU.Load(),
		BytesSpilled:    c.BytesSpilled.Load(),
		ErrorCount:      c.ErrorCount.Load(),
	}
}
