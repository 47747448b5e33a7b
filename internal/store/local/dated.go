package local

import (
	"context"
	"errors"
	"io"
	"os"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"github.com/zarrfs/zarrfs/internal/store"
	"github.com/zarrfs/zarrfs/internal/store/diskfile"
)

// namesAtOnce keeps a huge directory from being read far beyond the limit.
const namesAtOnce = 256

var _ store.Dated = (*Store)(nil)

// LastChange implements store.Dated. A removal shows in the time of its
// directory, so a missing prefix is dated by the nearest one that exists.
func (s *Store) LastChange(ctx context.Context, prefix string, limit int) (_ time.Time, examined int, err error) {
	defer store.Annotate(&err, "date", prefix)
	if err := store.CheckPrefix(prefix); err != nil {
		return time.Time{}, 0, err
	}
	s.refreshPath(store.DirPrefix(prefix))
	var st unix.Stat_t
	for key := prefix; ; key = store.Parent(key) {
		if err := unix.Stat(s.path(key), &st); err != nil {
			if err := s.confirmMissing(key, err); err != nil {
				return time.Time{}, 0, err
			}
		} else if key != prefix {
			return diskfile.LastChange(&st), 0, nil
		} else {
			break
		}
	}
	w := dateWalk{store: s, limit: limit}
	if err := w.visit(ctx, prefix); err != nil {
		return time.Time{}, w.examined, err
	}
	return w.latest, w.examined, nil
}

type dateWalk struct {
	store           *Store
	limit, examined int
	latest          time.Time
}

func (w *dateWalk) visit(ctx context.Context, key string) error {
	if w.examined >= w.limit {
		return store.ErrTooLarge
	}
	w.examined++
	path := w.store.path(key)
	var st unix.Stat_t
	err := unix.Lstat(path, &st)
	if err == nil && st.Mode&unix.S_IFMT == unix.S_IFLNK {
		w.latest = diskfile.Later(w.latest, diskfile.LastChange(&st))
		if target, _ := os.Stat(path); target == nil || w.store.encloses(target, store.Parent(key)) {
			return nil // nothing is read through such a link
		}
		err = unix.Stat(path, &st)
	}
	if err == nil {
		w.latest = diskfile.Later(w.latest, diskfile.LastChange(&st))
		if st.Mode&unix.S_IFMT == unix.S_IFDIR {
			err = w.visitChildren(ctx, key)
		}
	}
	if isAbsent(err) {
		w.latest = diskfile.Later(w.latest, time.Now()) // it went since it was listed
		return nil
	}
	return err
}

func (w *dateWalk) visitChildren(ctx context.Context, prefix string) error {
	dir, err := os.OpenFile(w.store.path(prefix), os.O_RDONLY|unix.O_DIRECTORY, 0)
	if err != nil {
		return diskfile.Cause(err)
	}
	defer dir.Close()
	var st unix.Stat_t
	for fd := int(dir.Fd()); ctx.Err() == nil; {
		names, err := dir.Readdirnames(namesAtOnce)
		if errors.Is(err, io.EOF) {
			return nil
		} else if err != nil {
			return diskfile.Cause(err)
		}
		for _, name := range names {
			if strings.HasSuffix(name, diskfile.LockSuffix) {
				continue
			}
			// Every open of a file waits for this, and a path is slower to follow than a name.
			if w.examined < w.limit && unix.Fstatat(fd, name, &st, unix.AT_SYMLINK_NOFOLLOW) == nil && st.Mode&unix.S_IFMT == unix.S_IFREG {
				w.examined, w.latest = w.examined+1, diskfile.Later(w.latest, diskfile.LastChange(&st))
			} else if err := w.visit(ctx, store.Join(prefix, name)); err != nil {
				return err
			}
		}
	}
	return context.Cause(ctx)
}
