package catalog

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"syscall"

	"github.com/zarrfs/zarrfs/internal/metadata"
	"github.com/zarrfs/zarrfs/internal/store"
)

// Delete removes an array, metadata first, or a group with no children, and
// keeps consolidated metadata true. Files that belong to neither stay.
func (c *Catalog) Delete(ctx context.Context, path string) error {
	if !c.store.Traits().Writable {
		return store.ErrReadOnly
	}
	n, err := c.Refresh(ctx, path)
	if err != nil {
		return err
	}
	if !n.IsArray {
		if _, err := c.checkEmpty(ctx, path); err != nil {
			return err
		}
	}
	held, err := c.claim(ctx, path)
	if errors.Is(err, syscall.ENOSPC) || errors.Is(err, syscall.EDQUOT) {
		// Deleting is how people make room, so it goes ahead unclaimed.
		held, err = &claim{catalog: c, path: path}, nil
	}
	if err != nil {
		return err
	}
	defer held.abandon()
	defer c.noteChange()
	if err := c.deleteMetadata(ctx, path); err != nil {
		return errors.Join(err, held.releaseIfIntact(ctx))
	}
	if n.IsArray {
		err = c.deleteChunks(ctx, held)
	} else {
		// A child that has come meanwhile stays, in a plain directory.
		vacant, _ := c.checkEmpty(ctx, path)
		err = held.release(ctx, vacant)
	}
	if err != nil {
		return err
	}
	return c.store.Sync(ctx)
}

func (c *Catalog) deleteChunks(ctx context.Context, held *claim) error {
	// Metadata that outlived its chunks in a crash would serve fill values.
	if err := c.store.Sync(ctx); err != nil {
		return err
	}
	return held.vacate(ctx)
}

// releaseIfIntact ends a claim after a failure, unless it has chunks to speak for.
func (h *claim) releaseIfIntact(ctx context.Context) error {
	if d, err := h.catalog.describe(ctx, h.path, 0); len(d) == 0 {
		return err
	}
	return h.release(ctx, false)
}

// deleteMetadata removes the copies first, so that a failure can be retried, and
// then the documents in an order that never lets a hidden one count.
func (c *Catalog) deleteMetadata(ctx context.Context, path string) error {
	names := []string{metadata.ConsolidatedV2, metadata.GroupV2, metadata.ArrayV2, metadata.NodeV3, metadata.AttributesV2}
	// A file of that name which is no copy is somebody's own.
	if copied, _ := c.parseConsolidated(path, c.get(ctx, path, metadata.ConsolidatedUndotted)); copied != nil {
		names = slices.Insert(names, 0, metadata.ConsolidatedUndotted)
	}
	wasCopied, err := c.editCopies(ctx, path, func(copied *metadata.Consolidated, group string) error {
		if group == path {
			return errNoEdit
		}
		copied.Remove(relative(group, path))
		return nil
	})
	if err != nil {
		return err
	}
	hasLists, err := c.delist(ctx, path)
	if err != nil {
		return err
	}
	for _, name := range names {
		if err := c.store.Delete(ctx, store.Join(path, name), store.Any); err != nil {
			return err
		}
	}
	gone := entry{asOf: c.now()}
	if path == "" {
		gone.node = &Node{}
	}
	c.cache.set(key{nodeKey, path}, gone)
	// An edit may have put the node back into the records meanwhile.
	if hasLists {
		_, err = c.delist(ctx, path)
	}
	if wasCopied && err == nil {
		err = c.consolidate(ctx, path)
	}
	return err
}

// checkEmpty refuses a group with any directory in it, even an unfinished array.
// It reports whether the path holds nothing but a claim and debris.
func (c *Catalog) checkEmpty(ctx context.Context, path string) (vacant bool, err error) {
	entries, err := c.store.List(ctx, path)
	if err != nil {
		return false, err
	}
	for _, dir := range directories(path, entries) {
		inside, err := c.store.List(ctx, dir)
		if err != nil {
			return false, err
		}
		if len(inside) == 0 || len(slices.DeleteFunc(inside, isDebris)) > 0 {
			return false, fmt.Errorf("%q: %w: it holds %q", path, ErrNotEmpty, baseName(dir))
		}
	}
	return !slices.ContainsFunc(entries, func(e store.Entry) bool { return !e.IsDir && !isClaim(e) && !isDebris(e) }), nil
}
