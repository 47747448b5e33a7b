package copier

import (
	"context"
	"fmt"
	"slices"

	"github.com/zarrfs/zarrfs/internal/catalog"
	"github.com/zarrfs/zarrfs/internal/metadata"
	"github.com/zarrfs/zarrfs/internal/store"
)

var (
	nodeDocuments = []string{metadata.GroupV2, metadata.ArrayV2, metadata.NodeV3}
	// allDocuments are in an order of removal that never lets a hidden one count.
	allDocuments = slices.Concat([]string{metadata.ConsolidatedV2, metadata.ConsolidatedUndotted}, nodeDocuments,
		[]string{metadata.AttributesV2, ".nczarr", ".nczgroup", ".nczarray", ".nczvar", ".nczattr"})
)

func (d *destination) removeDocuments(ctx context.Context, path string, names []string) error {
	for _, name := range names {
		if err := d.store.Delete(ctx, store.Join(path, name), store.Any); err != nil {
			return err
		}
	}
	return nil
}

// remains is what a directory holds once its metadata is gone.
type remains struct {
	path    string
	chunks  []string
	below   []*remains
	foreign bool // it leads to a file that is not Zarr's
}

// clear removes the groups and arrays at and under a path. Other files stay.
func (d *destination) clear(ctx context.Context, path string) error {
	r := &remains{path: path}
	err := d.strip(ctx, r)
	if err == nil {
		err = d.sync(ctx) // Metadata that outlived its chunks would serve fill values.
	}
	if err == nil {
		err = d.remove(ctx, r)
	}
	if err != nil {
		return fmt.Errorf("%s: %w", d.store, err)
	}
	return nil
}

// strip removes metadata, from the top down.
func (d *destination) strip(ctx context.Context, r *remains) error {
	entries, err := d.store.List(ctx, r.path)
	if err != nil {
		return err
	}
	present := map[string]bool{}
	for _, e := range entries {
		switch key := store.Join(r.path, e.Name); {
		case e.IsDir && e.Name == "lost+found":
		case e.IsDir:
			r.below = append(r.below, &remains{path: key})
		case slices.Contains(allDocuments, e.Name):
			present[e.Name] = true
		case catalog.IsChunkName(e.Name):
			r.chunks = append(r.chunks, key)
		default:
			r.foreign = r.foreign || !isOurs(e.Name)
		}
	}
	err = d.removeDocuments(ctx, r.path, slices.DeleteFunc(slices.Clone(allDocuments), func(name string) bool { return !present[name] }))
	for i := 0; i < len(r.below) && err == nil; i++ {
		err = d.strip(ctx, r.below[i])
		r.foreign = r.foreign || r.below[i].foreign
	}
	return err
}

func (d *destination) remove(ctx context.Context, r *remains) error {
	if r.path != "" && !r.foreign {
		return d.store.DeletePrefix(ctx, r.path)
	}
	err := each(ctx, r.chunks, func(ctx context.Context, key string) error { return d.store.Delete(ctx, key, store.Any) })
	for i := 0; i < len(r.below) && err == nil; i++ {
		err = d.remove(ctx, r.below[i])
	}
	return err
}
