package catalog

import (
	"cmp"
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"io/fs"
	"slices"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/zarrfs/zarrfs/internal/metadata"
	"github.com/zarrfs/zarrfs/internal/store"
	"github.com/zarrfs/zarrfs/internal/store/diskfile"
)

const (
	// width is how many tasks one call has in flight.
	width = 64
	// largeDocument is the size from which asking for a version beats reading.
	largeDocument = 256 << 10
)

// nodeDocuments lists the documents that describe a node, by precedence.
var nodeDocuments = []string{metadata.NodeV3, metadata.ArrayV2, metadata.GroupV2, metadata.AttributesV2}

var errUnasked = errors.New("the document was not asked for")

// each runs n tasks concurrently until one fails.
func each(ctx context.Context, n int, task func(ctx context.Context, i int) error) error {
	group, taskCtx := errgroup.WithContext(ctx)
	group.SetLimit(width)
	for i := 0; i < n && taskCtx.Err() == nil; i++ {
		group.Go(func() error { return task(taskCtx, i) })
	}
	return cmp.Or(group.Wait(), ctx.Err())
}

// document is the outcome of asking for a metadata object.
type document struct {
	metadata.Document
	info store.Info
	err  error
}

// exists is true of a document that is too large to read, too.
func (d document) exists() bool { return d.err == nil || errors.Is(d.err, store.ErrTooLarge) }

func (c *Catalog) get(ctx context.Context, path, name string) document {
	text, info, err := c.store.Get(ctx, store.Join(path, name), store.Request{Limit: metadata.MaxDocumentSize})
	if name == metadata.ConsolidatedUndotted && errors.Is(err, diskfile.ErrNotRegular) {
		err = store.ErrNotFound // A node may have that name.
	}
	if text == nil {
		text = []byte{}
	}
	return document{metadata.Document{Name: name, Text: text}, info, err}
}

// Sidecar returns a JSON object that some writer keeps beside a node's documents,
// or nil if there is none that can be understood. It is read anew each time.
func (c *Catalog) Sidecar(ctx context.Context, n *Node, name string) (metadata.Attributes, error) {
	d := c.get(ctx, n.Path, name)
	if !d.exists() && !c.isAbsent(ctx, d.err) {
		return nil, d.err
	}
	object, _ := metadata.ParseObject(d.Text)
	return object, nil
}

// getAll takes one round trip, where round trips matter.
func (c *Catalog) getAll(ctx context.Context, path string, names []string) []document {
	docs := make([]document, len(names))
	var group sync.WaitGroup
	for i, name := range names {
		if c.remote {
			group.Go(func() { docs[i] = c.get(ctx, path, name) })
		} else {
			docs[i] = c.get(ctx, path, name)
		}
	}
	group.Wait()
	return docs
}

func (c *Catalog) isDenied(err error) bool { return c.remote && errors.Is(err, fs.ErrPermission) }

// isAbsent reports whether an error means that a metadata key holds nothing.
//
// A bucket that may not be listed answers 403 for a missing key. So does one
// whose credentials have expired. To tell them apart the catalog keeps a
// witness: a document that was read while a rival beside it, which should not
// exist, was denied. A denial means absence only while the witness can be read.
func (c *Catalog) isAbsent(ctx context.Context, err error) bool {
	if !c.isDenied(err) {
		return errors.Is(err, store.ErrNotFound)
	}
	c.mu.Lock()
	witness := c.witness
	c.mu.Unlock()
	if witness == "" {
		return false
	}
	_, err = c.store.Stat(ctx, witness)
	return err == nil
}

// description is the documents that describe one node: the one that counts and,
// in v2, any attributes. It is empty if there is no node.
type description []document

func descriptionOf(docs []metadata.Document) (d description) {
	for _, doc := range docs {
		d = append(d, document{Document: doc})
	}
	return d
}

