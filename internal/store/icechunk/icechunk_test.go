package icechunk

import (
	"context"
	"fmt"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/zarrfs/zarrfs/internal/store"
	"github.com/zarrfs/zarrfs/internal/store/memstore"
	"github.com/zarrfs/zarrfs/internal/store/reference"
	"github.com/zarrfs/zarrfs/internal/store/storetest"
)

const testMemory = 1 << 20

// files counts the reading of manifests.
type files struct {
	store.Store
	loads atomic.Int64
}

func (f *files) Get(ctx context.Context, key string, r store.Request) ([]byte, store.Info, error) {
	if strings.HasPrefix(key, "manifests/") {
		f.loads.Add(1)
	}
	return f.Store.Get(ctx, key, r)
}

func (f *files) set(t *testing.T, key string, data []byte) {
	storetest.Put(t, f, key, store.Any, string(data))
}

func newRepository(t *testing.T, document string, rows ...[]fields) *files {
	f := &files{Store: memstore.New()}
	f.set(t, repoKey, pack(repoFile, repoOf(testSnapshot).payload()))
	f.set(t, "snapshots/"+testSnapshot.String(), pack(snapshotFile, snapshotOf(len(rows), document).payload()))
	for i, chunks := range rows {
		id := objectID{byte(i)}
		f.set(t, manifestKey(id), pack(manifestFile, manifestOf(id, chunks...).payload()))
	}
	return f
}

func open(t *testing.T, f *files) (*Store, error) {
	follower, err := reference.NewFollower(reference.Options{Store: t.TempDir()})
	storetest.Must(t, err)
	format, err := Detect(t.Context(), f, "")
	storetest.Must(t, err)
	return Open(t.Context(), f, Options{Format: format, Memory: testMemory, Follower: follower})
}

func mustOpen(t *testing.T, f *files) *Store {
	s, err := open(t, f)
	storetest.Must(t, err)
	t.Cleanup(func() { storetest.Must(t, s.Close()) })
	return s
}

func wantText(t *testing.T, err error, want string) {
	t.Helper()
	if !strings.Contains(fmt.Sprint(err), want) {
		t.Errorf("got %v, want %q", err, want)
	}
}

func TestTheSpecificationsID(t *testing.T) {
	want := objectID{0x0b, 0x1c, 0xc8, 0xd6, 0x78, 0x75, 0x80, 0xf0, 0xe3, 0x3a, 0x65, 0x34}
	if id, ok := parseID("1CECHNKREP0F1RSTCMT0"); !ok || id != want {
		t.Errorf("got %x, %v", id[:], ok)
	}
}

func TestKeysAndRanges(t *testing.T) {
	native := fields{chunkIndex: packed{1, []uint32{0, 10}}, chunkFile: objectID{9}, chunkOffset: uint64(2), chunkLength: uint64(5)}
	f := newRepository(t, "{}", []fields{inlineAt("inline", 0, 2), native}, []fields{inlineAt("", 1, 0)})
	f.set(t, "chunks/"+objectID{9}.String(), []byte("0123456789"))
	s := mustOpen(t, f)
	storetest.WantListing(t, s, "", "g/", "g-h/", "zarr.json")
	storetest.WantListing(t, s, "g", "a/")
	storetest.WantListing(t, s, "g/a", "c/", "zarr.json")
	storetest.WantMissing(t, s, "g/a/c/2/0")
	if f.loads.Load() != 0 {
		t.Error("a manifest was loaded before any chunk of it was needed")
	}
	storetest.WantListing(t, s, "g/a/c", "0/", "1/")
	storetest.WantListing(t, s, "g/a/c/0", "10", "2")
	storetest.WantObject(t, s, "g/a/c/1/0", nil)
	for _, key := range []string{"g/a/c/0/1", "g/a/c/0/11", "g/a/.zarray", "g/zarr.json", "g-h/c/0/2", "g/a"} {
		storetest.WantMissing(t, s, key)
	}
	for key, want := range map[string]string{"zarr.json": "root", "g/a/c/0/2": "inline", "g/a/c/0/10": "23456"} {
		info := storetest.WantObject(t, s, key, []byte(want))
		end, _, err := s.Get(t.Context(), key, store.Request{Length: 2, FromEnd: true, If: info.Version})
		if stat, _ := s.Stat(t.Context(), key); err != nil || string(end) != want[len(want)-2:] || stat != info {
			t.Errorf("%s: ends in %q (%v); Stat says %+v, Get %+v", key, end, err, stat, info)
		}
		storetest.WantError(t, storetest.WantFailure(t, s, key, store.Request{Offset: info.Size - 1, Length: 2}), store.ErrRange)
		storetest.WantError(t, storetest.WantFailure(t, s, key, store.Request{If: "other"}), store.ErrChanged)
		storetest.WantError(t, storetest.WantFailure(t, s, key, store.Request{Limit: 3}), store.ErrTooLarge)
	}
}

