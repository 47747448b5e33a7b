package fetch

import (
	"cmp"
	"errors"
	"fmt"

	"github.com/zarrfs/zarrfs/internal/chain"
	"github.com/zarrfs/zarrfs/internal/store"
)

// ErrCorrupt means that stored bytes are not what the array's metadata says.
var ErrCorrupt = errors.New("damaged data")

// corruptError is ErrCorrupt in a cause's own words.
type corruptError struct{ error }

func (e corruptError) Unwrap() []error { return []error{e.error, ErrCorrupt} }

// Corrupt marks an error, if there is one, as ErrCorrupt, unless no decoder could be run.
func Corrupt(err error) error {
	if err == nil || errors.Is(err, chain.ErrUnavailable) {
		return err
	}
	return corruptError{err}
}

// ChunkError is a failure to read one chunk.
type ChunkError struct {
	Array, Key string
	Slot       int // in the shard, or -1
	Err        error
}

func (e *ChunkError) Error() string {
	name := cmp.Or(e.Array, "array")
	if e.Slot >= 0 {
		return fmt.Sprintf("array %q: shard %q, chunk %d: %v", name, e.Key, e.Slot, e.Err)
	}
	return fmt.Sprintf("array %q: chunk %q: %v", name, e.Key, e.Err)
}

func (e *ChunkError) Unwrap() error { return e.Err }

// ChunkError names the chunk that err is about.
func (a *Source) ChunkError(chunk int64, err error) *ChunkError {
	object, slot := a.Meta.Locate(chunk)
	if a.Meta.Sharding == nil {
		slot = -1
	}
	if errors.Is(err, store.ErrTooLarge) || errors.Is(err, store.ErrRange) {
		err = Corrupt(err)
	}
	return &ChunkError{Array: a.Path, Key: a.Key(object), Slot: slot, Err: err}
}
