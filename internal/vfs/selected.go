package vfs

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"syscall"
	"time"

	"github.com/zarrfs/zarrfs/internal/catalog"
	"github.com/zarrfs/zarrfs/internal/selection"
	"github.com/zarrfs/zarrfs/internal/store"
	"github.com/zarrfs/zarrfs/internal/store/remote"
	"github.com/zarrfs/zarrfs/internal/view"
	"github.com/zarrfs/zarrfs/internal/view/raw"
)

// A name that nothing stored has may be NAME@SELECTION.EXT. Only a lookup gives it that
// meaning: to resolve it is nothing, so that no call can take it for the whole array.

var errSelected = refuse(syscall.EACCES, "the name is that of a selection, which is read-only")

func badSelection(format string, args ...any) error {
	return fmt.Errorf("%w: %s", selection.ErrInvalid, fmt.Sprintf(format, args...))
}

// lookupSelection follows a resolve that found nothing, or failed. It returns neither a
// Node nor an error for a name that is not meant as a selection.
func (d *Dir) lookupSelection(ctx context.Context, name string, began time.Time, failure error) (Node, error) {
	if failure != nil && !d.fs.meansAbsent(ctx, failure) {
		return nil, failure
	}
	n, err := d.selectionNamed(ctx, name)
	if n == nil && (err == nil || errors.Is(err, selection.ErrInvalid)) {
		// An open notices that a name's meaning is old, but none follows "there is none".
		n, err = d.selectionNamed(d.fs.catalog.Since(ctx, began), name)
	}
	switch {
	case errors.Is(err, selection.ErrInvalid):
		return nil, refusalError{syscall.ENOENT, err}
	case err != nil:
		return nil, err
	case n == nil:
		return nil, failure
	}
	return newFleeting(n), nil
}

// meansAbsent reports whether a failure is how the store says that it has no such name.
// Some servers answer 403 for what they lack, and 400 for a name that is long or has a colon.
func (f *FS) meansAbsent(ctx context.Context, err error) bool {
	return errors.Is(err, syscall.ENAMETOOLONG) || remote.Status(err) == http.StatusBadRequest ||
		f.catalog.IsDistant() && f.catalog.IsPermanent(ctx, err)
}

func (d *Dir) selectionNamed(ctx context.Context, name string) (*computed, error) {
	s, err := d.parseSelection(ctx, name)
	if s.part == nil {
		return nil, err
	}
	n, err := d.fs.viewOf(ctx, s, store.Join(d.path, name))
	if err == nil && errors.Is(n.built.err, selection.ErrInvalid) {
		return nil, n.built.err
	}
	return n, err
}

// parseSelection returns what a name selects from, or zero. Programs look for many files
// beside the one that they open, so only those that end as a view does can be at fault.
func (d *Dir) parseSelection(ctx context.Context, name string) (subject, error) {
	stem, text, ok := selection.Split(name)
	if !ok {
		return subject{}, nil
	}
	var extension string
	for _, kind := range d.fs.kinds {
		if len(kind.Name) > len(extension) && strings.HasSuffix(text, "."+kind.Name) {
			extension = kind.Name
		}
	}
	if extension != "" {
		text = text[:len(text)-len(extension)-1]
	}
	part, parseErr := selection.Parse(text)
	if extension == "" && parseErr != nil {
		return subject{}, nil
	}
	// An array of that name may lack the view, or be unreadable.
	if stored, _ := d.fs.catalog.Lookup(ctx, store.Join(d.path, stem+"@"+text)); stored != nil && stored.IsArray {
		return subject{}, nil
	}
	claims, isNamed, err := d.claimsTo(ctx, stem, extension)
	switch {
	case err != nil || !isNamed:
		return subject{}, err
	case extension == "":
		return subject{}, badSelection("the name needs the extension of a view, such as .npy or .nc")
	case len(claims) == 0:
		return subject{}, badSelection("%q has no .%s view", stem, extension)
	case parseErr != nil:
		return subject{}, parseErr
	}
	return subject{claims[0], &part}, nil
}

// claimsTo returns the views that would be STEM.EXT if they applied, the strongest first, and
// whether the stem names anything. A view may apply to a part, and not to the whole.
func (d *Dir) claimsTo(ctx context.Context, stem, extension string) (claims []entry, isNamed bool, err error) {
	group, err := d.group(ctx)
	if err != nil {
		return nil, false, err
	}
	array, err := d.fs.namer(ctx, group).child(stem)
	if err != nil && stem != groupStem {
		return nil, false, err
	}
	isArray := array != nil && array.IsArray
	if !isArray && stem == "_"+groupStem {
		claims, _, err = d.claimsTo(ctx, groupStem, extension)
		return claims[min(1, len(claims)):], len(claims) > 1, err
	}
	if kind := d.fs.kindNamed(extension, false); kind != nil && isArray {
		claims = append(claims, entry{array, kind})
	}
	if kind := d.fs.kindNamed(extension, true); kind != nil && stem == groupStem && kind.Applies(group) {
		claims = append(claims, entry{group, kind})
	}
	slices.SortFunc(claims, byRank)
	return claims, isArray || stem == groupStem, nil
}

// checkNotSelection refuses to make, move or remove a name that a user would take for a part
// of an array, even one out of range. A new array of that name would get their writes.
func (d *Dir) checkNotSelection(ctx context.Context, name string) error {
	if s, _ := d.parseSelection(ctx, name); s.part == nil || d.fs.pending.get(store.Join(d.path, name)) != nil {
		return nil
	}
	if e, err := d.resolve(ctx, name); err != nil || e.node != nil {
		return err
	}
	return errSelected
}

// buildPart cuts a node, and composes the view of what is left.
func (f *FS) buildPart(ctx context.Context, s subject, src *source, compose func(view.Catalog, *catalog.Node) (view.File, error),
) (content view.File, places string, err error) {
	points := selection.KeepAxes
	if !s.kind.OfGroup && slices.Contains([]string{raw.Kind.Name, npyKind, jsonKind}, s.kind.Name) {
		points = selection.DropAxes
	}
	cut, err := s.part.Apply(ctx, f.catalog, src, s.node, points)
	if err != nil {
		return nil, "", err
	}
	if n := cut.Node; n.IsArray && !s.kind.Applies(n) {
		return nil, "", badSelection("%.60s of shape %v has no .%s view", n.Array.Type.String(), n.Array.Shape, s.kind.Name)
	}
	if content, err = compose(cut, cut.Node); err == nil {
		err = cut.Check()
	}
	return content, cut.Places(), err
}

// partName is fileName for a part of an array. It has indices alone, so that it stays
// the same part, and needs no escapes in a header.
func (f *FS) partName(ctx context.Context, group, part *catalog.Node, kind string) (string, error) {
	name := part.Name() + "@" + selection.Of(part.Region()) + "." + kind
	if e, _ := f.namer(ctx, group).resolve(name); e.node != nil { // Its own lookup meets any error again.
		return "", fmt.Errorf("its data would be %q, which is the name of something stored", name)
	}
	return name, nil
}
