package catalog

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"unicode/utf8"

	"github.com/zarrfs/zarrfs/internal/store"
	"github.com/zarrfs/zarrfs/internal/store/icechunk"
)

// place is where a new node is to be.
type place struct {
	format int
	// groups are the paths above it that must be groups, outermost first. The root
	// may be an ordinary directory with many stores in it, so these start at the
	// nearest group. With none they are only the directories that are new or empty.
	groups []string
}

// checkPlace refuses a path where no node may be made. A format of zero follows
// the surroundings.
func (c *Catalog) checkPlace(ctx context.Context, path string, format int) (p place, err error) {
	if err := c.checkName(path); err != nil {
		return p, err
	}
	if err := c.checkWritable(ctx, path); err != nil {
		return p, err
	}
	above, around := ancestors(path), 0
	for i, dir := range above {
		switch n, err := c.Refresh(ctx, dir); {
		case errors.Is(err, store.ErrNotFound):
		case err != nil:
			return p, err
		case n.IsArray:
			return p, insideArray(dir)
		case n.Format != 0:
			around, p.groups = n.Format, above[i:]
		}
	}
	if err := c.checkCopies(ctx, path); err != nil {
		return p, err
	}
	if around == 0 {
		if p.groups, err = c.emptyAbove(ctx, path); err != nil {
			return p, err
		}
	} else if format != 0 && format != around {
		c.warnOnce(path, "the new node's Zarr format is not its group's: other readers find it only by its own path")
	}
	if format = cmp.Or(format, around); format == 0 {
		format, err = c.ownFormatBelow(ctx, "")
	}
	p.format = cmp.Or(format, 3)
	return p, err
}

func (c *Catalog) checkWritable(ctx context.Context, path string) error {
	if !c.store.Traits().Writable {
		return store.ErrReadOnly
	}
	if err := store.CheckWritable(ctx, c.store, path); err != nil {
		return err
	}
	return icechunk.CheckOutside(ctx, c.store, path)
}

func (c *Catalog) checkName(path string) error {
	isReserved := func(name string) bool { return store.IsMetadata(name) || name == claimName }
	parts := strings.Split(path, "/")
	switch {
	case !c.store.Traits().Writable:
		return store.ErrReadOnly
	case store.CheckPrefix(path) != nil, !utf8.ValidString(path), slices.ContainsFunc(parts, isReserved):
		return fmt.Errorf("%q cannot name a group or an array: %w", path, store.ErrBadKey)
	case len(parts) > MaxDepth:
		return tooDeep(path)
	}
	return nil
}

func insideArray(path string) error {
	return fmt.Errorf("%w and is an array, which holds no other node", exists(path))
}

// emptyAbove returns the directories above path, as far out as they hold nothing
// but what systems leave everywhere, and an earlier attempt at the same node.
func (c *Catalog) emptyAbove(ctx context.Context, path string) ([]string, error) {
	_, claim, err := c.readClaim(ctx, path)
	if err != nil {
		return nil, err
	}
	dirs := ancestors(path)
	for i, dir := range slices.Backward(dirs) {
		entries, err := c.store.List(ctx, dir)
		if err != nil || slices.ContainsFunc(entries, func(e store.Entry) bool {
			isAttempt := claim != store.Absent && strings.HasPrefix(path+"/", store.Join(dir, e.Name)+"/")
			return !isAttempt && !strings.HasPrefix(e.Name, ".") && e.Name != "lost+found"
		}) {
			return dirs[i+1:], err
		}
	}
	return dirs, nil
}
