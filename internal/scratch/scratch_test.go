package scratch

import (
	"bytes"
	"errors"
	"io"
	"os"
	"testing"

	"golang.org/x/sys/unix"
)

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func newCache(t *testing.T, dir string, size int64) *Cache {
	c := must(NewCache(dir, size))
	t.Cleanup(c.Close)
	return c
}

func TestFilesHaveNoName(t *testing.T) {
	dir := t.TempDir()
	file := must(Create(dir))
	defer file.Close()
	for _, f := range []interface {
		io.ReaderAt
		io.WriterAt
	}{file, newCache(t, dir, 0)} {
		got := make([]byte, 3)
		must(f.WriteAt([]byte("abc"), 1<<20))
		if must(f.ReadAt(got, 1<<20)); string(got) != "abc" {
			t.Errorf("%T gave %q", f, got)
		}
	}
	if names := must(os.ReadDir(dir)); len(names) > 0 {
		t.Errorf("the directory has %v", names)
	}
}

func TestCachesShareOneLimitAcrossDirectories(t *testing.T) {
	growing, page := newCache(t, t.TempDir(), 0), bytes.Repeat([]byte{1}, 4096)
	must(growing.WriteAt(page, 0))
	size := growing.Limit() / 4 * 3
	first := newCache(t, t.TempDir(), size)
	if _, err := NewCache(t.TempDir(), size); !errors.Is(err, unix.ENOSPC) {
		t.Errorf("a second large cache: %v", err)
	}
	first.credit.Store(2 * size) // as if the disk had filled up since
	growing.Forgo()
	if _, err := growing.WriteAt(page, 1<<20); !errors.Is(err, unix.ENOSPC) {
		t.Errorf("growing beyond the limit: %v", err)
	}
	must(growing.WriteAt(page, 0))
	first.Forgo()
	must(growing.WriteAt(page, 1<<20))
	newCache(t, t.TempDir(), size)
}

func TestUnsavedDataTakesTheRoomOfCaches(t *testing.T) {
	for _, full := range []error{unix.ENOSPC, unix.EDQUOT} {
		c, p := newCache(t, t.TempDir(), 0), []byte{1}
		must(c.WriteAt(p, 0))
		if err := WithRoom(t.TempDir(), func() error { return unix.EIO }); !errors.Is(err, unix.EIO) {
			t.Fatal(err)
		}
		must(c.ReadAt(p, 0))
		err := WithRoom(t.TempDir(), func() error {
			if _, err := c.ReadAt(p, 0); errors.Is(err, os.ErrClosed) {
				return nil
			}
			return full
		})
		if _, again := c.WriteAt(p, 0); err != nil || !errors.Is(again, os.ErrClosed) {
			t.Errorf("the writer got %v, and then the cache %v", err, again)
		}
		if err := WithRoom(t.TempDir(), func() error { return full }); !errors.Is(err, full) {
			t.Errorf("a disk that stays full: %v", err)
		}
	}
}
