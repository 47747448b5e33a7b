package copier

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"strings"

	"github.com/zarrfs/zarrfs/internal/arrayio"
	"github.com/zarrfs/zarrfs/internal/catalog"
	"github.com/zarrfs/zarrfs/internal/meaning"
	"github.com/zarrfs/zarrfs/internal/metadata"
	"github.com/zarrfs/zarrfs/internal/selection"
	"github.com/zarrfs/zarrfs/internal/store"
)

// coordinateBytes is the cache for the coordinates that a selection names.
const coordinateBytes = 16 << 20

// Prepare works out a copy, or why there can be none.
func Prepare(ctx context.Context, source *catalog.Catalog, request Request, log *slog.Logger) (*Job, error) {
	j := &Job{log: log, request: request, source: source}
	if err := j.findNodes(ctx); err != nil {
		return nil, err
	}
	err := each(ctx, j.arrays, func(ctx context.Context, a *array) error { return j.nameDimensions(ctx, a) })
	if err != nil {
		return nil, err
	}
	if err := cmp.Or(request.Chunks.checkUsed("--chunks", j.arrays), request.Shards.checkUsed("--shards", j.arrays)); err != nil {
		return nil, RefusalError{err}
	}
	common, err := j.commonRecast(ctx)
	if err != nil {
		return nil, err
	}
	asking := newLimiter(0, 2*requests)
	err = each(ctx, j.arrays, func(ctx context.Context, a *array) (err error) {
		if a.from, err = takeInventory(ctx, source.Store(), windowOf(a.shown), asking, j.log); err == nil {
			err = j.recastArray(ctx, a, common)
		}
		return a.explain(err)
	})
	if err != nil {
		return nil, err
	}
	// A group's consolidated metadata has its members'.
	for i, n := range slices.Backward(j.nodes) {
		if !n.shown.IsArray && n.shown.Format != 0 {
			if err := n.explain(j.recastGroup(ctx, i, common)); err != nil {
				return nil, err
			}
		}
	}
	for _, a := range j.arrays {
		for _, note := range a.Notes {
			j.log.Warn(a.label + ": " + note)
		}
	}
	return j, nil
}

func (n *node) explain(err error) error {
	if err == nil {
		return nil
	}
	return fmt.Errorf("%s: %w", n.label, err)
}

// findNodes lists what the request names, as its selection shows it.
func (j *Job) findNodes(ctx context.Context) error {
	top := j.request.Path
	var stored []*catalog.Node
	if err := j.source.Walk(ctx, top, func(n *catalog.Node) error { stored = append(stored, n); return nil }); err != nil {
		return err
	}
	if !slices.ContainsFunc(stored, func(n *catalog.Node) bool { return n.IsArray || n.Format != 0 }) {
		return fmt.Errorf("found no Zarr array or group in %s", j.source.Store())
	}
	for _, s := range stored {
		n := &node{shown: s, path: strings.TrimPrefix(s.Path[len(top):], "/"), label: fmt.Sprintf("group %q", cmp.Or(s.Path, "/"))}
		if j.nodes = append(j.nodes, n); s.IsArray {
			n.label = fmt.Sprintf("array %q", cmp.Or(s.Path, s.Name()))
			j.arrays = append(j.arrays, &array{node: n})
		}
		if s.Err != nil {
			return fmt.Errorf("%s cannot be read: %w", n.label, s.Err)
		}
	}
	if j.request.Selection == "" {
		return nil
	}
	err := j.cutNodes(ctx)
	if errors.Is(err, selection.ErrInvalid) {
		return RefusalError{err}
	}
	return err
}

func (j *Job) cutNodes(ctx context.Context) error {
	s, err := selection.Parse(j.request.Selection)
	if err != nil {
		return err
	}
	engine, err := arrayio.NewEngine(arrayio.Config{Device: arrayio.CPU, CacheBytes: coordinateBytes, Log: j.log})
	if err != nil {
		return err
	}
	defer engine.Close()
	cut, err := s.Apply(ctx, j.source, coordinates{engine, j.source.Store()}, j.nodes[0].shown, selection.DropAxes)
	for i := 0; i < len(j.nodes) && err == nil; i++ {
		j.nodes[i].shown, err = cut.Lookup(ctx, j.nodes[i].shown.Path)
	}
	if err != nil {
		return err
	}
	for _, a := range j.arrays {
		if a.shown.Array == nil {
			return a.explain(ErrSourceChanged)
		}
	}
	return cut.Check()
}

// coordinates is the meaning.Reader of a selection by value.
type coordinates struct {
	engine *arrayio.Engine
	store  store.Store
}

func (c coordinates) ReadAt(ctx context.Context, n *catalog.Node, p []byte, off int64) error {
	reader := c.engine.Open(c.store, n.Path, n.Array).NewReader()
	defer reader.Close()
	return reader.ReadAt(ctx, p, off)
}

