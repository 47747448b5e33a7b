package zarr

import "github.com/zarrfs/zarrfs/internal/errkind"

// The kinds of error, for errors.Is. No error has two. One that has none is the
// context's, io/fs.ErrClosed, or a failure of the store itself, such as a full disk or a
// server that does not answer.
var (
	// ErrNotFound means that there is no such store, group or array. A missing chunk is
	// no error: it holds the fill value.
	ErrNotFound = errkind.ErrNotFound
	// ErrExists means that the path of a new group or array is in use.
	ErrExists = errkind.ErrExists
	// ErrCorrupt means that a stored chunk is damaged. The message names it.
	ErrCorrupt = errkind.ErrCorrupt
	// ErrUnsupported means metadata, a codec or a type that this package cannot use, or a
	// store that cannot be listed.
	ErrUnsupported = errkind.ErrUnsupported
	// ErrReadOnly means that the store or the array cannot be written.
	ErrReadOnly = errkind.ErrReadOnly
	// ErrStale means that, since the Array was asked for, another program has removed it,
	// changed its layout, or cut off the box. Ask for it again.
	ErrStale = errkind.ErrStale
	// ErrInvalid means a wrong box, buffer, location, layout, name or option.
	ErrInvalid = errkind.ErrInvalid
)
