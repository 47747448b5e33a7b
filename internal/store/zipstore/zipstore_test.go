package zipstore

import (
	"archive/zip"
	"bytes"
	"compress/flate"
	"encoding/binary"
	"fmt"
	"hash/crc32"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"testing/synctest"

	"github.com/zarrfs/zarrfs/internal/store"
	"github.com/zarrfs/zarrfs/internal/store/storetest"
)

// pack returns an archive of entries given as name, content, name, content...
func pack(t testing.TB, method uint16, entries ...string) []byte {
	var archive bytes.Buffer
	w := zip.NewWriter(&archive)
	for i := 0; i < len(entries); i += 2 {
		entry, err := w.CreateHeader(&zip.FileHeader{Name: entries[i], Method: method})
		storetest.Must(t, err)
		_, err = io.WriteString(entry, entries[i+1])
		storetest.Must(t, err)
	}
	storetest.Must(t, w.Close())
	return archive.Bytes()
}

func save(t testing.TB, archive []byte) (path string) {
	return filepath.Join(storetest.Directory(t, map[string][]byte{"x.zip": archive}), "x.zip")
}

// replace is another program, which takes no lock.
func replace(t *testing.T, path string, entries ...string) {
	storetest.Must(t, os.Rename(save(t, pack(t, zip.Store, entries...)), path))
}

func mustOpen(t *testing.T, path string) *Store {
	t.Helper()
	s, err := Open(path, Options{Writable: true})
	storetest.Must(t, err)
	t.Cleanup(func() { _ = s.Close() })
	return s
}

func TestContract(t *testing.T) {
	for _, c := range []struct {
		method   uint16
		top      string
		writable bool
	}{{zip.Store, "", true}, {zip.Deflate, "x.zarr/", true}, {zip.Deflate, "", false}} {
		t.Run(fmt.Sprint(c), func(t *testing.T) {
			storetest.Run(t, func(t *testing.T, objects map[string][]byte) func() store.Store {
				entries := []string{c.top + "a/", "", c.top + "zarr.json", "an older duplicate", "__MACOSX/._x", "litter"}
				for key, data := range objects {
					entries = append(entries, c.top+key, string(data))
				}
				path := save(t, pack(t, c.method, entries...))
				return func() store.Store {
					s := mustOpen(t, path)
					s.options.Writable = c.writable
					return s
				}
			})
		})
	}
}

func TestNames(t *testing.T) {
	s := mustOpen(t, save(t, pack(t, zip.Store,
		"../out", "x", "a/../../out", "x", `..\out`, "x", "nul\x00", "x", "", "x", ".", "x",
		"/rooted", "1", "./dotted", "2", "d//doubled", "3", `d\windows`, "4", "caf\x82", "5", `d/back\slash`, "6")))
	storetest.WantListing(t, s, "", "café", "d/", "dotted", "rooted")
	for i, key := range []string{"rooted", "dotted", "d/doubled", "d/windows", "café", "d/back/slash"} {
		storetest.WantObject(t, s, key, []byte{'1' + byte(i)})
	}
	for _, key := range []string{"\xff", "__MACOSX/k"} {
		_, err := s.Put(t.Context(), key, store.Any)
		storetest.WantError(t, err, store.ErrBadKey)
	}
}

func TestZip64(t *testing.T) {
	var entries []string
	for i := range 1<<16 + 1 {
		entries = append(entries, fmt.Sprint(i), "")
	}
	s := mustOpen(t, save(t, pack(t, zip.Store, append(entries, "last", "data")...)))
	storetest.WantObject(t, s, "last", []byte("data"))

	other := []byte{0x55, 0x54, 1, 0, 9}
	if got := withoutZip64(append([]byte{1, 0, 2, 0, 7, 7}, other...)); !bytes.Equal(got, other) {
		t.Errorf("extra fields became %v", got)
	}
}

