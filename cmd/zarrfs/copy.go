package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"os/signal"
	"path"
	"strings"
	"syscall"

	"github.com/spf13/cobra"

	"github.com/zarrfs/zarrfs/cache"
	"github.com/zarrfs/zarrfs/internal/arrayio"
	"github.com/zarrfs/zarrfs/internal/arrayio/fetch"
	"github.com/zarrfs/zarrfs/internal/budget"
	"github.com/zarrfs/zarrfs/internal/catalog"
	"github.com/zarrfs/zarrfs/internal/copier"
	"github.com/zarrfs/zarrfs/internal/selection"
	"github.com/zarrfs/zarrfs/internal/store"
	"github.com/zarrfs/zarrfs/internal/store/locate"
	"github.com/zarrfs/zarrfs/zarr"
)

type copyOptions struct {
	readOptions
	request           copier.Request
	overwrite, resume bool
	toEndpoint        string
}

func newCopy() *cobra.Command {
	var o copyOptions
	cmd := &cobra.Command{
		Use:   "copy SRC DST [PATH[@SELECTION]]",
		Short: "Copy a store, or part of one, with other chunks, shards, codec or format",
		Long: `Make DST a copy of the store SRC, or of the group or array at PATH in it, or of a
selection of that. Whatever no flag changes stays as it is in the source, and
chunks that need no change are not decoded. It needs no FUSE.

Sizes are given by position, for the arrays that have so many dimensions, or by
the names of dimensions. -1 is a whole axis.

Metadata is written last, so a copy that was stopped never looks whole. The same
command with --resume finishes it.`,
		Example: `  zarrfs copy era5.zarr series.zarr --chunks time=-1,lat=10,lon=10
  zarrfs copy old.zarr s3://bucket/new.zarr --format 3 --shards 512,512,512 --codec zstd
  zarrfs copy era5.zarr europe.zarr @lat=35.0:70.0,lon=0.0:40.0
  zarrfs copy era5.zarr day.zarr temp@0:24`,
		Args: operands,
		RunE: func(cmd *cobra.Command, args []string) error {
			ctx, stop := signal.NotifyContext(cmd.Context(), os.Interrupt, syscall.SIGTERM)
			context.AfterFunc(ctx, stop) // A second signal ends the process.
			defer stop()
			return o.copy(ctx, args[0], args[1], arrayPath(args[1:]))
		},
	}
	flags := cmd.Flags()
	flags.SortFlags = false
	flags.Var(&o.request.Chunks, "chunks", "chunk shape, such as 24,100,100 or time=-1,lat=10")
	flags.Var(&o.request.Shards, "shards", "shard shape, given likewise, or none")
	flags.StringVar(&o.request.Codec, "codec", "", "a `CODEC` such as zstd:5, blosc:lz4:5:shuffle or none")
	flags.IntVar(&o.request.Format, "format", 0, "Zarr format, `2|3`")
	complete(cmd, "format", []string{"2", "3"})
	flags.BoolVar(&o.overwrite, "overwrite", false, "delete the group or array at DST first")
	flags.BoolVar(&o.resume, "resume", false, "finish a copy that was stopped")
	flags.StringVar(&o.toEndpoint, "to-endpoint", "", "s3, gs: the `URL` of DST's server, if that is not --endpoint")
	o.addFlags(cmd)
	o.addWriteFlags(cmd)
	return cmd
}

func (o *copyOptions) mode() (copier.Mode, error) {
	switch {
	case o.overwrite && o.resume:
		return 0, errors.New("--overwrite starts again and --resume goes on: give one of them")
	case o.overwrite:
		return copier.Overwrite, nil
	case o.resume:
		return copier.Resume, nil
	}
	return copier.New, nil
}

