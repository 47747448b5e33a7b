package consolidated

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"path"
	"slices"

	"github.com/zarrfs/zarrfs/internal/metadata"
	"github.com/zarrfs/zarrfs/internal/store"
)

var errNoCopy = errors.New("there is no consolidated metadata: write it with zarr.consolidate_metadata, or leave out --consolidated")

// contents is one version of the copy.
type contents struct {
	source    string // its key
	info      store.Info
	documents map[string][]byte
	keys      []string // of documents, sorted
	arrays    map[string]*array
}

// array is one that the copy names.
type array struct {
	document string // the key of its own metadata
	check    store.Recheck
}

// load takes a v2 copy only if the root is no v3 node: a conversion leaves it behind.
func load(ctx context.Context, s store.Store) (*contents, error) {
	var (
		source string
		text   []byte
		info   store.Info
		err    error
	)
	for _, source = range []string{metadata.NodeV3, metadata.ConsolidatedV2, metadata.ConsolidatedUndotted} {
		text, info, err = s.Get(ctx, source, store.Request{Limit: metadata.MaxDocumentSize})
		// A bucket that may not be listed denies what it lacks.
		if denied := s.Traits().Remote && errors.Is(err, fs.ErrPermission); !denied && !errors.Is(err, store.ErrNotFound) {
			break
		}
	}
	if errors.Is(err, store.ErrNotFound) {
		return nil, errNoCopy
	} else if err != nil {
		return nil, err
	}
	copied, err := metadata.ParseConsolidated(metadata.Document{Name: source, Text: text})
	if err != nil {
		return nil, fmt.Errorf("%s: %w", source, err)
	} else if copied == nil {
		return nil, errNoCopy
	}
	c := &contents{source: source, info: info, documents: map[string][]byte{}, arrays: map[string]*array{}}
	for _, d := range copied.Documents() {
		if store.CheckKey(d.Name) != nil || !store.IsMetadata(d.Name) {
			continue
		}
		c.documents[d.Name] = d.Text
		if name := path.Base(d.Name); name == metadata.ArrayV2 || name == metadata.NodeV3 && metadata.NamesArray(d.Text) {
			c.arrays[store.Parent(d.Name)] = &array{document: d.Name}
		}
	}
	c.documents[source] = text
	c.keys = slices.Sorted(maps.Keys(c.documents))
	return c, nil
}

// arrayAround returns the array at or above a key, or nil.
func (c *contents) arrayAround(key string) *array {
	for ; key != "" && c.arrays[key] == nil; key = store.Parent(key) {
	}
	return c.arrays[key]
}
