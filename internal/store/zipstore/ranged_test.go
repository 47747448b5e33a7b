package zipstore

import (
	"archive/zip"
	"bytes"
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/zarrfs/zarrfs/internal/store"
	"github.com/zarrfs/zarrfs/internal/store/local"
	"github.com/zarrfs/zarrfs/internal/store/memstore"
	"github.com/zarrfs/zarrfs/internal/store/storetest"
)

// bucket holds x.zip, and counts what is asked of it.
type bucket struct {
	*storetest.Faulty
	t testing.TB
}

func newBucket(t testing.TB, archive []byte) bucket {
	b := bucket{&storetest.Faulty{Store: memstore.New()}, t}
	b.replace(archive)
	return b
}

func (b bucket) replace(archive []byte) {
	_, err := b.Store.Put(b.t.Context(), "x.zip", store.Any, archive)
	storetest.Must(b.t, err)
}

func (b bucket) open() *Ranged {
	s, err := OpenRanged(b.t.Context(), b, "x.zip", "x.zip", b.t.TempDir())
	storetest.Must(b.t, err)
	b.t.Cleanup(s.inflated.purge)
	return s
}

// undated is a server that gives no versions.
type undated struct{ store.Store }

func (u undated) Get(ctx context.Context, key string, r store.Request) ([]byte, store.Info, error) {
	data, info, err := u.Store.Get(ctx, key, r)
	return data, store.Info{Size: info.Size}, err
}

func TestRangedContract(t *testing.T) {
	for top, method := range map[string]uint16{"": zip.Store, "x.zarr/": zip.Deflate} {
		t.Run(top, func(t *testing.T) {
			storetest.Run(t, func(t *testing.T, objects map[string][]byte) func() store.Store {
				var entries []string
				for key, data := range objects {
					entries = append(entries, top+key, string(data))
				}
				b := newBucket(t, pack(t, method, entries...))
				return func() store.Store { return b.open() }
			})
		})
	}
}

func TestARangedEntryTakesOneRequest(t *testing.T) {
	var entries []string
	for i := range 1<<16 + 1 { // which takes zip64
		entries = append(entries, fmt.Sprint(i), "")
	}
	b := newBucket(t, pack(t, zip.Store, append(entries, "last", "data")...))
	s := b.open()
	opening := b.Calls(storetest.OpGet)
	data, _, err := s.Get(t.Context(), "last", store.Request{})
	if reading := b.Calls(storetest.OpGet) - opening; string(data) != "data" || opening > 3 || reading != 1 {
		t.Errorf("got %q, %v, in %d and %d requests", data, err, opening, reading)
	}
}

func TestLargeRangedEntries(t *testing.T) {
	large := storetest.Noise(windowSize + 1000)
	for _, method := range []uint16{zip.Store, zip.Deflate} {
		archive := pack(t, method, "k", string(large))
		storetest.WantObject(t, newBucket(t, archive).open(), "k", large)
		archive[windowSize/2] ^= 1
		_, _, err := newBucket(t, archive).open().Get(t.Context(), "k", store.Request{})
		storetest.WantError(t, err, store.ErrDamaged)
	}
}

func TestAHeaderThatIsLongerThanTheDirectorySays(t *testing.T) {
	var archive bytes.Buffer
	w, header := zip.NewWriter(&archive), &zip.FileHeader{Name: "k", Extra: make([]byte, 4*extraGuess)}
	entry, err := w.CreateHeader(header)
	storetest.Must(t, err)
	_, err = entry.Write([]byte("aligned"))
	header.Extra = nil
	storetest.Must(t, errors.Join(err, w.Close()))
	storetest.WantObject(t, newBucket(t, archive.Bytes()).open(), "k", []byte("aligned"))
}

