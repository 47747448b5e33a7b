// Package fs shows a Zarr store as plain files: each group is a directory, and each array
// a set of views such as NAME.npy, NAME.raw and group.nc. A view is computed as it is
// read, from only the chunks that the read touches.
//
// New gives them to this program, as an io/fs.FS. That needs no FUSE:
//
//	files := fs.New(store)
//	header, err := files.Open("temp.npy")   // an io.ReaderAt and an io.Seeker too
//	series, err := files.Open("temp@lat=48.1,lon=11.6.npy")   // a part, which no listing shows
//	http.Handle("/", http.FileServerFS(files))
//
// Mount gives them to every other program, through the kernel, and takes writes if the
// store is writable.
package fs

import (
	"context"
	"io/fs"

	"github.com/zarrfs/zarrfs/internal/arrays"
	"github.com/zarrfs/zarrfs/internal/errkind"
	"github.com/zarrfs/zarrfs/internal/vfs"
	"github.com/zarrfs/zarrfs/internal/view/kinds"
	"github.com/zarrfs/zarrfs/zarr"
)

// FS is a store as a read-only io/fs.FS, and is safe for concurrent use. It lists every
// view. Opening a file sees all that was stored before, and fixes its size.
//
// A file's ModTime is that of its last change, or zero where finding out would cost too
// much, as in a remote store. Errors have the kinds of package zarr, such as
// zarr.ErrCorrupt, besides those of io/fs.
type FS struct {
	files *vfs.FS
}

var _ fs.StatFS = (*FS)(nil)

// New returns the files of a store, which work until that is closed. Closing it also
// frees the files that are still open.
func New(store *zarr.Store) *FS {
	return &FS{vfs.New((*arrays.Store)(store), vfs.Config{Views: kinds.Names()})}
}

// call runs an operation on a path while the store is open.
func (f *FS) call(op, name string, do func(context.Context) error) error {
	err := f.files.Store().Begin()
	if err == nil {
		defer f.files.Store().End()
		err = do(context.Background())
	}
	if err != nil {
		return &fs.PathError{Op: op, Path: name, Err: errkind.Explain(err)}
	}
	return nil
}

// Stat implements io/fs.StatFS.
func (f *FS) Stat(name string) (info fs.FileInfo, err error) {
	err = f.call("stat", name, func(ctx context.Context) error {
		node, err := f.files.Find(ctx, name)
		if err == nil {
			info = fileInfo{name, node.Stat(ctx)}
		}
		return err
	})
	return info, err
}

// Open implements io/fs.FS. A file is also an io.ReaderAt and an io.Seeker, and a
// directory an io/fs.ReadDirFile.
func (f *FS) Open(name string) (file fs.File, err error) {
	err = f.call("open", name, func(ctx context.Context) error {
		node, handle, err := f.files.Open(ctx, name)
		if dir, ok := node.(*vfs.Dir); ok {
			file = &openDir{opened: opened{fs: f, name: name, node: node}, dir: dir}
		} else if err == nil {
			file = newOpenFile(f, name, node, handle)
		}
		return err
	})
	return file, err
}
