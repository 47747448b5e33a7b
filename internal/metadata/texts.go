package metadata

import (
	"bytes"
	"strconv"
)

// Texts holds the documents of one node by name, to be edited. An edit replaces a
// text and never changes its bytes, so a shallow copy keeps the old state.
type Texts map[string][]byte

func (t Texts) arrayDocument() string {
	if t[NodeV3] != nil {
		return NodeV3
	}
	return ArrayV2
}

// attributes returns the text of the node's attributes, or nil.
func (t Texts) attributes() []byte {
	if t[NodeV3] != nil {
		return textAt(t[NodeV3], "attributes")
	}
	return t[AttributesV2]
}

// set puts a value at a route in one document. Nil removes it.
func (t Texts) set(document string, value []byte, route ...string) {
	if text := withText(t[document], value, route...); text != nil {
		t[document] = text
	}
}

// setAttribute is set for a route that starts at the node's attributes.
func (t Texts) setAttribute(value []byte, route ...string) {
	if t[NodeV3] != nil {
		t.set(NodeV3, value, append([]string{"attributes"}, route...)...)
	} else {
		t.set(AttributesV2, value, route...)
	}
}

// SetLength changes the length of an array's first axis.
func (t Texts) SetLength(length int64) {
	name := t.arrayDocument()
	shape := textAt(t[name], "shape")
	if axes, _ := items(shape); len(axes) > 0 {
		shape = bytes.Replace(shape, axes[0], strconv.AppendInt(nil, length, 10), 1)
		t[name] = withText(t[name], shape, "shape")
	}
}
