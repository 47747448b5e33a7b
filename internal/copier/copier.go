// Package copier copies a group, an array or a selection to another store, with other
// chunks, shards, codecs or format if asked.
//
// Prepare only reads. It notes the version of each stored object, and works out all of the
// copy's metadata, so whatever can be refused is refused before Run writes anything.
//
// Invariants:
//   - Every byte of a copy comes from the versions that were noted.
//   - An object of the copy is stored once, and whole. So one that exists is finished.
//   - Nothing in the destination has metadata until all chunks are durable.
//
// No lock is held while another is taken, or during I/O.
package copier

import (
	"context"
	"errors"
	"log/slog"

	"github.com/zarrfs/zarrfs/internal/arrayio"
	"github.com/zarrfs/zarrfs/internal/catalog"
	"github.com/zarrfs/zarrfs/internal/grid"
	"github.com/zarrfs/zarrfs/internal/metadata"
)

// Request says what to copy, and how the copy differs. Zero values change nothing.
type Request struct {
	// Source names the store in one spelling, without credentials.
	Source string
	// Path is a node's, and Selection the text after its @.
	Path, Selection string

	Chunks, Shards Sizes
	Codec          string
	Format         int
}

// Check returns an error if the request is unusable whatever the store.
func (r *Request) Check() error {
	if r.Chunks.none {
		return errors.New("--chunks: an array cannot be without; -1 is a whole axis")
	}
	t := metadata.Template{Format: r.Format, Codec: r.Codec}
	if r.Shards.sizes != nil {
		t.Shards = []int64{1}
	}
	return t.Check()
}

// RefusalError says why no copy can be as it was asked for.
type RefusalError struct{ error }

func (e RefusalError) Unwrap() error { return e.error }

// Resources are what a copy works with. The caller owns them.
type Resources struct {
	// Memory is for all decoded and encoded data. EngineBytes of it are the Engine's.
	Memory  int64
	Engine  *arrayio.Engine
	Scratch string
	// Planned is told once how many bytes there are to copy, and Advanced, from any
	// goroutine, that some more of them have been.
	Planned, Advanced func(bytes int64)
}

// Job is a copy that is ready to be made.
type Job struct {
	log     *slog.Logger
	request Request
	source  *catalog.Catalog
	nodes   []*node // parents first
	arrays  []*array
}

// node is a group or an array of the copy.
type node struct {
	shown     *catalog.Node // as the selection shows it
	path      string        // in the copy
	label     string
	documents []metadata.Document // the one that makes it a node is last; a plain directory has none
}

type array struct {
	*node
	*metadata.Recasting
	from  *inventory
	names []string // of its dimensions; "" is unnamed

	ownsNames bool // they are in its own metadata, as xarray needs
	asStored  bool // the original's stored chunks serve, except where the selection cuts them
	fillsIn   bool // what is absent from the original must be stored
}

// Run makes the copy in a writable store. After an error it can be resumed.
func (j *Job) Run(ctx context.Context, to *catalog.Catalog, mode Mode, with Resources) error {
	d, err := j.openDestination(ctx, to, mode)
	if err != nil {
		return err
	}
	if err = j.copyChunks(ctx, d, with); err == nil {
		err = d.publish(ctx)
	}
	return d.close(context.WithoutCancel(ctx), err)
}

func (j *Job) copyChunks(ctx context.Context, d *destination, with Resources) error {
	m, err := newMover(ctx, j.source.Store(), d.store, with, j.log)
	if err != nil {
		return err
	}
	var transfers []*transfer
	var total int64
	for _, a := range j.arrays {
		if grid.Volume(a.Array.Shape) > 0 {
			t := m.newTransfer(a)
			for span := range t.spans() {
				total = min(total+t.bytes(span), grid.MaxProduct)
			}
			transfers = append(transfers, t)
		}
	}
	with.Planned(total)
	if d.resumed {
		err = each(ctx, transfers, func(ctx context.Context, t *transfer) (err error) {
			t.done, err = d.stored(ctx, t.array)
			return err
		})
	}
	if err != nil {
		m.fail(err)
	}
	for _, t := range transfers {
		if !m.failed() {
			t.run()
		}
	}
	return m.close()
}
