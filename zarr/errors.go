package zarr

import (
	"errors"

	"github.com/zarrfs/zarrfs/internal/arrayio"
	"github.com/zarrfs/zarrfs/internal/arrays"
	"github.com/zarrfs/zarrfs/internal/catalog"
	"github.com/zarrfs/zarrfs/internal/store"
)

// The kinds of error, for errors.Is. An error that is none of them is a failure of the
// store itself, such as a full disk or a server that does not answer.
var (
	// ErrNotFound means that there is no such store, group or array. A missing chunk is
	// no error: it holds the fill value.
	ErrNotFound = errors.New("not found")
	// ErrExists means that the path of a new group or array is in use.
	ErrExists = errors.New("already exists")
	// ErrCorrupt means that a stored chunk is damaged. The message names it.
	ErrCorrupt = errors.New("corrupt chunk")
	// ErrUnsupported means metadata, a codec or a type that this package cannot use, or a
	// store that cannot be listed.
	ErrUnsupported = errors.New("unsupported")
	// ErrReadOnly means that the store or the array cannot be written.
	ErrReadOnly = errors.New("read-only")
	// ErrStale means that, since the Array was asked for, another program has removed it,
	// changed its layout, or cut off the box. Ask for it again.
	ErrStale = errors.New("stale array")
	// ErrInvalid means a wrong box, buffer, path or option.
	ErrInvalid = errors.New("invalid argument")
)

// kindError is one of the kinds, in a cause's own words.
type kindError struct{ kind, cause error }

func (e kindError) Error() string   { return e.cause.Error() }
func (e kindError) Unwrap() []error { return []error{e.kind, e.cause} }

var kinds = []kindError{
	{ErrStale, arrays.ErrStale},
	{ErrCorrupt, arrayio.ErrCorrupt},
	{ErrReadOnly, store.ErrReadOnly},
	{ErrReadOnly, arrays.ErrUnwritable},
	{ErrExists, catalog.ErrExists},
	{ErrNotFound, store.ErrNotFound},
	{ErrUnsupported, store.ErrNoListing},
	{ErrInvalid, store.ErrBadKey},
}

// explain gives an error from inside its kind.
func explain(err error) error {
	for _, k := range kinds {
		if errors.Is(err, k.cause) {
			return kindError{k.kind, err}
		}
	}
	return err
}
