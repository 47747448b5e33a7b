// Package stats holds what a mount reports about itself: counters, and the most
// recent errors. Everything here is safe for concurrent use.
package stats

import (
	"reflect"
	"slices"
	"sync"
	"sync/atomic"
)

const maxErrors = 100

// list is every counter. The JSON names are status fields and, with the help texts,
// metrics: both are a public interface. Bytes that are encoded count before encoding.
type list[N any] struct {
	BytesServed     N `json:"bytes_served" help:"Bytes that programs read."`
	BytesFetched    N `json:"bytes_fetched" help:"Encoded bytes read from the store."`
	BytesDecodedCPU N `json:"bytes_decoded_cpu" help:"Bytes that the CPU decoded."`
	BytesDecodedGPU N `json:"bytes_decoded_gpu" help:"Bytes that the GPU decoded."`
	BytesDownloaded N `json:"bytes_downloaded" help:"Decoded bytes copied from the GPU to the host."`
	BytesUploaded   N `json:"bytes_uploaded" help:"Decoded bytes copied from the host to the GPU."`
	BytesDelivered  N `json:"bytes_delivered" help:"Bytes placed in programs' GPU memory."`
	BytesWritten    N `json:"bytes_written" help:"Bytes that programs wrote."`
	BytesEncodedCPU N `json:"bytes_encoded_cpu" help:"Bytes that the CPU encoded."`
	BytesEncodedGPU N `json:"bytes_encoded_gpu" help:"Bytes that the GPU encoded."`
	BytesSpilled    N `json:"bytes_spilled" help:"Bytes written to the scratch directory."`
	ErrorCount      N `json:"error_count" help:"Failures, repeats included."`
}

// Snapshot is the counters at one moment.
type Snapshot list[int64]

// Counters is shared by every layer of one mount. The zero value is ready.
type Counters struct {
	list[atomic.Int64]

	mu     sync.Mutex
	errors []string
}

// Snapshot reads the counters.
func (c *Counters) Snapshot() (s Snapshot) {
	from, to := reflect.ValueOf(&c.list).Elem(), reflect.ValueOf(&s).Elem()
	for i := range to.NumField() {
		to.Field(i).SetInt(from.Field(i).Addr().Interface().(*atomic.Int64).Load())
	}
	return s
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
