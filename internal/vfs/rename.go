package vfs

import (
	"context"
	"errors"
	"syscall"
	"time"

	"github.com/zarrfs/zarrfs/internal/arrays"
	"github.com/zarrfs/zarrfs/internal/store"
	"github.com/zarrfs/zarrfs/internal/vfs/edit"
	"github.com/zarrfs/zarrfs/internal/view/npy"
)

var errImmovable = refuse(syscall.EPERM, "only a .npy or .json file that was made in this mount can be renamed, and only to a name of its kind")

// Rename moves a staged file, or an array that is only a saved .npy file. Nothing
// else can move: a store has no rename, and EXDEV would make mv copy the
// elements, lose the metadata and delete the original.
func (d *Dir) Rename(ctx context.Context, name string, to *Dir, newName string) error {
	return d.alter(ctx, name, func(ctx context.Context, path string) error {
		if err := to.checkNotSelection(ctx, newName); err != nil {
			return err
		}
		file := d.fs.pending.get(path)
		if file == nil {
			return d.moveArray(ctx, name, to, newName)
		}
		if file.Status().Phase != edit.Staged {
			return refuse(syscall.EPERM, "an unfinished array cannot be renamed")
		}
		if isJSON(newName) {
			if saved, err := to.saveStaged(ctx, file, newName, true); err != nil {
				return err
			} else if saved {
				return d.fs.dropPending(store.Join(to.path, newName))
			}
		}
		if err := to.receive(ctx, file, newName); err != nil {
			return errors.Join(err, file.join(nil))
		}
		if replaced := d.fs.pending.move(path, store.Join(to.path, newName), file); replaced != nil {
			if err := replaced.unlink(); err != nil {
				return err
			}
		}
		return file.Moved()
	})
}

// receive gives a staged file's bytes the meaning that they have under a name.
func (d *Dir) receive(ctx context.Context, file *file, name string) error {
	if err := checkNewName(name); err != nil {
		return err
	}
	path := store.Join(d.path, name)
	// A new array that is whole may be in the middle of being published.
	if other := d.fs.pending.get(path); other != nil && other.Status().Complete() {
		_ = other.Flush() // If that fails, it is replaced like any unfinished one.
	}
	e, err := d.resolve(ctx, name)
	if err != nil {
		return err
	}
	if e.node != nil {
		return d.fs.replaceView(ctx, e, path, file)
	}
	arrayPath, isArray := d.newArrayPath(name)
	if !isArray {
		return nil
	}
	if err := d.checkVacant(ctx, arrayPath); err != nil {
		return err
	}
	// An unfinished array of that name has chunks where this one's will go.
	if err := d.fs.dropPending(path); err != nil {
		return err
	}
	if err := file.Become(d.fs.drafter(arrayPath, file)); err != nil {
		return err
	}
	file.passTimeOn(ctx)
	return nil
}

func (f *FS) replaceView(ctx context.Context, e entry, path string, file *file) error {
	if e.kind == nil || !e.kind.Writable {
		return errComputed
	}
	node, err := f.catalog.Refresh(ctx, e.node.Path)
	if err != nil {
		return err
	}
	if !e.kind.Applies(node) {
		return ErrOutdated
	}
	old, err := f.fileOf(ctx, entry{node, e.kind}, path)
	if err != nil {
		return err
	}
	v := old.version()
	if v == nil {
		return ErrOutdated
	}
	if err := v.CheckWritable(); err != nil {
		return err
	}
	if err := file.join(&node.Path); err != nil {
		return err
	}
	if err := f.applyMode(v.Path, file.mode.Load()); err != nil {
		return err
	}
	f.truncated.overtake(old)
	if err := file.Replace(old.File); err != nil {
		return err
	}
	file.show(v, e.kind.Name)
	file.passTimeOn(ctx)
	return nil
}

// moveArray serves programs that save to tmp.npy and then rename it. The file has
// become an array by then, but one whose metadata holds nothing to lose.
func (d *Dir) moveArray(ctx context.Context, name string, to *Dir, newName string) error {
	e, err := d.resolve(ctx, name)
	if err != nil {
		return err
	}
	switch {
	case d.fs.isDocument(e) && isJSON(newName):
		return d.moveDocument(ctx, e, to, newName)
	case d.fs.isDocument(e):
		return d.backUp(ctx, e, name, to, newName)
	}
	arrayPath, isArray := to.newArrayPath(newName)
	if e.kindName() != npyKind || !isArray {
		return errImmovable
	}
	node, err := d.fs.catalog.Refresh(ctx, e.node.Path)
	if err != nil {
		return err
	}
	if node.Array == nil {
		return errImmovable
	}
	v, err := d.fs.arrays.Get(ctx, node)
	if err != nil {
		return err
	}
	maker := d.fs.shown(v, makerKind)
	if maker == nil || v.Meta != node.Array { // Any change to the metadata gives another pointer.
		return errImmovable
	}
	if staysOpen(v) {
		return refuse(syscall.EBUSY, "a new array cannot be renamed while it is open, mapped or truncated")
	}
	copied := d.fs.newFile(store.Join(to.path, newName), inodeNumber(arrayPath, npyKind))
	copied.File = edit.Stage(copied.spoolPath)
	copied.modified.Store(maker.Stat(ctx).Modified.UnixNano())
	copied.dated.Store(true)
	copied.mode.Store(maker.mode.Load())
	err = v.HandOver(func() error {
		if err := export(ctx, v, copied.NewWriter()); err != nil {
			return err
		}
		return to.receive(ctx, copied, newName)
	})
	if err != nil {
		return errors.Join(err, copied.Discard())
	}
	return d.fs.arrays.Delete(ctx, node.Path)
}

// staysOpen reports whether one of a new array's files is open or truncated. It
// waits for the releases of those that were just closed.
func staysOpen(v *arrays.Version) bool {
	inUse := func() bool {
		for _, known := range v.Files.Range {
			if f := known.(*file); f.links.Load() > 1 || !f.Status().Complete() {
				return true
			}
		}
		return false
	}
	for start := time.Now(); inUse(); time.Sleep(time.Millisecond) {
		if time.Since(start) > writePatience {
			return true
		}
	}
	return false
}

// export writes an array as an .npy file, and releases the writer.
func export(ctx context.Context, v *arrays.Version, w *edit.Writer) error {
	meta, r := v.Meta, v.NewReader()
	defer r.Close()
	header, buf := npy.Header(meta.Type, meta.Shape), make([]byte, min(meta.Size(), copySize))
	err := w.WriteAt(header, 0)
	for off := int64(0); off < meta.Size() && err == nil; off += copySize {
		part := buf[:min(meta.Size()-off, copySize)]
		if err = r.ReadAt(ctx, part, off); err == nil {
			err = w.WriteAt(part, int64(len(header))+off)
		}
	}
	return errors.Join(err, w.Release())
}