func TestDamageIsAnErrorForThatEntryAlone(t *testing.T) {
	const text = "the payload"
	deflated := pack(t, zip.Deflate, "k", strings.Repeat("x", 1<<20))
	source, err := zip.NewReader(bytes.NewReader(deflated), int64(len(deflated)))
	storetest.Must(t, err)
	raw, _ := source.File[0].OpenRaw()
	bomb, _ := io.ReadAll(raw)
	link := zip.FileHeader{UncompressedSize64: 1}
	link.SetMode(fs.ModeSymlink)
	for want, c := range map[string]struct {
		header  zip.FileHeader
		content string
	}{
		"checksum":    {zip.FileHeader{UncompressedSize64: uint64(len(text)), CRC32: 1}, text},
		"claims 3":    {zip.FileHeader{UncompressedSize64: 3}, text},
		"claims 1152": {zip.FileHeader{UncompressedSize64: 1 << 60, Method: zip.Deflate}, string(bomb)},
		"not a valid": {zip.FileHeader{UncompressedSize64: 100, Method: zip.Deflate}, string(bomb)},
		"EOF":         {zip.FileHeader{UncompressedSize64: 1<<20 + 1, Method: zip.Deflate}, string(bomb)},
		"encrypted":   {zip.FileHeader{UncompressedSize64: 1, Flags: flagEncrypted}, "x"},
		"method 14":   {zip.FileHeader{UncompressedSize64: 1, Method: 14}, "x"},
		"symbolic":    {link, "x"},
	} {
		var archive bytes.Buffer
		w := zip.NewWriter(&archive)
		c.header.Name, c.header.CompressedSize64 = "bad", uint64(len(c.content))
		storetest.Must(t, writeEntry(w, c.header, strings.NewReader(c.content), nil))
		storetest.Must(t, writeEntry(w, zip.FileHeader{Name: "good"}, strings.NewReader(""), nil))
		storetest.Must(t, w.Close())
		s := mustOpen(t, save(t, archive.Bytes()))
		if err := storetest.WantFailure(t, s, "bad", store.Request{}); !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %q", err, want)
		}
		if c.header.Method == zip.Deflate {
			_ = storetest.WantFailure(t, s, "bad", store.Request{Length: 1})
		}
		storetest.WantObject(t, s, "good", nil)
	}
}

func TestADeflatedEntryIsInflatedOnce(t *testing.T) {
	data := storetest.Noise(1 << 16)
	s := mustOpen(t, save(t, pack(t, zip.Deflate, "shard", string(data))))
	streams := 0
	s.archive.reader.RegisterDecompressor(zip.Deflate, func(r io.Reader) io.ReadCloser {
		streams++
		return flate.NewReader(r)
	})
	for offset := int64(len(data)) - 1024; offset >= 0; offset -= 1024 {
		got, _, err := s.Get(t.Context(), "shard", store.Request{Offset: offset, Length: 1024})
		if err != nil || !bytes.Equal(got, data[offset:][:1024]) {
			t.Fatalf("at %d: wrong bytes or %v", offset, err)
		}
	}
	if streams != 1 {
		t.Errorf("inflated %d times", streams)
	}
}

func TestInflatedEntriesAreBounded(t *testing.T) {
	var entries []string
	for i := range maxInflatedFiles + 10 {
		entries = append(entries, fmt.Sprint(i), "ab")
	}
	s := mustOpen(t, save(t, pack(t, zip.Deflate, entries...)))
	s.inflated.scratch = filepath.Join(t.TempDir(), "later")
	if got, _, err := s.Get(t.Context(), "0", store.Request{Offset: 1, Length: 1}); string(got) != "b" || err != nil || s.inflated.files.Len() > 0 {
		t.Errorf("without a scratch directory: %q, %v", got, err)
	}
	storetest.Must(t, os.Mkdir(s.inflated.scratch, 0o700))
	for i := range maxInflatedFiles + 10 {
		_, _, err := s.Get(t.Context(), fmt.Sprint(i), store.Request{Length: 1})
		storetest.Must(t, err)
	}
	if kept := s.inflated.files.Len(); kept != maxInflatedFiles {
		t.Errorf("%d entries are kept", kept)
	}
}

func TestSyncReplacesTheArchiveAndKeepsTheRest(t *testing.T) {
	original := pack(t, zip.Deflate, "top/", "", "top/k", "old", "top/same", "hidden", "top/same", "kept", "__MACOSX/x", "litter")
	path := save(t, original)
	link := filepath.Join(t.TempDir(), "link.zip")
	storetest.Must(t, os.Symlink(path, link))
	s := mustOpen(t, link)
	before := storetest.WantObject(t, s, "same", []byte("kept"))
	storetest.Put(t, s, "k", store.Any, "new")
	if now, _ := os.ReadFile(path); !bytes.Equal(now, original) {
		t.Error("the archive changed before Sync")
	}
	storetest.Must(t, s.Sync(t.Context()))
	if after := storetest.WantObject(t, s, "same", []byte("kept")); after.Version != before.Version {
		t.Error("an untouched object has a new version")
	}
	r, err := zip.OpenReader(path)
	storetest.Must(t, err)
	defer r.Close()
	var got []string
	for _, f := range r.File {
		got = append(got, fmt.Sprint(f.Name, " ", f.Method))
	}
	if want := "[top/ 0 top/same 8 __MACOSX/x 8 top/k 0]"; fmt.Sprint(got) != want {
		t.Errorf("entries are %v, want %v", got, want)
	}
	if left, _ := os.ReadDir(filepath.Dir(path)); len(left) != 1 {
		t.Errorf("left behind: %v", left)
	}
}