// rounds returns the order in which to ask for nodeDocuments, until a node is found.
//
// A reader takes a v2 node in a remote v2 group for what it seems, as zarr-python does,
// which halves the requests. A writer makes sure that no zarr.json overrules it.
func (c *Catalog) rounds(likely int) [][]string {
	switch {
	case likely == 3 || !c.remote:
		return [][]string{nodeDocuments[:1], nodeDocuments[1:]}
	case likely == 2 && !c.store.Traits().Writable:
		return [][]string{{metadata.ArrayV2, metadata.AttributesV2}, {metadata.GroupV2}, {metadata.NodeV3}}
	}
	return [][]string{nodeDocuments}
}

// describe fetches a node's own documents. likely is its probable format.
func (c *Catalog) describe(ctx context.Context, path string, likely int) (description, error) {
	docs := slices.Repeat([]document{{err: errUnasked}}, len(nodeDocuments))
	for _, names := range c.rounds(likely) {
		for _, d := range c.getAll(ctx, path, names) {
			docs[slices.Index(nodeDocuments, d.Name)] = d
		}
		if slices.ContainsFunc(docs[:3], document.exists) {
			break
		}
	}
	attributes := docs[3]
	main := slices.IndexFunc(docs[:3], document.exists)
	if main < 0 {
		return nil, c.requireAbsent(ctx, docs[:3])
	}
	// The server never says that a key is missing, but denies one that must be.
	if !slices.ContainsFunc(docs[:3], func(d document) bool { return errors.Is(d.err, store.ErrNotFound) }) &&
		slices.ContainsFunc(docs[:3], func(d document) bool { return c.isDenied(d.err) }) {
		c.mu.Lock()
		c.witness = store.Join(path, docs[main].Name)
		c.mu.Unlock()
	}
	switch {
	case main == 0:
		return description{docs[0]}, nil
	case attributes.exists():
		return description{docs[main], attributes}, c.requireAbsent(ctx, docs[:main])
	}
	return description{docs[main]}, c.requireAbsent(ctx, append(docs[:main:main], attributes))
}

// requireAbsent returns the error of a failed request that does not mean absence.
func (c *Catalog) requireAbsent(ctx context.Context, docs []document) error {
	denialIsAbsence := false
	for _, d := range docs {
		if errors.Is(d.err, errUnasked) || denialIsAbsence && c.isDenied(d.err) {
			continue
		}
		if !c.isAbsent(ctx, d.err) {
			return d.err
		}
		denialIsAbsence = denialIsAbsence || c.isDenied(d.err)
	}
	return nil
}

func (d description) format() int {
	if d[0].Name == metadata.NodeV3 {
		return 3
	}
	return 2
}

func (d description) digest() (sum [sha256.Size]byte) {
	h := sha256.New()
	for _, doc := range d {
		fmt.Fprintln(h, doc.Name, len(doc.Text), doc.err)
		h.Write(doc.Text)
	}
	h.Sum(sum[:0])
	return sum
}

func (d description) modified() (latest time.Time) {
	for _, doc := range d {
		if doc.info.Modified.After(latest) {
			latest = doc.info.Modified
		}
	}
	return latest
}

func (c *Catalog) parse(d description) metadata.Metadata {
	m := d.parse(c.TransposedShards)
	if m.Array != nil && c.Admit != nil {
		if m.Err = c.Admit(m.Array); m.Err != nil {
			m.Array, m.Summary.Error = nil, m.Err.Error()
		}
	}
	return m
}

func (d description) parse(layout metadata.ShardLayout) metadata.Metadata {
	for _, doc := range d {
		if doc.err != nil {
			return metadata.Unreadable(d[0].Name, metadata.ErrTooLarge)
		}
	}
	var attributes []byte
	if len(d) > 1 {
		attributes = d[1].Text
	}
	switch d[0].Name {
	case metadata.ArrayV2:
		return metadata.ParseArrayV2(d[0].Text, attributes)
	case metadata.GroupV2:
		return metadata.ParseGroupV2(d[0].Text, attributes)
	}
	return metadata.ParseV3As(d[0].Text, layout)
}
