package view

import (
	"context"
	"fmt"
	"log/slog"
	"strings"

	"github.com/zarrfs/zarrfs/internal/catalog"
	"github.com/zarrfs/zarrfs/internal/store"
)

// OmittedAttribute is the name under which a view lists its Omissions.
const OmittedAttribute = "zarrfs_omitted"

// maxLogged is the most omissions of one file that get a log line each.
const maxLogged = 100

// Omissions records what a view cannot show.
type Omissions struct{ lines []string }

// Node records that an array or a group, or parts of it, are left out or altered.
func (o *Omissions) Node(n *catalog.Node, reasons ...error) {
	path := "/" + n.Path
	if n.IsArray && n.Path == "" {
		path += n.Name()
	}
	for _, why := range reasons {
		o.lines = append(o.lines, fmt.Sprintf("%q: %v", path, why))
	}
}

// Attribute records that an attribute is left out.
func (o *Omissions) Attribute(n *catalog.Node, name string, why error) {
	o.Node(n, fmt.Errorf("attribute %.300q: %w", name, why))
}

// String returns the omissions a line each, for the file's own metadata.
func (o *Omissions) String() string { return strings.Join(o.lines, "\n") }

// Report is String for the file of one kind in dir. It also tells the log, or
// else group.json, if that is what the file is being built for.
func (o *Omissions) Report(env Env, dir *catalog.Node, kind string) string {
	if env.omitted != nil {
		*env.omitted = o.lines
		return o.String()
	}
	log := env.Log.With("file", store.Join(dir.Path, "group."+kind))
	for _, line := range o.lines[:min(len(o.lines), maxLogged)] {
		log.Warn("left out of a view", "what", line)
	}
	if more := len(o.lines) - maxLogged; more > 0 {
		log.Warn("more is left out of a view; its attribute "+OmittedAttribute+" names it all", "count", more)
	}
	return o.String()
}

// OnlyOmissions reports whether the file that is being built will never be read.
func (env Env) OnlyOmissions() bool { return env.omitted != nil }

// Omitted returns what each of some views of a group leaves out, by the name of its
// file. A directory that can never be listed has no such views, and so no omissions.
func Omitted(ctx context.Context, env Env, dir *catalog.Node, kinds []Kind) (map[string][]string, error) {
	tree, err := Explore(ctx, env, dir)
	if err != nil && !MayPass(ctx, env.Catalog, err) {
		return nil, nil
	} else if err != nil {
		return nil, err
	}
	byFile := map[string][]string{}
	for _, kind := range kinds {
		var lines []string
		env.tree, env.omitted, env.Log = tree, &lines, slog.New(slog.DiscardHandler)
		if _, err := kind.Build(ctx, env, dir); err != nil {
			return nil, err
		}
		if len(lines) > 0 {
			byFile["group."+kind.Name] = lines
		}
	}
	return byFile, nil
}
