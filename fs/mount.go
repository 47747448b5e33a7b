package fs

import (
	"context"

	"github.com/zarrfs/zarrfs/internal/arrays"
	"github.com/zarrfs/zarrfs/internal/errkind"
	"github.com/zarrfs/zarrfs/internal/metadata"
	"github.com/zarrfs/zarrfs/internal/mount"
	"github.com/zarrfs/zarrfs/internal/vfs"
	"github.com/zarrfs/zarrfs/internal/view/kinds"
	"github.com/zarrfs/zarrfs/zarr"
)

// MountConfig has the choices of `zarrfs mount` that are not the store's. The zero value
// chooses its defaults.
type MountConfig struct {
	// Views names the views that a listing shows, such as "npy" and "nc". The others
	// still open by name.
	Views []string
	// IO is "auto", "direct" or "cached": whether reads pass through the kernel's page cache.
	IO string
	// AllowOther lets other users in, as far as the store's permissions allow.
	AllowOther bool
	// AllowDelete lets unlinking a file delete its array.
	AllowDelete bool
	// AllowGrow lets writing past the end of a file lengthen its array's first axis.
	AllowGrow bool
	// NewArrays is how the arrays are stored that programs make by writing NAME.npy.
	NewArrays zarr.Layout
}

// Mounted is a store that the kernel shows at a directory. Only Mount makes one.
type Mounted mount.Mounted

// Mount shows a store at an existing directory, through FUSE, and returns once it can be
// used. The context bounds only that wait. The mount is writable if the store is, and
// Unmount or Wait must return before the store is closed.
//
// It is for other processes. This one gets EDEADLK there, because a thread that waits for
// its own process cannot even be killed: it has New instead.
func Mount(ctx context.Context, store *zarr.Store, dir string, cfg MountConfig) (*Mounted, error) {
	if cfg.Views == nil {
		cfg.Views = kinds.Default
	}
	s, l := (*arrays.Store)(store), cfg.NewArrays
	if err := ctx.Err(); err != nil {
		return nil, err
	}
	if err := s.Begin(); err != nil {
		return nil, err
	}
	defer s.End()
	files := vfs.New(s, vfs.Config{
		Views: cfg.Views, Shared: cfg.AllowOther, Writable: true, AllowDelete: cfg.AllowDelete, AllowGrow: cfg.AllowGrow,
		Template: metadata.Template{Format: l.Format, Chunks: l.Chunks, Shards: l.Shards, Codec: l.Codec, Fill: l.Fill},
	})
	if err := files.Prepare(ctx); err != nil {
		return nil, errkind.Explain(err)
	}
	m, err := mount.Mount(files, dir, mount.Options{Source: s.Location(), IO: mount.IOMode(cfg.IO)})
	return (*Mounted)(m), err
}

// Unmount ends the mount, and then is Wait. While a program uses the mount, it fails and
// changes nothing. If the mount has gone already, what is at its directory is left alone.
func (m *Mounted) Unmount() error {
	if err := (*mount.Mounted)(m).Unmount(); err != nil {
		return err
	}
	return m.Wait()
}

// Wait returns once the mount has ended, by any means, and what was written is in the
// store. Its error lists what is not, and where that is kept.
func (m *Mounted) Wait() error { return (*mount.Mounted)(m).Wait() }
