package view

import (
	"context"
	"encoding/json"
	"fmt"
	"log/slog"
	"strings"

	"github.com/zarrfs/zarrfs/internal/catalog"
	"github.com/zarrfs/zarrfs/internal/metadata"
	"github.com/zarrfs/zarrfs/internal/store"
)

// Always is the Applies of a file that every directory has.
func Always(*catalog.Node) bool { return true }

// Members returns the nodes in a directory, sorted by name. A store that is one
// array is shown as a directory that holds just it.
func Members(ctx context.Context, c *catalog.Catalog, dir *catalog.Node) ([]*catalog.Node, error) {
	if dir.IsArray {
		return []*catalog.Node{dir}, nil
	}
	return c.Children(ctx, dir.Path)
}

// GroupAttributes returns a directory's attributes, or why they are unknown. The
// one that stands for a root array has none: they are the array's.
func GroupAttributes(dir *catalog.Node) (metadata.Attributes, error) {
	switch {
	case dir.IsArray:
		return nil, nil
	case dir.Attributes == nil && dir.Err != nil:
		return nil, fmt.Errorf("the attributes of group %q cannot be read: %w", displayPath(dir), dir.Err)
	}
	return dir.Attributes, nil
}

// OmittedAttribute is the attribute in which a view of a group lists its Omissions.
const OmittedAttribute = "zarrfs_omitted"

// maxLogged is the most omissions of one file that get a log line each.
const maxLogged = 100

// Omissions records what a view of a group cannot show.
type Omissions struct{ lines []string }

// Node records that an array or a group is left out or altered.
func (o *Omissions) Node(n *catalog.Node, why error) {
	o.lines = append(o.lines, fmt.Sprintf("%q: %v", displayPath(n), why))
}

// Attribute records that an attribute is left out.
func (o *Omissions) Attribute(n *catalog.Node, name string, why error) {
	o.Node(n, fmt.Errorf("attribute %.300q: %w", name, why))
}

// Report logs the omissions of the file of one kind in dir, and returns them a
// line each. There are none if it returns "".
func (o *Omissions) Report(log *slog.Logger, dir *catalog.Node, kind string) string {
	log = log.With("file", store.Join(dir.Path, "group."+kind))
	for _, line := range o.lines[:min(len(o.lines), maxLogged)] {
		log.Warn("left out of a view", "what", line)
	}
	if more := len(o.lines) - maxLogged; more > 0 {
		log.Warn("more is left out of a view; its attribute "+OmittedAttribute+" names it all", "count", more)
	}
	return strings.Join(o.lines, "\n")
}

func displayPath(n *catalog.Node) string {
	if n.IsArray && n.Path == "" {
		return "/" + n.Name()
	}
	return "/" + n.Path
}

// JSONText returns an attribute's value as strict JSON, for formats that have
// no type for it.
func JSONText(value any) (string, error) {
	// Attributes knows how to spell NaN, so the value borrows one's braces.
	object, err := metadata.Attributes{{Value: value}}.MarshalJSON()
	if err != nil {
		return "", err
	}
	var members map[string]json.RawMessage
	err = json.Unmarshal(object, &members)
	return string(members[""]), err
}
