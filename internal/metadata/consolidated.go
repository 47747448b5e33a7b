package metadata

import (
	"bytes"
	"fmt"
	"slices"
	"strings"
)

// Consolidated is the copy of its descendants' metadata that a group keeps. It
// edits text, so whatever it does not change stays byte for byte.
type Consolidated struct {
	format     int
	head, tail []byte // the document around the entries
	entries    []member
}

// member is one member of a JSON object.
type member struct {
	name    string
	text    []byte // all between the commas or braces around it, but the space before the last brace
	valueAt int    // in the document
	value   []byte
}

// members lists the object that starts at p.at, and returns where its members
// start and end.
func (p *parser) members() (list []member, start, end int, err error) {
	p.skipSpace()
	start = p.at + len("{")
	end = start
	from := start
	err = p.sequence("{", "}", func() error {
		if len(list) > 0 {
			list[len(list)-1].text = p.text[from : p.at-len(",")]
			from = p.at
		}
		name, err := p.name(true)
		if err != nil {
			return err
		}
		valueAt := p.at
		_, err = p.value(0, false)
		end = p.at
		list = append(list, member{name, p.text[from:end], valueAt, bytes.TrimSpace(p.text[valueAt:end])})
		return err
	})
	return list, start, end, err
}

// enter moves to the value of a member of the object at p.at, and reports
// whether there is one other than null.
func (p *parser) enter(name string) (bool, error) {
	list, _, _, err := p.members()
	for _, m := range slices.Backward(list) {
		if err == nil && m.name == name {
			p.at = m.valueAt
			return !p.take("null"), nil
		}
	}
	return false, err
}

// ParseConsolidated reads a .zmetadata or a group's zarr.json. It returns nil if
// the document holds no copy.
func ParseConsolidated(doc Document) (*Consolidated, error) {
	c, names := &Consolidated{format: 3}, []string{consolidatedV3, "metadata"}
	if doc.Name == ConsolidatedV2 {
		c.format, names = 2, names[1:]
	}
	p := newParser(doc.Text)
	for _, name := range names {
		if found, err := p.enter(name); !found {
			return nil, err
		}
	}
	entries, start, end, err := p.members()
	if err != nil {
		return nil, fmt.Errorf("consolidated metadata: %w", err)
	}
	c.head, c.entries, c.tail = doc.Text[:start], entries, doc.Text[end:]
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
	paths := make([]string, len(c.entries))
	for i, m := range c.entries {
		paths[i] = c.node(m)
	}
	return paths
}

// Documents returns the entries as they were parsed, each named by the key of its
// original, relative to the group. The keys are untrusted, and may repeat.
func (c *Consolidated) Documents() []Document {
	docs := make([]Document, len(c.entries))
	for i, m := range c.entries {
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
	return slices.ContainsFunc(c.entries, func(m member) bool { return c.node(m) == path })
}

// Remove drops the node at path and all below it.
func (c *Consolidated) Remove(path string) {
	c.entries = slices.DeleteFunc(c.entries, func(m member) bool {
		return strings.HasPrefix(c.node(m)+"/", path+"/")
	})
}

// Set replaces the entries of the node at path with those of its documents
// that are of the copy's format. They go beside their siblings: zarr-python
// loses a group's children if they are not adjacent.
func (c *Consolidated) Set(path string, docs []Document) error {
	var added []member
	for _, doc := range docs {
		if (doc.Name == NodeV3) != (c.format == 3) {
			continue
		}
		p := newParser(doc.Text)
		value := bytes.TrimSpace(doc.Text[p.at:])
		if _, err := p.document(consolidatedV3); err != nil {
			return fmt.Errorf("%s of %q: %w", doc.Name, path, err)
		}
		name := path
		if c.format == 2 {
			name += "/" + doc.Name
		}
		added = append(added, member{name: name, text: slices.Concat([]byte("\n    "), strict(name), []byte(": "), value)})
	}
	c.entries = slices.DeleteFunc(c.entries, func(m member) bool { return c.node(m) == path })
	at := len(c.entries)
	for i, m := range c.entries {
		if node := c.node(m); node != "" && Parent(node) == Parent(path) {
			at = i + 1
		}
	}
	c.entries = slices.Insert(c.entries, at, added...)
	return nil
}

// Text returns the whole document.
func (c *Consolidated) Text() []byte {
	texts := make([][]byte, len(c.entries))
	for i, m := range c.entries {
		texts[i] = m.text
	}
	return slices.Concat(c.head, bytes.Join(texts, []byte(",")), c.tail)
}
