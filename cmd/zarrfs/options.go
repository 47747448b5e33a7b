package main

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net/url"
	"strings"

	"github.com/spf13/cobra"

	"github.com/zarrfs/zarrfs/cache"
	"github.com/zarrfs/zarrfs/gpu"
	"github.com/zarrfs/zarrfs/internal/arrayio"
	"github.com/zarrfs/zarrfs/internal/arrays"
	"github.com/zarrfs/zarrfs/internal/budget"
	"github.com/zarrfs/zarrfs/internal/catalog"
	"github.com/zarrfs/zarrfs/internal/metadata"
	"github.com/zarrfs/zarrfs/internal/store"
	"github.com/zarrfs/zarrfs/zarr"
)

// This file holds the groups of flags that several commands share.

// storeOptions say how to reach a store, and what it does not say of itself.
type storeOptions struct{ arrays.Options }

func (o *storeOptions) addFlags(cmd *cobra.Command) {
	o.Scratch = arrays.DefaultScratch()
	cmd.Flags().BoolVar(&o.Anonymous, "anonymous", false, "s3, gs: send no credentials")
	cmd.Flags().StringVar(&o.Endpoint, "endpoint", "", "s3, gs: the `URL` of a server other than Amazon's or Google's")
	cmd.Flags().BoolVar(&o.RequesterPays, "requester-pays", false, "s3, gs: agree to be charged for the requests")
	cmd.Flags().BoolVar(&o.VirtualHost, "virtual-host", false, "s3: name the bucket in the host name of --endpoint, not in the path")
	cmd.Flags().StringVar(&o.Ref, "ref", "", "Icechunk: the `NAME` of a branch, tag or snapshot (default: main)")
	cmd.Flags().StringSliceVar(&o.AllowReferences, "allow-references", nil, "other paths or URLs under which referenced chunks may lie, as `PREFIX,...`")
	cmd.Flags().BoolVar(&o.Consolidated, "consolidated", false, "take metadata from the consolidated copy, without asking each node")
	addChoice(cmd, &o.TransposedShards, "transposed-shards", "which layout an ambiguous transposition ahead of sharding has",
		metadata.SpecLayout, metadata.TensorStoreLayout)
}

// addWriteFlags is for the commands that can write.
func (o *storeOptions) addWriteFlags(cmd *cobra.Command) {
	cmd.Flags().BoolVar(&o.SingleWriter, "single-writer", false, "nothing else writes to the store: allow S3 without conditional writes, and exclusive locks anywhere")
}

// open returns the hierarchy at a location, for the commands that need no cache. The
// caller closes its store.
func (o *storeOptions) open(ctx context.Context, location string, log *slog.Logger) (*catalog.Catalog, error) {
	o.Log = log
	c, err := arrays.OpenCatalog(ctx, location, o.Options)
	return c, withCode(exitStore, err)
}

// localPath returns the path of a store that is on this machine.
func localPath(location string) (path string, ok bool) {
	if u, err := url.Parse(location); err == nil && u.Scheme == "file" && u.Opaque == "" && (u.Host == "" || u.Host == "localhost") {
		return u.Path, true
	}
	return location, !strings.Contains(location, "://")
}

// arrayPath returns the optional ARRAY that follows STORE, as a key prefix.
func arrayPath(args []string) string {
	if len(args) < 2 {
		return ""
	}
	return strings.Trim(args[1], "/")
}

// findNode is Lookup that also knows a root array by the name that a mount gives it.
func findNode(ctx context.Context, c *catalog.Catalog, path string) (*catalog.Node, error) {
	node, err := c.Lookup(ctx, path)
	if errors.Is(err, store.ErrNotFound) {
		if root, err := c.Lookup(ctx, ""); err == nil && root.IsArray && root.Name() == path {
			return root, nil
		}
		err = fmt.Errorf("%s has no array %q", c.Store(), path)
	}
	return node, withCode(exitStore, err)
}

// eachArray visits the arrays at or under a path, and any group that is broken.
func eachArray(ctx context.Context, c *catalog.Catalog, path string, visit func(*catalog.Node)) error {
	top, err := findNode(ctx, c, path)
	if err != nil {
		return err
	}
	found := false
	err = c.Walk(ctx, top.Path, func(node *catalog.Node) error {
		found = found || node.IsArray || node.Format != 0 || node.Err != nil
		if node.IsArray || node.Err != nil {
			visit(node)
		}
		return nil
	})
	if err == nil && !found {
		err = fmt.Errorf("found no Zarr array or group in %s", c.Store())
	}
	return withCode(exitStore, err)
}

