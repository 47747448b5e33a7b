package storetest

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"strconv"
	"testing"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/zarrfs/zarrfs/internal/store"
)

func conditions(t *testing.T, open func() store.Store) {
	s, ctx := open(), t.Context()
	const key = "new/dir/" + awkwardKey
	refused := func(condition store.Version) {
		t.Helper()
		_, err := s.Put(ctx, key, condition, []byte("refused"))
		WantError(t, err, store.ErrChanged)
		WantError(t, s.Delete(ctx, key, condition), store.ErrChanged)
	}
	Must(t, s.Delete(ctx, key, store.Any))
	Must(t, s.Delete(ctx, key, store.Absent))
	first := Put(t, s, key, store.Absent, "one")
	WantListing(t, s, "new", "dir/")
	refused(store.Absent)
	second, err := s.Put(ctx, key, first, []byte("t"), nil, []byte("wo"))
	Must(t, err)
	refused(first)
	Must(t, s.Sync(ctx))
	WantObject(t, open(), key, []byte("two"))
	if info := WantObject(t, s, key, []byte("two")); info.Version != second {
		t.Errorf("Put gave version %q, Get %q", second, info.Version)
	}
	if err := s.Delete(ctx, key, second); errors.Is(err, store.ErrUnsafeDelete) {
		WantObject(t, s, key, []byte("two"))
		Must(t, s.Delete(ctx, key, store.Any))
	} else {
		Must(t, err)
	}
	WantMissing(t, s, key)
	refused(second)
	_, err = s.Put(ctx, key, store.Absent)
	Must(t, err)
	WantObject(t, s, key, nil)
}

// versionsDiffer writes quickly and at one size, which is what fools a version
// made of inode, time and size.
func versionsDiffer(t *testing.T, open func() store.Store) {
	s := open()
	seen := map[store.Version]bool{store.Any: true, store.Absent: true}
	for i := range 30 {
		version := Put(t, s, "k", store.Any, strconv.Itoa(100+i))
		if seen[version] {
			t.Fatalf("version %q stands for two contents", version)
		}
		seen[version] = true
		if i%3 == 0 {
			Must(t, s.Delete(t.Context(), "k", store.Any))
		}
	}
}

func deletePrefix(t *testing.T, open func() store.Store) {
	s, ctx := open(), t.Context()
	Put(t, s, "a/c/fresh", store.Any, "x")
	for _, prefix := range []string{"a", "odd", "none", "zarr.json"} {
		Must(t, s.DeletePrefix(ctx, prefix))
	}
	WantListing(t, s, "", "a.b", "ab/", "zarr.json")
	Must(t, s.Sync(ctx))
	WantListing(t, open(), "", "a.b", "ab/", "zarr.json")
	WantMissing(t, s, "a/c/0")
	WantMissing(t, s, "a/c/fresh")
}

func lastChange(t *testing.T, open func() store.Store) {
	s, ctx := open(), t.Context()
	dated, ok := s.(store.Dated)
	if !ok || s.Traits().Remote {
		return
	}
	date := func() time.Time {
		latest, _, err := dated.LastChange(ctx, "a", 100)
		Must(t, err)
		return latest
	}
	for _, change := range []func(){
		func() { Put(t, s, "a/c/0", store.Any, "9876543210") },
		func() { Must(t, s.Delete(ctx, "a/c/0", store.Any)) },
		func() { Must(t, s.DeletePrefix(ctx, "a")) },
	} {
		before := date()
		if again := date(); !again.Equal(before) {
			t.Errorf("the date moved from %v to %v by itself", before, again)
		}
		time.Sleep(time.Until(before) + 25*time.Millisecond) // the kernel's clock moves in ticks
		change()
		if after := date(); !after.After(before) {
			t.Errorf("a change took the date from %v to %v", before, after)
		}
	}
}

// model compares random operations with a map.
func model(t *testing.T, open func() store.Store) {
	s, ctx := open(), t.Context()
	random := rand.New(rand.NewPCG(3, 4))
	anyKey := func() string { return fmt.Sprintf("m/%d/%d", random.IntN(2), random.IntN(3)) }
	want := map[string][]byte{}
	for step := range 150 {
		switch key := anyKey(); random.IntN(8) {
		case 0:
			Must(t, s.Sync(ctx))
			s = open()
		case 1:
			Must(t, s.Sync(ctx))
		case 2, 3:
			Must(t, s.Delete(ctx, key, store.Any))
			delete(want, key)
		default:
			want[key] = bytes.Repeat([]byte{byte(step)}, random.IntN(2000))
			Put(t, s, key, store.Any, string(want[key]))
		}
		key := anyKey()
		if data, ok := want[key]; ok {
			WantObject(t, s, key, data)
		} else {
			WantMissing(t, s, key)
		}
	}
}

// flip is a read-modify-write of one byte of a shared object, done as a writer of
// chunks does it: an object of zeros is deleted. It fails if the byte is not as
// the caller left it, which is the sign of a lost update.
func flip(ctx context.Context, s store.Store, key string, size, index int, from, to byte) error {
	for {
		data, info, err := s.Get(ctx, key, store.Request{})
		if errors.Is(err, store.ErrNotFound) {
			data, info.Version = make([]byte, size), store.Absent
		} else if err != nil {
			return err
		}
		if data[index] != from {
			return fmt.Errorf("lost update: byte %d is %d, not %d", index, data[index], from)
		}
		data[index] = to
		empty := bytes.Equal(data, make([]byte, size))
		if empty {
			err = s.Delete(ctx, key, info.Version)
		}
		if !empty || errors.Is(err, store.ErrUnsafeDelete) {
			_, err = s.Put(ctx, key, info.Version, data)
		}
		if err == nil {
			return s.Sync(ctx)
		} else if !errors.Is(err, store.ErrChanged) {
			return err
		}
	}
}

func noUpdateIsLost(t *testing.T, open func() store.Store) {
	const writers, rounds = 4, 15
	var group errgroup.Group
	for w := range writers {
		s := open()
		group.Go(func() error {
			for round := range byte(rounds) {
				if err := flip(t.Context(), s, "shared/0", writers, w, round%2, 1-round%2); err != nil {
					return err
				}
			}
			return nil
		})
	}
	Must(t, group.Wait())
	WantObject(t, open(), "shared/0", bytes.Repeat([]byte{1}, writers))
}

func noObjectIsMixed(t *testing.T, open func() store.Store) {
	s, ctx := open(), t.Context()
	Put(t, s, "k", store.Any, "\x00")
	var group errgroup.Group
	for w := range 4 {
		group.Go(func() error {
			for i := range 10 {
				half := bytes.Repeat([]byte{byte(10*w + i)}, 20_000+i)
				if _, err := s.Put(ctx, "k", store.Any, half, half); err != nil {
					return err
				}
				data, _, err := s.Get(ctx, "k", store.Request{})
				if err != nil {
					return err
				}
				if bytes.Count(data, data[:1]) != 2*(20_000+int(data[0])%10) {
					return errors.New("read a mixture of two objects")
				}
			}
			return s.Sync(ctx)
		})
	}
	Must(t, group.Wait())
}
