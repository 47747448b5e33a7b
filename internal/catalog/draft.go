package catalog

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"

	"github.com/zarrfs/zarrfs/internal/dtype"
	"github.com/zarrfs/zarrfs/internal/metadata"
	"github.com/zarrfs/zarrfs/internal/store"
)

// NewArray describes an array to create.
type NewArray struct {
	Shape []int64
	Type  dtype.Type // its byte order is the stored one
	// Fortran stores each chunk with its first axis fastest.
	Fortran  bool
	Template metadata.Template
	// Edit, unless nil, changes the attributes that the array would otherwise have.
	Edit func(*Node) metadata.Edit
}

// SpecError is why a NewArray or an edit cannot be made.
type SpecError struct{ error }

func (e SpecError) Unwrap() error { return e.error }

// Draft is an array that no reader of the store sees yet. Its chunks may be
// written under Node.Path before it is published. It holds its path against
// other writers until Publish succeeds or Discard is called.
type Draft struct {
	Node *Node

	docs   []metadata.Document // the one that makes it an array is first
	groups []string            // see place
	weight int64
	claim  *claim

	mu      sync.Mutex
	visible bool // the metadata is in the store
}

// Visible reports whether the metadata is in the store, which it may be although
// Publish has failed.
func (d *Draft) Visible() bool {
	d.mu.Lock()
	defer d.mu.Unlock()
	return d.visible
}

// Draft validates a new array and checks that nothing is stored under its path.
// What a writer that died has left there is removed.
func (c *Catalog) Draft(ctx context.Context, path string, spec NewArray) (*Draft, error) {
	d, err := c.design(ctx, path, spec)
	if err != nil {
		return nil, err
	}
	if err := c.checkVacant(ctx, path); err != nil {
		return nil, err
	}
	if d.claim, err = c.claim(ctx, path); err != nil {
		return nil, err
	}
	// Another writer may have come and gone since the check.
	if _, err := d.claim.removeLeftovers(ctx); err != nil {
		defer d.claim.abandon()
		if errors.Is(err, ErrExists) {
			err = cmp.Or(d.claim.release(ctx, false), err)
		}
		return nil, err
	}
	return d, nil
}

// CheckNew returns the error that Draft would give for a new array, if its path
// were free. Call it before deleting an array in order to replace it.
func (c *Catalog) CheckNew(ctx context.Context, path string, spec NewArray) error {
	_, err := c.design(ctx, path, spec)
	return err
}

func (c *Catalog) design(ctx context.Context, path string, spec NewArray) (*Draft, error) {
	t := spec.Template
	p, err := c.checkPlace(ctx, path, t.Format)
	if err != nil {
		return nil, err
	}
	t.Format = p.format
	if t.Dimensions == nil && t.Model != nil && len(t.Model.Array.Shape) == len(spec.Shape) {
		t.Dimensions = t.Model.Names()
	}
	if t.Dimensions == nil {
		if t.Dimensions, err = c.dimensionsFor(ctx, path, len(spec.Shape)); err != nil {
			return nil, err
		}
	}
	texts, err := t.NewTexts(spec.Shape, spec.Type, spec.Fortran)
	if err != nil {
		return nil, SpecError{fmt.Errorf("array %q: %w", path, err)}
	}
	m := c.parse(describedBy(texts))
	if m.Err == nil && spec.Edit != nil {
		_, err = texts.Apply(spec.Edit(newNode(path, m, c.now())), m)
		m = c.parse(describedBy(texts))
	}
	if err = cmp.Or(err, m.Err); err != nil {
		return nil, SpecError{fmt.Errorf("array %q: %w", path, err)}
	}
	if err := c.adopt(ctx, path, texts, m.Array); err != nil {
		return nil, err
	}
	d := describedBy(texts)
	if m = c.parse(d); m.Err != nil {
		return nil, SpecError{fmt.Errorf("array %q: %w", path, m.Err)}
	}
	return &Draft{Node: newNode(path, m, c.now()), docs: d.documents(), groups: p.groups, weight: nodeCost + m.Footprint()}, nil
}