// sealed appends a CRC-32, after which the CRC-32 of the whole is a constant.
func sealed(text string) string {
	return string(binary.LittleEndian.AppendUint32([]byte(text), crc32.ChecksumIEEE([]byte(text))))
}

func TestAnotherProgramsChangesAreSeen(t *testing.T) {
	path := save(t, pack(t, zip.Store, "k", sealed("one")))
	s := mustOpen(t, path)
	first := storetest.WantObject(t, s, "k", []byte(sealed("one")))
	replace(t, path, "k", sealed("two"))
	storetest.WantError(t, storetest.WantFailure(t, s, "k", store.Request{If: first.Version}), store.ErrChanged)
	storetest.WantObject(t, s, "k", []byte(sealed("two")))

	storetest.Must(t, os.WriteFile(path, []byte("half written"), 0o600))
	_ = storetest.WantFailure(t, s, "absent", store.Request{})
	storetest.Must(t, os.WriteFile(path, pack(t, zip.Store, "k", "in place"), 0o600))
	storetest.WantObject(t, s, "k", []byte("in place"))
	storetest.Must(t, os.Remove(path))
	_ = storetest.WantFailure(t, s, "absent", store.Request{})
}

func TestSyncMergesOrFails(t *testing.T) {
	path := save(t, pack(t, zip.Store, "k", "one", "theirs", "old"))
	s := mustOpen(t, path)
	storetest.Put(t, s, "k", storetest.WantObject(t, s, "k", []byte("one")).Version, sealed("two"))
	replace(t, path, "added", "x", "theirs", "new", "k", "one")
	storetest.Must(t, s.Sync(t.Context()))
	for key, want := range map[string]string{"k": sealed("two"), "theirs": "new", "added": "x"} {
		storetest.WantObject(t, mustOpen(t, path), key, []byte(want))
	}

	storetest.Put(t, s, "k", storetest.WantObject(t, s, "k", []byte(sealed("two"))).Version, "ours")
	replace(t, path, "k", sealed("six"))
	storetest.WantError(t, s.Sync(t.Context()), store.ErrChanged)
	storetest.WantError(t, s.Close(), store.ErrChanged)
	storetest.WantObject(t, mustOpen(t, path), "k", []byte(sealed("six")))
}

func TestFailedSyncKeepsItsChanges(t *testing.T) {
	path := save(t, pack(t, zip.Store, "k", "old"))
	s := mustOpen(t, path)
	storetest.Put(t, s, "k", store.Any, "new")
	storetest.Must(t, os.Mkdir(path+".__lock", 0o700))
	if s.Sync(t.Context()) == nil {
		t.Fatal("saved without the lock")
	}
	storetest.Must(t, os.Remove(path+".__lock"))
	storetest.Must(t, s.Close())
	storetest.WantObject(t, mustOpen(t, path), "k", []byte("new"))
}

func TestAWriterThatNeverSyncsBlocksNobody(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		path := save(t, pack(t, zip.Store, "k", ""))
		idle, busy := mustOpen(t, path), mustOpen(t, path)
		storetest.Put(t, idle, "idle", store.Absent, "1")
		storetest.Put(t, busy, "busy", store.Absent, "2")
		storetest.Must(t, busy.Sync(t.Context()))
		storetest.Must(t, idle.Sync(t.Context()))
		storetest.WantListing(t, busy, "", "busy", "idle", "k")
	})
}

// FuzzArchive reads whatever opens, and checks that a rewrite preserves it.
func FuzzArchive(f *testing.F) {
	f.Add(pack(f, zip.Store, "a/", "", "a/k", "1", "a/k", "2", "../x", "3"))
	f.Add(pack(f, zip.Deflate, "k", strings.Repeat("x", 1000), `b\c`, ""))
	f.Fuzz(func(t *testing.T, data []byte) {
		before, ok := indexBytes(data)
		var rewritten bytes.Buffer
		if !ok || rewrite(&rewritten, before, &stage{}) != nil {
			return
		}
		after, ok := indexBytes(rewritten.Bytes())
		if !ok {
			t.Fatal("the rewritten archive does not open")
		}
		for key, o := range before.objects {
			storetest.Must(t, store.CheckKey(key))
			if o.check() == nil && sameContent(o, o) && !sameContent(o, after.objects[key]) {
				t.Errorf("%q changed", key)
			}
		}
	})
}

func indexBytes(data []byte) (*archive, bool) {
	reader, err := readDirectory(bytes.NewReader(data), int64(len(data)))
	if err != nil {
		return nil, false
	}
	a := &archive{reader: reader}
	a.index(a.topFolder())
	return a, true
}
