package metadata

import (
	"bytes"
	"strconv"
)

// Texts holds the documents of one node by name, to be edited. An edit replaces a
// text and never changes its bytes, so a shallow copy keeps the old state.
type Texts map[string][]byte

// SetLength changes the length of an array's first axis.
func (t Texts) SetLength(length int64) {
	name := ArrayV2
	if t[NodeV3] != nil {
		name = NodeV3
	}
	shape := textAt(t[name], "shape")
	if axes, _ := items(shape); len(axes) > 0 {
		shape = bytes.Replace(shape, axes[0], strconv.AppendInt(nil, length, 10), 1)
		t[name] = withText(t[name], shape, "shape")
	}
}
