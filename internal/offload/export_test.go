package offload

import "testing"

// OneJobABatch keeps one job's failure from hiding the outcome of another.
func OneJobABatch(t *testing.T) {
	t.Helper()
	usual := maxBatchJobs
	maxBatchJobs = 1
	t.Cleanup(func() { maxBatchJobs = usual })
}
