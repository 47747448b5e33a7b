// Package stats holds what a mount reports about itself: counters, and the most
// recent errors and advice. Everything here is safe for concurrent use.
package stats

import (
	"reflect"
	"slices"
	"sync"
	"sync/atomic"
)

const maxRecent = 100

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

	errors, advice recent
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
	return c.errors.add(err.Error())
}

// Errors returns the most recent distinct errors, oldest first. It is never nil.
func (c *Counters) Errors() []string { return c.errors.all() }

// Advise records how a user could do better.
func (c *Counters) Advise(text string) { c.advice.add(text) }

// Advice is to Advise what Errors is to Fail.
func (c *Counters) Advice() []string { return c.advice.all() }

// recent is the latest distinct lines.
type recent struct {
	mu    sync.Mutex
	lines []string
}

func (r *recent) add(line string) (isNew bool) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if slices.Contains(r.lines, line) {
		return false
	}
	if len(r.lines) == maxRecent {
		r.lines = slices.Delete(r.lines, 0, 1)
	}
	r.lines = append(r.lines, line)
	return true
}

func (r *recent) all() []string {
	r.mu.Lock()
	defer r.mu.Unlock()
	return append([]string{}, r.lines...)
}