// nameDimensions takes the names of any convention.
func (j *Job) nameDimensions(ctx context.Context, a *array) error {
	described, err := meaning.Describe(ctx, j.source, a.shown.Whole())
	if err != nil {
		return a.explain(err)
	}
	for _, axis := range windowOf(a.shown).Axes {
		a.names = append(a.names, described.Dimensions[axis].Name)
	}
	_, inAttribute := a.shown.Attributes.Get("_ARRAY_DIMENSIONS")
	a.ownsNames = inAttribute || a.shown.Array.DimensionNames != nil ||
		slices.ContainsFunc(described.Dimensions, func(d meaning.Dimension) bool { return d.Home != 0 })
	if described.IsScalar { // netCDF-C's, which is one to xarray only by this name
		a.names = a.shown.Array.DimensionNames
	}
	a.names = append(slices.Clone(a.names), make([]string, len(a.shown.Array.Shape)-len(a.names))...)
	return nil
}

// commonRecast returns what holds for every node.
func (j *Job) commonRecast(ctx context.Context) (r metadata.Recast, err error) {
	r = metadata.Recast{
		Format: j.request.Format, Codec: j.request.Codec, NoShards: j.request.Shards.none, Layout: j.source.TransposedShards,
		InDataset: slices.ContainsFunc(j.arrays, func(a *array) bool { return a.ownsNames }),
		Detached:  j.request.Path != "" || j.request.Selection != "",
	}
	// The oldest NCZarr has objects of its own, which are not copied.
	if _, isNetCDF := j.nodes[0].shown.Attributes.Get("_NCProperties"); isNetCDF && !r.Detached {
		var own metadata.Attributes
		own, err = j.source.Sidecar(ctx, j.nodes[0].shown, ".nczarr")
		r.Detached = own != nil
	}
	return r, err
}

func (j *Job) recastArray(ctx context.Context, a *array, r metadata.Recast) error {
	was, w := a.from.meta, a.from.window
	// These come after the inventory, and so show that it is of this array.
	documents, now, err := j.source.Documents(ctx, w.Whole.Path)
	if err != nil {
		return err
	} else if now.Array == nil || !now.Array.SameLayout(was) || !slices.Equal(now.Array.Shape, was.Shape) {
		return ErrSourceChanged
	}
	begins, ends := w.fit()
	r.Shape, r.Axes, r.Recut, r.Absent, r.Attributes = w.shape, w.Axes, !ends, a.from.absent, a.shown.Attributes
	if a.ownsNames {
		r.Names = a.names
	}
	r.Chunks = j.request.Chunks.of(w.shape, a.names, make([]int64, len(w.shape)))
	chunks := make([]int64, len(w.shape))
	for i, axis := range w.Axes {
		if chunks[i] = was.Chunks.Largest()[axis]; r.Chunks != nil {
			chunks[i] = cmp.Or(r.Chunks[i], chunks[i])
		}
	}
	r.Shards = j.request.Shards.of(w.shape, a.names, chunks)
	if a.Recasting, err = r.Array(documents); err == nil && j.source.Admit != nil {
		err = j.source.Admit(a.Array)
	}
	if err != nil {
		return RefusalError{err}
	}
	a.documents, a.asStored = a.Documents, a.SameCodecs && begins
	a.fillsIn = a.from.absent > 0 && !slices.Equal(a.Array.Fill, was.Fill)
	return nil
}

// recastGroup gives a group consolidated metadata if the original has some. The top of the
// copy also gets it for that of a group above.
func (j *Job) recastGroup(ctx context.Context, i int, r metadata.Recast) error {
	n := j.nodes[i]
	path := n.shown.Path
	documents, now, err := j.source.Documents(ctx, path)
	if err != nil {
		return err
	} else if !now.IsGroup || now.Err != nil {
		return ErrSourceChanged
	}
	consolidated, err := j.source.IsConsolidated(ctx, path)
	for ; i == 0 && path != "" && !consolidated && err == nil; consolidated, err = j.source.IsConsolidated(ctx, path) {
		path = store.Parent(path)
	}
	if err != nil {
		return err
	}
	var members map[string][]metadata.Document
	if consolidated {
		members = map[string][]metadata.Document{}
		for _, member := range j.nodes[i+1:] {
			if n.path != "" && !store.Within(n.path, member.path) {
				break
			}
			members[strings.TrimPrefix(member.path, store.DirPrefix(n.path))] = member.documents
		}
	}
	r.Attributes = n.shown.Attributes
	if n.documents, err = r.Group(documents, members); err != nil {
		return RefusalError{err}
	}
	if _, isImage := r.Attributes.Get("multiscales"); r.Format == 3 && now.Format == 2 && isImage {
		j.log.Warn(n.label + ": its attributes stay those of OME-Zarr 0.4, which some viewers take only in format 2")
	} else if _, isImage := r.Attributes.Get("ome"); r.Format == 2 && now.Format == 3 && isImage {
		j.log.Warn(n.label + ": its attributes stay those of OME-Zarr 0.5, which some viewers take only in format 3")
	}
	return nil
}
