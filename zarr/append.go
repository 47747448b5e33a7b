package zarr

import (
	"context"
	"fmt"

	"github.com/zarrfs/zarrfs/internal/arrays"
)

// Append lengthens the first axis by the whole steps that buf holds in C order, and returns
// the array that ends with them. They go behind whatever other writers have added.
//
// Readers see all of the steps or none, whenever the process dies. After an error nothing
// stays in memory, and nothing was appended unless the message says that it may have been.
func (a *Array) Append(ctx context.Context, buf []byte) (*Array, error) {
	size, step := int64(len(buf)), a.version.StepSize()
	switch {
	case a.node.Array.Type.IsVariable():
		return nil, fmt.Errorf("array %q: %w: its elements have no fixed size", a.Path(), ErrUnsupported)
	case step == 0:
		return nil, a.invalid("the shape %v has no steps to append", a.Shape())
	case size%step != 0:
		return nil, a.invalid("a step has %d bytes, and the buffer's %d are not a whole number of them", step, size)
	}
	grown := a.version
	err := a.store.call(ctx, func() (err error) {
		if err := a.version.CheckWritable(); err != nil {
			return fmt.Errorf("array %q: %w", a.Path(), err)
		}
		if size > 0 {
			grown, err = a.version.NewAppend(true).Commit(ctx, size/step, func(to arrays.Sink) error { return to.WriteAt(buf, 0) })
		}
		return err
	})
	if err != nil {
		return nil, err
	}
	node := *a.node
	node.Array = grown.Meta
	return &Array{store: a.store, node: &node, version: grown}, nil
}
