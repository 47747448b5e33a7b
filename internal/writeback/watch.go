package writeback

import (
	"context"
	"fmt"
	"sync"
	"time"

	"github.com/zarrfs/zarrfs/internal/zarr"
)

// maxCheckAge is how long one look at the metadata vouches for commits that were
// asked for before it.
const maxCheckAge = 250 * time.Millisecond

// watch notices when another program changes an array's metadata. Concurrent
// commits share its looks, so a remote store is not asked once for each chunk.
type watch struct {
	meta    *zarr.Array
	current func(context.Context) (*zarr.Array, error)

	mu      sync.Mutex // held during a look
	started time.Time  // of the latest look
	shape   []int64
	err     error
}

// check returns the array's shape as a look that began after a given time found
// it, or ErrStale.
func (w *watch) check(ctx context.Context, after time.Time) ([]int64, error) {
	if w.current == nil {
		return w.meta.Shape, nil
	}
	if oldest := time.Now().Add(-maxCheckAge); after.Before(oldest) {
		after = oldest
	}
	w.mu.Lock()
	defer w.mu.Unlock()
	if !w.started.After(after) {
		started := time.Now()
		shape, err := w.look(ctx)
		if ctx.Err() != nil {
			return nil, ctx.Err()
		}
		w.started, w.shape, w.err = started, shape, err
	}
	return w.shape, w.err
}

func (w *watch) look(ctx context.Context) ([]int64, error) {
	now, err := w.current(ctx)
	switch {
	case err != nil:
		return nil, err
	case now == nil:
		return nil, fmt.Errorf("%w: it is gone", ErrStale)
	case len(now.Shape) != len(w.meta.Shape) || !w.meta.SameLayout(now):
		return nil, fmt.Errorf("%w: its type, grid or codecs differ", ErrStale)
	}
	for i, length := range w.meta.Shape {
		if now.Shape[i] < length {
			return nil, fmt.Errorf("%w: it shrank from %v to %v", ErrStale, w.meta.Shape, now.Shape)
		}
	}
	return now.Shape, nil
}
