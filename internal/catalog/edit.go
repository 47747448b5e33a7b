package catalog

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"time"

	"github.com/zarrfs/zarrfs/internal/metadata"
	"github.com/zarrfs/zarrfs/internal/store"
)

const (
	// Every lost race is another writer's success, so editAttempts is about how
	// many writers may change one document at the same instant.
	editAttempts = 1000
	maxEditPause = 200 * time.Millisecond
)

var (
	// ErrArrayChanged means that the stored array is gone, or no longer has the shape
	// and layout that an edit was meant for. Nothing was written.
	ErrArrayChanged = errors.New("another writer has changed the array")
	// ErrUnfinished means that an edit is in the node's own metadata, where readers see
	// it, but may not be durable or in the store's other records. The next edit mends those.
	ErrUnfinished = errors.New("the change is stored, but not finished")
)

// Edit changes the attributes and dimension names of the node at path, and returns it as it
// is afterwards. It asks for the edit whenever it has read the node, which may be more than
// once. A plain directory that gains an attribute becomes a group.
func (c *Catalog) Edit(ctx context.Context, path string, editOf func(*Node) (metadata.Edit, error)) (*Node, error) {
	switch n, err := c.Refresh(ctx, path); {
	case err != nil:
		return nil, err
	case n.Format == 0:
		if e, err := editOf(n); err != nil || !e.ChangesAttributes() {
			return n, err
		}
		if _, err := c.CreateGroup(ctx, path, 0); err != nil && !errors.Is(err, ErrExists) {
			return nil, err
		}
	}
	return c.edit(ctx, path, func(texts metadata.Texts, m metadata.Metadata) error {
		switch {
		case len(texts) == 0:
			return notFound(path)
		case m.Err != nil:
			return SpecError{fmt.Errorf("%q cannot be edited, since it cannot be read: %w", path, m.Err)}
		}
		e, err := editOf(newNode(path, m, time.Time{}))
		if err != nil {
			return err
		}
		names, err := texts.Apply(e, m)
		if err != nil {
			return SpecError{fmt.Errorf("%q: %w", path, err)}
		}
		return c.renameDimensions(ctx, path, texts, m.Array, names)
	})
}

// change edits a node's documents, which say m. Both are empty if there is no node. It is
// called again whenever another writer has come first.
type change func(texts metadata.Texts, m metadata.Metadata) error

// edit is the one way in which a stored node changes:
//
//  1. Read its documents, and apply the change to their text.
//  2. Refuse the result if it cannot be read.
//  3. Put what differs, on condition that it is as it was read. If not, start again.
//  4. Bring the store's other records into line with what the node then holds.
//
// Step 3 is the commit. Step 4 runs even if nothing differed, so repeating an edit
// mends what a crash left undone.
func (c *Catalog) edit(ctx context.Context, path string, apply change) (*Node, error) {
	if err := c.checkWritable(ctx, path); err != nil {
		return nil, err
	}
	if err := c.checkCopies(ctx, path); err != nil {
		return nil, err
	}
	defer c.noteChange()
	var format int
	if _, err := c.rewrite(ctx, path, func(texts metadata.Texts, m metadata.Metadata) error {
		format = m.Format
		return apply(texts, m)
	}); err != nil {
		return nil, err
	}
	err := errors.Join(c.record(ctx, path, format), c.store.Sync(ctx))
	n, refreshErr := c.Refresh(ctx, path)
	if err = errors.Join(err, refreshErr); err != nil {
		return n, fmt.Errorf("%q: %w: %w", path, ErrUnfinished, err)
	}
	return n, nil
}

// rewrite is steps 1 to 3 of edit. It reports whether it put anything.
func (c *Catalog) rewrite(ctx context.Context, path string, apply change) (changed bool, err error) {
	err = untilUncontested(ctx, func() error {
		old, err := c.describe(ctx, path, 0)
		if err != nil {
			return err
		}
		var m metadata.Metadata
		if len(old) > 0 {
			m = c.parse(old)
		}
		texts := old.texts()
		if err := apply(texts, m); err != nil {
			return err
		}
		if maps.EqualFunc(texts, old.texts(), bytes.Equal) {
			return nil
		}
		next := describedBy(texts)
		if err := c.parse(next).Err; err != nil {
			return SpecError{fmt.Errorf("%q: %w", path, err)}
		}
		for _, doc := range next {
			if !bytes.Equal(old.named(doc.Name).Text, doc.Text) {
				if err := c.replace(ctx, path, old, doc.Document); err != nil {
					return err
				}
				changed = true
			}
		}
		return nil
	})
	return changed, err
}

// replace puts one document of a node, on condition that it is as it was read. A first
// .zattrs has no version to show that its node has gone meanwhile, and would block the name.
func (c *Catalog) replace(ctx context.Context, path string, old description, doc metadata.Document) error {
	key, over := store.Join(path, doc.Name), old.named(doc.Name).info.Version
	if _, err := c.store.Put(ctx, key, over, doc.Text); err != nil || over != store.Absent {
		return err
	}
	if _, err := c.store.Stat(ctx, store.Join(path, old[0].Name)); !errors.Is(err, store.ErrNotFound) {
		return nil
	}
	return cmp.Or(c.store.Delete(ctx, key, store.Any), store.ErrChanged)
}

// untilUncontested repeats an attempt for as long as it fails with store.ErrChanged.
func untilUncontested(ctx context.Context, attempt func() error) error {
	for n := 1; ; n++ {
		if err := attempt(); !errors.Is(err, store.ErrChanged) || n == editAttempts {
			return err
		}
		select {
		case <-ctx.Done():
			return ctx.Err()
		case <-time.After(rand.N(min(time.Duration(n*n)*time.Millisecond, maxEditPause))):
		}
	}
}

func (d description) texts() metadata.Texts {
	texts := metadata.Texts{}
	for _, doc := range d {
		texts[doc.Name] = doc.Text
	}
	return texts
}

func describedBy(texts metadata.Texts) (d description) {
	for _, name := range nodeDocuments {
		if text := texts[name]; text != nil {
			d = append(d, document{Document: metadata.Document{Name: name, Text: text}})
		}
	}
	return d
}

// named returns one of the documents. If it is not there, its version is store.Absent.
func (d description) named(name string) document {
	if i := slices.IndexFunc(d, func(doc document) bool { return doc.Name == name }); i >= 0 {
		return d[i]
	}
	return document{info: store.Info{Version: store.Absent}}
}

func (d description) documents() []metadata.Document {
	docs := make([]metadata.Document, len(d))
	for i, doc := range d {
		docs[i] = doc.Document
	}
	return docs
}