func TestARangedArchiveIsReplaced(t *testing.T) {
	part := store.Request{Offset: 1, Length: 2}
	for _, method := range []uint16{zip.Store, zip.Deflate} {
		b := newBucket(t, pack(t, method, "a", "1111", "b", "2222"))
		s := b.open()
		_, old, err := s.Get(t.Context(), "a", part)
		storetest.Must(t, err)

		b.replace(pack(t, method, "b", "3333", "a", "4444"))
		if data, _, err := s.Get(t.Context(), "a", part); string(data) != "44" {
			t.Errorf("got %q, %v", data, err)
		}
		_, _, err = s.Get(t.Context(), "a", store.Request{If: old.Version})
		storetest.WantError(t, err, store.ErrChanged)

		b.replace(pack(t, method, "c", "5555"))
		storetest.WantObject(t, s, "c", []byte("5555"))
		b.replace(pack(t, method, "d", "6666"))
		storetest.WantListing(t, s, "", "d")

		b.replace([]byte("half an upload"))
		_, _, err = s.Get(t.Context(), "e", store.Request{})
		storetest.WantError(t, err, store.ErrDamaged)
		storetest.Must(t, b.Delete(t.Context(), "x.zip", store.Any))
		if _, _, err = s.Get(t.Context(), "e", store.Request{}); err == nil || errors.Is(err, store.ErrNotFound) {
			t.Errorf("a key of an archive that is gone gave %v", err)
		}
	}
}

func TestWithoutVersionsAReplacementGivesNoWrongByte(t *testing.T) {
	b := newBucket(t, pack(t, zip.Store, "a", "1111", "b", "2222"))
	s, err := OpenRanged(t.Context(), undated{b}, "x.zip", "x.zip", t.TempDir())
	storetest.Must(t, err)
	defer s.Close()
	b.replace(pack(t, zip.Store, "b", "3333", "a", "4444"))
	_, _, err = s.Get(t.Context(), "a", store.Request{Offset: 1, Length: 2})
	storetest.WantError(t, err, zip.ErrChecksum)
}

func TestAFailedFetchIsNotRemembered(t *testing.T) {
	b := newBucket(t, pack(t, zip.Deflate, "k", "0123456789"))
	s, broken, part := b.open(), errors.New("the connection broke"), store.Request{Offset: 2, Length: 2}
	b.SetHook(func(string, string) error { return broken })
	for _, key := range []string{"k", "missing"} {
		if _, _, err := s.Get(t.Context(), key, part); !errors.Is(err, broken) || errors.Is(err, store.ErrDamaged) {
			t.Errorf("%s gave %v", key, err)
		}
	}
	b.SetHook(nil)
	if data, _, err := s.Get(t.Context(), "k", part); string(data) != "23" {
		t.Errorf("got %q, %v", data, err)
	}
}

func TestAClaimOfEndlessEntriesIsRefused(t *testing.T) {
	le := binary.LittleEndian
	record := append([]byte("PK\x06\x06"), make([]byte, 52)...)
	le.PutUint64(record[32:], 1<<40)
	locator := le.AppendUint32(append([]byte("PK\x06\x07"), make([]byte, 12)...), 1)
	end := "PK\x05\x06" + strings.Repeat("\xff", 16) + "\x00\x00"
	_, err := OpenRanged(t.Context(), newBucket(t, append(append(record, locator...), end...)), "x.zip", "x.zip", "")
	storetest.WantError(t, err, errLargeDirectory)
}

func FuzzRanged(f *testing.F) {
	f.Add(pack(f, zip.Store, "a/zarr.json", "{}", "a/c/0", "data"))
	f.Add(pack(f, zip.Deflate, "zarr.json", "{}", "c/0", "data"))
	f.Fuzz(func(t *testing.T, archive []byte) {
		s, err := OpenRanged(t.Context(), newBucket(t, archive), "x.zip", "x.zip", t.TempDir())
		if err != nil {
			return
		}
		defer s.Close()
		for _, key := range s.held.Load().keys {
			for _, r := range []store.Request{{Limit: 1 << 20}, {Length: 1}} {
				if _, _, err := s.Get(t.Context(), key, r); errors.Is(err, store.ErrNotFound) {
					t.Errorf("%q is listed, but missing", key)
				}
			}
		}
	})
}