func (o *copyOptions) copy(ctx context.Context, from, to, what string) error {
	mode, err := o.mode()
	if err = cmp.Or(err, o.request.Check()); err != nil {
		return withCode(exitUsage, err)
	}
	if _, isLocal := localPath(to); isLocal {
		to = locate.Canonical(to) // which is what the next check judges
	}
	// Two servers may have buckets of one name. The copy itself finds out if they are one.
	if _, isLocal := localPath(to); isLocal || o.toEndpoint == "" || o.toEndpoint == o.Endpoint {
		if err := locate.CheckApart(from, to); err != nil {
			return withCode(exitUsage, err)
		}
		o.Destination = locate.Canonical(to)
	}
	b, err := budget.Plan(budget.Wish{Cache: int64(o.cache)})
	if err != nil {
		return err
	}
	bar := newProgress("copying", true)
	defer bar.clear()
	log := slog.New(warningHandler{emit: func(line string) { bar.clear(); warn(line) }})
	o.IndexBytes, o.TTL = b.Index(), zarr.Forever // The copy sees for itself whether the source has changed.
	source, err := o.open(ctx, from, log)
	if err != nil {
		return err
	}
	defer source.Store().Close()
	source.Admit = b.Admit
	if err := o.name(ctx, source, from, what); err != nil {
		return err
	}

	target := copyTarget{storeOptions: o.destination(from, to), location: to, log: log}
	defer target.close()
	if err := target.check(ctx, mode); err != nil {
		return err
	}
	job, err := copier.Prepare(ctx, source, o.request, log)
	if err != nil {
		return copyError(err, exitStore)
	}
	if o.device == arrayio.Auto && !job.RepaysGPU() {
		o.device = arrayio.CPU
	}
	c, err := o.openCache(ctx, cache.Config{Budget: max(copier.EngineBytes(b.Cache), min(b.Cache, 1<<20)), Log: log})
	if err != nil {
		return err
	}
	defer c.Close()
	if err := target.open(ctx); err != nil {
		return err
	}
	err = job.Run(ctx, target.catalog, mode, copier.Resources{
		Memory: b.Cache, Engine: (*arrayio.Engine)(c), Scratch: o.Scratch, Planned: bar.plan, Advanced: bar.add,
	})
	if ctx.Err() != nil && err != nil {
		return errors.New("the copy was stopped; the same command with --resume finishes it")
	}
	return copyError(err, exitFailure)
}

func copyError(err error, otherwise int) error {
	if _, refused := errors.AsType[copier.RefusalError](err); refused {
		return withCode(exitUsage, err)
	} else if errors.Is(err, fetch.ErrCorrupt) {
		return withCode(exitBadData, err)
	}
	return withCode(otherwise, err)
}

// name says in the request what is copied. As in a mount, a stored name wins over a
// selection, and "group" stands for the group that it would be a file of.
func (o *copyOptions) name(ctx context.Context, source *catalog.Catalog, from, what string) error {
	if o.request.Source = locate.Canonical(from); o.Ref != "" {
		o.request.Source += "#" + o.Ref
	}
	stem, text, isSelection := selection.Split(what)
	if _, err := source.Lookup(ctx, what); isSelection && errors.Is(err, store.ErrNotFound) {
		if _, err := selection.Parse(text); err != nil {
			return withCode(exitUsage, err)
		}
		what, o.request.Selection = strings.TrimSuffix(stem, "/"), text
		if _, err := source.Lookup(ctx, what); path.Base(what) == "group" && errors.Is(err, store.ErrNotFound) {
			what = store.Parent(what)
		}
	}
	node, err := findNode(ctx, source, what)
	if err == nil {
		o.request.Path = node.Path
	}
	return err
}

// destination returns the options for DST. Those that say how to read are the source's alone.
func (o *copyOptions) destination(from, to string) (d storeOptions) {
	bucketOf := func(location string) string {
		scheme, rest, _ := strings.Cut(locate.Canonical(location), "://")
		bucket, _, _ := strings.Cut(rest, "/")
		return scheme + bucket
	}
	_, fromDisk := localPath(from)
	d.Options.Options = locate.Options{
		Writable: true, SingleWriter: o.SingleWriter, Scratch: o.Scratch,
		Endpoint: cmp.Or(o.toEndpoint, o.Endpoint), VirtualHost: o.VirtualHost, RequesterPays: o.RequesterPays,
		// A public bucket is read with no credentials, and one's own written with them.
		Anonymous: o.Anonymous && (fromDisk && len(o.AllowReferences) == 0 || bucketOf(from) == bucketOf(to)),
	}
	return d
}

// copyTarget is DST, which is made only once nothing else can be refused.
type copyTarget struct {
	storeOptions
	location string
	log      *slog.Logger
	catalog  *catalog.Catalog
}

// check refuses early what the copy would after its look at the source, which may be long.
func (t *copyTarget) check(ctx context.Context, mode copier.Mode) error {
	if !locate.Exists(t.location) {
		return withCode(exitStore, locate.CheckWritable(ctx, t.location, t.Options.Options))
	}
	if err := t.open(ctx); err != nil {
		return err
	}
	return copier.CheckDestination(ctx, t.catalog.Store(), mode)
}

func (t *copyTarget) open(ctx context.Context) (err error) {
	if t.catalog != nil {
		return nil
	}
	if !locate.Exists(t.location) {
		if err := locate.Make(t.location); err != nil {
			return withCode(exitStore, fmt.Errorf("cannot make the destination: %w", err))
		}
	}
	t.catalog, err = t.storeOptions.open(ctx, t.location, t.log)
	return err
}

// close has nothing left to store.
func (t *copyTarget) close() {
	if t.catalog != nil {
		_ = t.catalog.Store().Close()
	}
}
