package metadata

import (
	"bytes"
	"fmt"
	"slices"
	"strings"
)

// ConsolidatedUndotted is where xarray, through zarr-python 2's FSStore with nested keys,
// has left the v2 copy of many published stores.
const ConsolidatedUndotted = "zmetadata"

// Consolidated is the copy of its descendants' metadata that a group keeps. It
// edits text, so whatever it does not change stays byte for byte.
type Consolidated struct {
	format int
	object // of the entries, within the whole document
}

// ParseConsolidated reads a .zmetadata or a group's zarr.json. It returns nil if
// the document holds no copy.
func ParseConsolidated(doc Document) (*Consolidated, error) {
	c, names := &Consolidated{format: 3}, []string{consolidatedV3, "metadata"}
	if doc.Name != NodeV3 {
		c.format, names = 2, names[1:]
	}
	p := newParser(doc.Text)
	for _, name := range names {
		if found, err := p.enter(name); !found {
			return nil, err
		}
	}
	entries, err := p.cut()
	if err != nil {
		return nil, fmt.Errorf("consolidated metadata: %w", err)
	}
	c.object = *entries
	return c, nil
}

// node returns the path of the node that an entry describes.
func (c *Consolidated) node(m member) string {
	if c.format == 2 {
		return Parent(m.name)
	}
	return m.name
}

// Parent returns a key or path without its last part.
func Parent(path string) string { return path[:max(strings.LastIndexByte(path, '/'), 0)] }

// Paths returns the path of each entry's node, relative to the group. They are
// untrusted, and may repeat.
func (c *Consolidated) Paths() []string {
	paths := make([]string, len(c.members))
	for i, m := range c.members {
		paths[i] = c.node(m)
	}
	return paths
}

// Documents returns the entries as they were parsed, each named by the key of its
// original, relative to the group. The keys are untrusted, and may repeat.
func (c *Consolidated) Documents() []Document {
	docs := make([]Document, len(c.members))
	for i, m := range c.members {
		if docs[i] = (Document{m.name, m.value}); c.format == 3 {
			docs[i].Name += "/" + NodeV3
		}
	}
	return docs
}

// NamesArray reports whether a zarr.json says that it is an array's.
func NamesArray(text []byte) bool {
	p := newParser(text)
	if found, _ := p.enter("node_type"); !found {
		return false
	}
	kind, _ := p.value(0, true)
	return kind == "array"
}

// Has reports whether the copy describes the node at path.
func (c *Consolidated) Has(path string) bool {
	return slices.ContainsFunc(c.members, func(m member) bool { return c.node(m) == path })
}

// Remove drops the node at path and all below it.
func (c *Consolidated) Remove(path string) {
	c.members = slices.DeleteFunc(c.members, func(m member) bool {
		return strings.HasPrefix(c.node(m)+"/", path+"/")
	})
}

// RemoveBelow drops all below the node at path.
func (c *Consolidated) RemoveBelow(path string) {
	c.members = slices.DeleteFunc(c.members, func(m member) bool { return strings.HasPrefix(c.node(m), path+"/") })
}

// Set replaces the entries of the node at path with those of its documents that
// are of the copy's format. New ones go beside their siblings: zarr-python loses a
// group's children if they are not adjacent.
func (c *Consolidated) Set(path string, docs []Document) error {
	values, err := c.entriesFor(path, docs)
	if err != nil {
		return err
	}
	at := -1
	for i, m := range c.members {
		if c.node(m) == path {
			at = i
			break
		} else if node := c.node(m); node != "" && Parent(node) == Parent(path) {
			at = i + 1
		}
	}
	if at < 0 {
		at = len(c.members)
	}
	var entries []member
	for _, m := range c.members {
		if c.node(m) == path && values.get(m.name) != nil {
			// An entry that is true keeps its layout.
			if value := values.get(m.name); !isSameText(m.value, value) {
				m.value = value
			}
			entries = append(entries, m)
			values.set(m.name, nil)
		}
	}
	c.members = slices.DeleteFunc(c.members, func(m member) bool { return c.node(m) == path })
	c.members = slices.Insert(c.members, at, append(entries, values.members...)...)
	return nil
}

func isSameText(a, b []byte) bool {
	return bytes.Equal(a, b) || valueOf(b) != nil && bytes.Equal(spelled(valueOf(a)), spelled(valueOf(b)))
}

func (c *Consolidated) entriesFor(path string, docs []Document) (entries object, err error) {
	for _, doc := range docs {
		if (doc.Name == NodeV3) != (c.format == 3) {
			continue
		}
		p := newParser(doc.Text)
		value := bytes.TrimSpace(doc.Text[p.at:])
		if _, err := p.document(consolidatedV3); err != nil {
			return entries, fmt.Errorf("%s of %q: %w", doc.Name, path, err)
		}
		name := path
		if c.format == 2 {
			name = strings.TrimPrefix(path+"/"+doc.Name, "/")
		} else if textAt(value, consolidatedV3, "metadata") != nil {
			// The outer copy has these entries itself, and nothing would keep a third true.
			value = withText(value, []byte("{}"), consolidatedV3, "metadata")
		}
		entries.members = append(entries.members, member{name: name, before: slices.Concat([]byte("\n    "), strict(name), []byte(": ")), value: value})
	}
	return entries, nil
}
