// Package errkind sorts the errors from inside into the few kinds that the public
// packages promise. Package zarr says what each means.
package errkind

import (
	"errors"
	"net/http"

	"github.com/zarrfs/zarrfs/internal/arrayio/fetch"
	"github.com/zarrfs/zarrfs/internal/arrays"
	"github.com/zarrfs/zarrfs/internal/catalog"
	"github.com/zarrfs/zarrfs/internal/store"
	"github.com/zarrfs/zarrfs/internal/store/locate"
	"github.com/zarrfs/zarrfs/internal/store/remote"
)

// The kinds. An error has at most one.
var (
	ErrNotFound    = errors.New("not found")
	ErrExists      = errors.New("already exists")
	ErrCorrupt     = errors.New("corrupt chunk")
	ErrUnsupported = errors.New("unsupported")
	ErrReadOnly    = errors.New("read-only")
	ErrStale       = errors.New("stale array")
	ErrInvalid     = errors.New("invalid argument")
)

// kindError is one of the kinds, in a cause's own words.
type kindError struct{ kind, cause error }

func (e kindError) Error() string   { return e.cause.Error() }
func (e kindError) Unwrap() []error { return []error{e.kind, e.cause} }

// With gives a kind to a cause that has none.
func With(kind, cause error) error { return kindError{kind, cause} }

// kinds has the better reason first, for an error that has several causes.
var kinds = []kindError{
	{ErrStale, arrays.ErrStale},
	{ErrCorrupt, fetch.ErrCorrupt},
	{ErrReadOnly, store.ErrReadOnly},
	{ErrReadOnly, arrays.ErrUnwritable},
	{ErrExists, catalog.ErrExists},
	{ErrNotFound, store.ErrNotFound},
	{ErrUnsupported, store.ErrNoListing},
	{ErrInvalid, store.ErrBadKey},
}

// Explain gives an error from inside its kind, if it has one.
func Explain(err error) error {
	for _, k := range kinds {
		if errors.Is(err, k.cause) {
			return With(k.kind, err)
		}
	}
	switch {
	case errors.As(err, new(locate.SyntaxError)), errors.As(err, new(catalog.SpecError)):
		return With(ErrInvalid, err)
	case remote.Status(err) == http.StatusNotFound:
		// The bucket is missing. Inside, that is never store.ErrNotFound, which means fill values.
		return With(ErrNotFound, err)
	}
	return err
}
