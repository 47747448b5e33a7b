// Package stats holds what a mount reports about itself: counters, and the most
// recent errors. Everything here is safe for concurrent use.
package stats

import (
	"slices"
	"sync"
	"sync/atomic"
)

const maxErrors = 100

// Counters is shared by every layer of one mount. The zero value is ready.
type Counters struct {
	BytesServed     atomic.Int64 // read by programs
	BytesFetched    atomic.Int64 // encoded, from the store
	BytesDecodedCPU atomic.Int64
	BytesDecodedGPU atomic.Int64
	BytesDownloaded atomic.Int64 // decoded bytes copied from the GPU to the host
	BytesUploaded   atomic.Int64 // decoded bytes copied from the host to the GPU
	BytesDelivered  atomic.Int64 // placed in a program's GPU memory
	BytesWritten    atomic.Int64 // written by programs
	BytesEncodedCPU atomic.Int64 // counted before encoding
	BytesEncodedGPU atomic.Int64
	BytesSpilled    atomic.Int64 // written to the scratch directory
	ErrorCount      atomic.Int64

	mu     sync.Mutex
	errors []string
}

// Fail records an error and reports whether it is news. Callers log only news,
// because the kernel retries a failed read page by page.
func (c *Counters) Fail(err error) bool {
	c.ErrorCount.Add(1)
	text := err.Error()
	c.mu.Lock()
	defer c.mu.Unlock()
	if slices.Contains(c.errors, text) {
		return false
	}
	if len(c.errors) == maxErrors {
		c.errors = slices.Delete(c.errors, 0, 1)
	}
	c.errors = append(c.errors, text)
	return true
}

// Errors returns the most recent distinct errors, oldest first. It is never nil.
func (c *Counters) Errors() []string {
	c.mu.Lock()
	defer c.mu.Unlock()
	return append([]string{}, c.errors...)
}