func unfolded(t *testing.T, objects map[string][]byte) (*Unfolded, string) {
	dir := storetest.Directory(t, objects)
	parent, err := local.Open(dir, true)
	storetest.Must(t, err)
	u := Unfold(parent, t.TempDir())
	t.Cleanup(func() { _ = u.Close() })
	return u, dir
}

func TestArchivesAreDirectories(t *testing.T) {
	u, dir := unfolded(t, map[string][]byte{
		"in/x.zip":      pack(t, zip.Deflate, "x.zarr/zarr.json", "{}", "x.zarr/c/0", "data"),
		"true.zip/c/0":  []byte("plain"),
		"photos.zip":    pack(t, zip.Store, "a/1.jpg", "", "b/2.jpg", ""),
		"truncated.zip": []byte("PK"),
		"empty.zip":     {},
	})
	storetest.WantListing(t, u, "in", "x.zip/")
	storetest.WantListing(t, u, "in/x.zip", "c/", "zarr.json")
	storetest.WantObject(t, u, "in/x.zip/c/0", []byte("data"))
	storetest.WantObject(t, u, "true.zip/c/0", []byte("plain"))
	for _, name := range []string{"photos.zip", "truncated.zip", "empty.zip", "none.zip"} {
		storetest.WantListing(t, u, name)
		_, _, err := u.Get(t.Context(), name+"/zarr.json", store.Request{})
		storetest.WantError(t, err, store.ErrNotFound)
	}
	_, _, err := u.Get(t.Context(), "true.zip/c/1", store.Request{})
	storetest.WantError(t, err, store.ErrNotFound)

	path := filepath.Join(dir, "in/x.zip")
	storetest.Must(t, os.Truncate(path, 50))
	_, _, err = u.Get(t.Context(), "in/x.zip/c/0", store.Request{})
	storetest.WantError(t, err, store.ErrDamaged)
	storetest.Must(t, errors.Join(os.Remove(path), os.Rename(filepath.Join(dir, "true.zip"), path)))
	storetest.WantObject(t, u, "in/x.zip/c/0", []byte("plain"))
}

func TestNoWriteReachesAnArchive(t *testing.T) {
	archive := pack(t, zip.Store, "zarr.json", "{}")
	u, dir := unfolded(t, map[string][]byte{"x.zip": archive, "true.zip/a": {}})
	for _, key := range []string{"x.zip", "x.zip/zarr.json", "x.zip/new/0"} {
		_, err := u.Put(t.Context(), key, store.Any)
		for _, err := range []error{err, u.Delete(t.Context(), key, store.Any), u.DeletePrefix(t.Context(), key)} {
			storetest.WantError(t, err, store.ErrReadOnly)
		}
	}
	if now, err := os.ReadFile(filepath.Join(dir, "x.zip")); !bytes.Equal(now, archive) {
		t.Errorf("the archive has changed: %v", err)
	}
	_, err := u.Put(t.Context(), "true.zip/b", store.Absent)
	storetest.Must(t, err)
}

func TestRememberedArchivesAreBounded(t *testing.T) {
	parent, archive := memstore.New(), pack(t, zip.Store, "zarr.json", "{}")
	u := Unfold(parent, "")
	for i := range maxArchives + 1 {
		_, err := parent.Put(t.Context(), fmt.Sprint(i, ".zip"), store.Any, archive)
		storetest.Must(t, err)
		storetest.WantObject(t, u, fmt.Sprint(i, ".zip/zarr.json"), []byte("{}"))
	}
	if u.archives.Len() != maxArchives {
		t.Errorf("%d archives are remembered", u.archives.Len())
	}
	storetest.WantObject(t, u, "0.zip/zarr.json", []byte("{}"))
}
