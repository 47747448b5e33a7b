package reference

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/zarrfs/zarrfs/internal/store"
	"github.com/zarrfs/zarrfs/internal/store/diskfile"
)

// realPath follows the links in an absolute path. If it fails, the result is the path
// as far as it could be followed, and then the rest.
func realPath(path string) (string, error) {
	resolved, err := filepath.EvalSymlinks(path)
	if err == nil {
		return resolved, nil
	}
	// A reference may be long, and each step back walks the path again.
	const maxMissing = 16
	end := len(path)
	for range maxMissing {
		if end = strings.LastIndexByte(path[:end], '/'); end <= 0 {
			break
		}
		if dir, failed := filepath.EvalSymlinks(path[:end]); failed == nil {
			return filepath.Join(dir, path[end:]), diskfile.Cause(err)
		}
	}
	return filepath.Clean(path), diskfile.Cause(err)
}

// reachLocal refuses a file outside before it says whether that exists.
func (f *Follower) reachLocal(p place) (source, string, error) {
	resolved, missing := realPath(p.path)
	prefix, err := f.permit(place{path: resolved})
	switch {
	case err != nil && resolved != p.path:
		return nil, "", fmt.Errorf("it is %.300q: %w", resolved, err)
	case err != nil:
		return nil, "", err
	case missing != nil:
		return nil, "", missing
	case prefix.path == resolved:
		prefix.path = filepath.Dir(resolved)
	}
	return directory(prefix.path), strings.TrimLeft(resolved[len(prefix.path):], "/"), nil
}

// directory is a source that no link leads out of, even one made after the path was
// judged.
type directory string

// use calls read with a file, and again if that changes meanwhile.
func (d directory) use(ctx context.Context, key string, read func(diskfile.File) error) (info store.Info, err error) {
	root, err := os.OpenRoot(string(d))
	if err != nil {
		return info, diskfile.Cause(err)
	}
	defer root.Close()
	err = diskfile.Reread(ctx, func() error {
		handle, err := root.OpenFile(key, unix.O_PATH, 0)
		if err != nil {
			return diskfile.Cause(err)
		}
		defer handle.Close()
		// Opening a device can have effects, so the kind is checked first.
		stat, err := handle.Stat()
		if err != nil || !stat.Mode().IsRegular() {
			return errors.Join(diskfile.Cause(err), diskfile.ErrNotRegular)
		}
		file, err := diskfile.Open("/proc/self/fd/" + strconv.Itoa(int(handle.Fd())))
		if err != nil {
			return err
		}
		defer file.Close()
		info = file.Info
		info.ETag = localETag(stat, info)
		return read(file)
	})
	return info, err
}

// localETag is what Icechunk's storage library calls the ETag of a local file.
func localETag(stat fs.FileInfo, info store.Info) string {
	return fmt.Sprintf("%x-%x-%x", stat.Sys().(*syscall.Stat_t).Ino, info.Modified.UnixMicro(), info.Size)
}

func (d directory) Stat(ctx context.Context, key string) (store.Info, error) {
	return d.use(ctx, key, func(diskfile.File) error { return nil })
}

func (d directory) Get(ctx context.Context, key string, r store.Request) (data []byte, info store.Info, err error) {
	info, err = d.use(ctx, key, func(file diskfile.File) error {
		offset, length, err := r.Span(file.Info)
		if err != nil {
			return err
		}
		data = r.Destination(length)
		if _, err = file.ReadAt(data, offset); errors.Is(err, io.EOF) {
			return diskfile.ErrModified
		} else if err != nil {
			return err
		}
		return file.CheckUnmodified()
	})
	return data, info, err
}