func TestOtherKeyEncodings(t *testing.T) {
	for encoding, key := range map[string]string{
		`"v2"`: "0.2", `{"name": "v2"}`: "0.2", `{"name": "default", "configuration": {"separator": "."}}`: "c.0.2",
	} {
		s := mustOpen(t, newRepository(t, `{"chunk_key_encoding": `+encoding+`}`, []fields{inlineAt("data", 0, 2)}))
		storetest.WantListing(t, s, "g/a", key, "zarr.json")
		storetest.WantObject(t, s, "g/a/"+key, []byte("data"))
	}
}

func TestManifestsAreSharedAndBounded(t *testing.T) {
	big := string(storetest.Noise(testMemory / 3))
	var rows [][]fields
	for i := range uint32(8) {
		rows = append(rows, []fields{inlineAt(big, i, 0)})
	}
	f := newRepository(t, "{}", rows...)
	s := mustOpen(t, f)
	for i := range rows {
		var readers sync.WaitGroup
		for range 8 {
			readers.Go(func() {
				if info, err := s.Stat(t.Context(), fmt.Sprintf("g/a/c/%d/0", i)); err != nil || info.Size != int64(len(big)) {
					t.Error(info, err)
				}
			})
		}
		readers.Wait()
	}
	if loads, kept := f.loads.Load(), s.manifests.cache.Len(); loads != 8 || kept > 2 {
		t.Errorf("%d loads of 8 manifests, and %d are kept", loads, kept)
	}
	storetest.WantObject(t, s, "g/a/c/0/0", []byte(big))
}

func TestABadManifestIsNotFill(t *testing.T) {
	var id objectID
	file := func(chunks ...fields) []byte { return pack(manifestFile, manifestOf(id, chunks...).payload()) }
	good := file(inlineAt("x", 0, 1))
	future := append([]byte{}, good...)
	future[headerSize-3] = 3
	at := packed{1, []uint32{0, 1}}
	for _, c := range []struct {
		want string
		file []byte
	}{
		{"out of order", file(inlineAt("x", 0, 2), inlineAt("x", 0, 1))},
		{"3 axes", file(inlineAt("x", 0, 1, 0))},
		{"damaged", file(fields{chunkIndex: at})},
		{"damaged", file(fields{chunkIndex: at, chunkPackedLocation: "no dictionary"})},
		{"damaged", file(fields{chunkIndex: at, chunkFile: id, chunkLength: uint64(1 << 63)})},
		{"chunks/", file(fields{chunkIndex: at, chunkFile: id, chunkLength: uint64(1)})},
		{`container "none"`, file(fields{chunkIndex: at, chunkLocation: "vcc://none/a"})},
		{"damaged", good[:len(good)-5]},
		{"damaged", pack(manifestFile, []byte("not a FlatBuffer"))},
		{"format 3", future},
		{"kind", pack(snapshotFile, nil)},
		{"--cache", pack(manifestFile, make([]byte, 2*testMemory))},
		{"holds the manifest", pack(manifestFile, manifestOf(objectID{7}).payload())},
		{"lacks an array", pack(manifestFile, fields{manifestID: id, manifestArrays: []fields{}}.payload())},
	} {
		f := newRepository(t, "{}", nil)
		f.set(t, manifestKey(id), c.file)
		wantText(t, storetest.WantFailure(t, mustOpen(t, f), "g/a/c/0/1", store.Request{}), c.want)
	}
}