// displayName returns what people call a node.
func displayName(node *catalog.Node) string {
	switch {
	case node.Path != "":
		return printable(node.Path)
	case node.IsArray:
		return node.Name()
	}
	return "/"
}

// readOptions say how to decode.
type readOptions struct {
	storeOptions
	device    arrayio.Device
	cache     sizeValue
	dirty     sizeValue // a flag of mount alone
	gpuMemory sizeValue
	strict    bool
}

func (o *readOptions) addFlags(cmd *cobra.Command) {
	o.storeOptions.addFlags(cmd)
	o.device = arrayio.Auto
	addChoice(cmd, &o.device, "device", "auto: whichever is faster; gpu: all that the GPU can take, or fail",
		arrayio.Auto, arrayio.GPU, arrayio.CPU)
	flags := cmd.Flags()
	flags.Var(&o.cache, "cache", "budget for decoded data (default: a quarter of RAM, at most 6G)")
	flags.Var(&o.gpuMemory, "gpu-memory", "budget for GPU memory (default: leaves most of it free)")
	flags.BoolVar(&o.strict, "strict", false, "decode chunks that carry no checksum on the CPU")
	flags.StringVar(&o.Scratch, "scratch", o.Scratch, "`DIR` for what does not fit in memory")
	flags.Lookup("scratch").DefValue = "$TMPDIR or /var/tmp"
	must(cmd.MarkFlagDirname("scratch"))
}

// openStore returns the store at a location, which the caller closes.
func (o *readOptions) openStore(ctx context.Context, location string, log *slog.Logger) (*zarr.Store, error) {
	// Under a ulimit, the two budgets must be chosen together.
	b, err := budget.Plan(budget.Wish{Cache: int64(o.cache), Dirty: int64(o.dirty), Writable: o.Writable})
	if err != nil {
		return nil, err
	}
	c, err := o.openCache(ctx, cache.Config{Budget: b.Cache, Scratch: o.Scratch, Log: log})
	if err != nil {
		return nil, err
	}
	defer c.Close() // It lasts as long as the store.
	options := []zarr.Option{
		zarr.WithCache(c), zarr.WithDirtyBudget(b.Dirty), zarr.WithScratch(o.Scratch), zarr.WithLog(log), zarr.WithEndpoint(o.Endpoint),
		zarr.WithRef(o.Ref), zarr.AllowReferences(o.AllowReferences...), zarr.WithTTL(o.TTL),
	}
	add := func(chosen bool, option zarr.Option) {
		if chosen {
			options = append(options, option)
		}
	}
	add(o.Writable, zarr.Writable())
	add(o.Anonymous, zarr.Anonymous())
	add(o.RequesterPays, zarr.RequesterPays())
	add(o.VirtualHost, zarr.VirtualHost())
	add(o.Consolidated, zarr.Consolidated())
	add(o.SingleWriter, zarr.SingleWriter())
	add(o.AllowLossy, zarr.AllowLossy())
	add(o.TransposedShards != "", zarr.WithTransposedShards(string(o.TransposedShards)))
	s, err := zarr.Open(ctx, location, options...)
	if why := (*arrayio.Engine)(c).GPU().Missing(); err == nil && why != nil {
		log.Warn("using the CPU", "reason", why)
	}
	return s, withCode(exitStore, err)
}

func (o *readOptions) openCache(ctx context.Context, cfg cache.Config) (*cache.Cache, error) {
	if o.device == arrayio.CPU {
		return cache.New(cfg)
	}
	device, err := gpu.Open(ctx, gpu.Config{
		Cache: cfg, Memory: int64(o.gpuMemory), Strict: o.strict, Optional: o.device == arrayio.Auto, Always: o.device == arrayio.GPU,
	})
	if err != nil {
		return nil, fmt.Errorf("--device %s: %w", o.device, err)
	}
	return device.Cache(), nil
}

// addTemplateFlags adds the flags that say how new arrays are stored.
func addTemplateFlags(cmd *cobra.Command, t *metadata.Template, prefix string) {
	flags := cmd.Flags()
	flags.Var((*shapeValue)(&t.Chunks), "chunks", prefix+"chunk shape (default: chosen from the shape)")
	flags.Var((*shapeValue)(&t.Shards), "shards", prefix+"shard shape (default: no shards)")
	flags.StringVar(&t.Codec, "codec", "", prefix+"a `CODEC` such as zstd:5, blosc:lz4:5:shuffle or none (default: zstd)")
	flags.StringVar(&t.Fill, "fill", "", prefix+"the fill `VALUE`, such as -1 or NaN (default: zero)")
	flags.IntVar(&t.Format, "format", 0, prefix+"Zarr format, `2|3` (default: the store's, or 3)")
	complete(cmd, "format", []string{"2", "3"})
}