// Model returns the array at path, for a new one to take after.
func (c *Catalog) Model(ctx context.Context, path string) (*metadata.Model, error) {
	d, err := c.describe(ctx, path, 0)
	if err != nil || len(d) == 0 {
		return nil, cmp.Or(err, notFound(path))
	}
	m := c.parse(d)
	if m.Array == nil {
		return nil, SpecError{fmt.Errorf("%q: %w", path, cmp.Or(m.Err, errors.New("it is a group")))}
	}
	return metadata.NewModel(d.texts(), m)
}

// checkVacant allows unrelated files and directories, and whatever lies beside a
// claim: taking that claim decides.
func (c *Catalog) checkVacant(ctx context.Context, path string) error {
	if d, err := c.describe(ctx, path, 0); err != nil || len(d) > 0 {
		return cmp.Or(err, exists(path))
	}
	entries, err := c.store.List(ctx, path)
	if err != nil {
		return err
	}
	if i := slices.IndexFunc(entries, isArrayPart); i >= 0 && !slices.ContainsFunc(entries, isClaim) {
		return fmt.Errorf("%w: it has no metadata, but holds %q", exists(path), entries[i].Name)
	}
	if len(entries) == 0 {
		return nil
	}
	if format, err := c.ownFormatBelow(ctx, path); err != nil || format != 0 {
		return cmp.Or(err, exists(path))
	}
	return nil
}

// Publish durably writes the draft's metadata and any group that its store lacks,
// and keeps consolidated metadata true. It returns d.Node, as later lookups do.
// After a failure it may be called again.
func (c *Catalog) Publish(ctx context.Context, d *Draft) (*Node, error) {
	d.mu.Lock()
	defer d.mu.Unlock()
	defer c.noteChange()
	if !d.visible {
		if err := c.reveal(ctx, d); err != nil {
			return nil, err
		}
		d.visible = true
		c.cache.set(key{nodeKey, d.Node.Path}, entry{
			asOf: c.now(), node: d.Node, weight: d.weight, digest: descriptionOf(d.docs).digest(),
		})
	}
	if err := c.record(ctx, d.Node.Path, d.Node.Format); err != nil {
		return nil, err
	}
	if err := d.claim.release(ctx, false); err != nil {
		return nil, err
	}
	if err := c.store.Sync(ctx); err != nil {
		return nil, err
	}
	return d.Node, nil
}

// reveal puts the metadata, once no crash can lose a chunk that it speaks for.
func (c *Catalog) reveal(ctx context.Context, d *Draft) error {
	path := d.Node.Path
	if err := c.store.Sync(ctx); err != nil {
		return err
	}
	if err := d.claim.renew(ctx); err != nil {
		return err
	}
	if err := c.ensureGroups(ctx, d.groups, d.Node.Format); err != nil {
		return err
	}
	found, err := c.describe(ctx, path, 0)
	switch {
	case err != nil:
		return err
	case len(found) > 0 && bytes.Equal(found[0].Text, d.docs[0].Text):
		return nil // an earlier attempt got further than it knew
	case len(found) > 0:
		return exists(path)
	}
	for _, doc := range d.docs[1:] {
		if _, err := c.store.Put(ctx, store.Join(path, doc.Name), store.Any, doc.Text); err != nil {
			return err
		}
	}
	if _, err = c.store.Put(ctx, store.Join(path, d.docs[0].Name), store.Absent, d.docs[0].Text); errors.Is(err, store.ErrChanged) {
		return exists(path)
	}
	return err
}

// Discard removes the chunks of a draft that will not be published. If the path
// has become an array, or another writer's, it removes none.
func (c *Catalog) Discard(ctx context.Context, d *Draft) error {
	d.mu.Lock()
	defer d.mu.Unlock()
	defer d.claim.abandon()
	if err := d.claim.check(ctx); errors.Is(err, errClaimLost) {
		return nil
	} else if err != nil {
		return err
	}
	var copyErr error
	if d.visible { // Publish failed late, and the array stays.
		copyErr = c.record(ctx, d.Node.Path, d.Node.Format)
	}
	if err := d.claim.vacate(ctx); err != nil {
		return err
	}
	return cmp.Or(copyErr, c.store.Sync(ctx))
}