func TestTheFileSystemLayoutBeatsItsCopy(t *testing.T) {
	f := newRepository(t, "{}")
	hash := strings.Repeat("a", 64)
	f.set(t, "repo.d/5."+hash, pack(repoFile, repoOf(testSnapshot).payload()))
	f.set(t, "repo.d/latest.999999999999994.5."+hash, nil)
	f.set(t, repoKey, pack(repoFile, repoOf(objectID{7}).payload()))
	storetest.WantObject(t, mustOpen(t, f), "zarr.json", []byte("root"))
	storetest.Must(t, f.Delete(t.Context(), repoKey, store.Any))
	storetest.WantObject(t, mustOpen(t, f), "zarr.json", []byte("root"))
	storetest.WantError(t, CheckOutside(t.Context(), f, "a/b"), store.ErrReadOnly)
}

func TestADamagedRepoFileDoesNotBringBackOldBranches(t *testing.T) {
	f := newRepository(t, "{}")
	f.set(t, refKey("branch", "main"), fmt.Appendf(nil, `{"snapshot": "%s"}`, testSnapshot))
	for _, damaged := range []string{"", "some other bytes than Icechunk's"} {
		f.set(t, repoKey, []byte(damaged))
		_, err := open(t, f)
		wantText(t, err, "repo: not a file")
	}
}

// testConfig is {"virtual_chunk_containers": {"k": {"name": "n", "url_prefix": "p/"}}}.
const testConfig = "virtual_chunk_containers\x00k\x00name\x00\x01n\x00url_prefix\x00\x02p/\x00" +
	"\x02\x18\x11\x02\x01\x02\x17\x0a\x14\x14\x01\x24\x01\x01\x01\x09\x24\x01\x44\x01\x01\x01\x07\x24\x02\x24\x01"

func TestContainers(t *testing.T) {
	c, err := parseContainers([]byte(testConfig))
	storetest.Must(t, err)
	if got, err := c.expand("vcc://n/a/b"); got != "p/a/b" {
		t.Errorf("got %q, %v", got, err)
	}
}

func FuzzRepo(f *testing.F) {
	repo := repoOf(testSnapshot)
	repo[repoConfig] = testConfig
	f.Add(repo.payload())
	f.Fuzz(func(_ *testing.T, payload []byte) { _, _, _ = parseRepo(payload, "main") })
}

func FuzzUnpack(f *testing.F) {
	f.Add(pack(repoFile, repoOf(testSnapshot).payload()))
	f.Fuzz(func(t *testing.T, file []byte) {
		if payload, _ := unpack(file, repoFile, 1000); len(payload) > max(1000, len(file)) {
			t.Errorf("got %d bytes", len(payload))
		}
	})
}

// FuzzStore reads all that a snapshot and a manifest list.
func FuzzStore(f *testing.F) {
	virtual := fields{chunkIndex: packed{1, []uint32{0, 3}}, chunkPackedLocation: string(pack(0, []byte("a"))[headerSize:])}
	seed := manifestOf(objectID{}, inlineAt("x", 0, 1), fields{chunkIndex: packed{1, []uint32{0, 2}}, chunkFile: objectID{}}, virtual)
	seed[manifestDictionary] = "a dictionary"
	f.Add(snapshotOf(1, "{}").payload(), seed.payload())
	f.Fuzz(func(t *testing.T, snapshotPayload, manifestPayload []byte) {
		parsed, err := parseSnapshot(snapshotPayload, testSnapshot)
		loaded, manifestErr := parseManifest(manifestPayload, objectID{})
		if err != nil || manifestErr != nil {
			return
		}
		s := &Store{snapshot: parsed, manifests: newManifests(memstore.New(), testMemory)}
		s.manifests.cache.Add(objectID{}, loaded, 1)
		for pending := []string{""}; len(pending) > 0 && len(pending) < 100; pending = pending[1:] {
			entries, _ := s.List(t.Context(), pending[0])
			for _, e := range entries {
				if key := store.Join(pending[0], e.Name); e.IsDir {
					pending = append(pending, key)
				} else {
					_, _ = s.locate(t.Context(), key)
				}
			}
		}
	})
}
