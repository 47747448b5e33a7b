package fs_test

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	iofs "io/fs"
	"math"
	"net/http"
	"net/http/httptest"
	"os"
	"slices"
	"strings"
	"testing"
	"testing/fstest"

	"github.com/zarrfs/zarrfs/fs"
	"github.com/zarrfs/zarrfs/internal/store/s3store/s3test"
	"github.com/zarrfs/zarrfs/zarr"
)

type file interface {
	iofs.File
	io.ReaderAt
	io.Seeker
}

func openFile(t *testing.T, files iofs.FS, name string) file {
	t.Helper()
	f, err := files.Open(name)
	must(t, err)
	return f.(file)
}

func wantFile(t *testing.T, files iofs.FS, name string, want []byte) {
	t.Helper()
	if got, err := iofs.ReadFile(files, name); err != nil || !bytes.Equal(got, want) {
		t.Errorf("%s has %d bytes that differ from the %d expected: %v", name, len(got), len(want), err)
	}
}

// shortened shows only the start of large files, since fstest reads byte by byte, and
// some views are padded to megabytes.
type shortened struct{ *fs.FS }

func (s shortened) Open(name string) (iofs.File, error) {
	f, err := s.FS.Open(name)
	if err != nil {
		return nil, err
	}
	if info, err := f.Stat(); err != nil || info.Size() <= 1024 {
		return f, err
	}
	type rest struct{ iofs.File }
	return struct {
		*io.SectionReader
		rest
	}{io.NewSectionReader(f.(file), 0, 1024), rest{f}}, nil
}

func TestEveryViewPassesFSTest(t *testing.T) {
	dir := t.TempDir()
	s := open(t, dir, zarr.Writable())
	filled(t, s, "image/0", dims{3, 4}, zarr.Layout{Chunks: dims{2, 2}})
	put(t, dir, "image/zarr.json", `{"zarr_format": 3, "node_type": "group", "attributes": {"ome": {"version": "0.5", "multiscales": [{
		"axes": [{"name": "y", "type": "space"}, {"name": "x", "type": "space"}],
		"datasets": [{"path": "0", "coordinateTransformations": [{"type": "scale", "scale": [1, 1]}]}]}]}}}`)
	put(t, dir, "broken/zarr.json", `{"zarr_format": 3, "node_type": "array"}`)
	filled(t, s, "scalar", nil, zarr.Layout{})
	filled(t, s, "empty", dims{0}, zarr.Layout{})
	server := s3test.New(s3test.Amazon)
	must(t, iofs.WalkDir(os.DirFS(dir), ".", func(key string, e iofs.DirEntry, err error) error {
		if err == nil && !e.IsDir() {
			var data []byte
			data, err = os.ReadFile(dir + "/" + key)
			server.Put(key, data)
		}
		return err
	}))
	remote := open(t, "s3://bucket", zarr.WithEndpoint(s3test.Serve(t, server)))
	listed := []string{
		"group.json", "scalar.npy", "empty.raw", "broken.json", "image/group.nc", "image/group.h5", "image/group.safetensors",
		"image/0.raw", "image/0.npy", "image/0.json", "image/0.ome.tif", "image/0.nhdr", "image/0.nii",
	}
	must(t, fstest.TestFS(shortened{fs.New(remote)}, listed...))
	// On a server these open by name, but a directory that has sub-groups does not list them.
	nested := []string{"group.nc", "group.h5", "group.safetensors"}
	must(t, fstest.TestFS(shortened{fs.New(s)}, append(listed, nested...)...))
	for _, name := range nested {
		local, err := iofs.ReadFile(fs.New(s), name)
		must(t, err)
		wantFile(t, fs.New(remote), name, local)
	}
}

func TestOddStoresPassFSTest(t *testing.T) {
	odd := open(t, t.TempDir(), zarr.Writable())
	for _, path := range []string{"group", "é [*]%", ".hidden", "a", "a.raw/b"} {
		filled(t, odd, path, dims{2}, zarr.Layout{})
	}
	for name, s := range map[string]*zarr.Store{
		"é [*]%.raw":    odd,
		"group.json":    open(t, t.TempDir()),
		"station.jsonl": open(t, "../testdata/cases/vlen_strings.zarr"),
		"array.npy":     open(t, "../testdata/cases/zip_duplicates.zip"),
	} {
		t.Run(name, func(t *testing.T) { must(t, fstest.TestFS(shortened{fs.New(s)}, name)) })
	}
}

func TestServingByteRanges(t *testing.T) {
	s := open(t, t.TempDir(), zarr.Writable())
	_, data := filled(t, s, "a", dims{1100, 1000}, zarr.Layout{Chunks: dims{300, 300}, Codec: "none"})
	files := fs.New(s)
	wantFile(t, files, "a.raw", data)
	whole, err := iofs.ReadFile(files, "group.nc")
	must(t, err)
	at := bytes.Index(whole, data)
	if at < 0 || !bytes.HasPrefix(whole, []byte("\x89HDF")) {
		t.Fatal("group.nc is not HDF5 around the array")
	}
	web := httptest.NewServer(http.FileServerFS(files))
	defer web.Close()
	for _, c := range []struct {
		name, span string
		status     int
		want       []byte
	}{
		{"group.nc", "", http.StatusOK, whole},
		{"group.nc", "bytes=1-3", http.StatusPartialContent, []byte("HDF")},
		{"group.nc", fmt.Sprintf("bytes=%d-%d", at+299, at+400_000), http.StatusPartialContent, data[299:400_001]},
		{"group.nc", "bytes=-10", http.StatusPartialContent, whole[len(whole)-10:]},
		{"group.nc", fmt.Sprintf("bytes=%d-", len(whole)), http.StatusRequestedRangeNotSatisfiable, nil},
		{"b.raw", "", http.StatusNotFound, nil},
		{"", "", http.StatusOK, nil},
	} {
		request, err := http.NewRequestWithContext(t.Context(), http.MethodGet, web.URL+"/"+c.name, nil)
		must(t, err)
		request.Header.Set("Range", c.span)
		reply, err := web.Client().Do(request)
		must(t, err)
		got, err := io.ReadAll(reply.Body)
		if must(t, errors.Join(err, reply.Body.Close())); reply.StatusCode != c.status || c.want != nil && !bytes.Equal(got, c.want) {
			t.Errorf("%s, %s: %s with %d bytes", c.name, c.span, reply.Status, len(got))
		}
	}
}

func TestErrors(t *testing.T) {
	s := open(t, "../testdata/cases/wrong_size_chunks.zarr")
	files := fs.New(s)
	f, closed, p := openFile(t, files, "healthy.raw"), openFile(t, files, "healthy.raw"), make([]byte, 8)
	must(t, errors.Join(errOf(closed.Seek(0, io.SeekEnd)), closed.Close()))
	for want, errs := range map[error][]error{
		iofs.ErrNotExist: {errOf(files.Open("healthy")), errOf(files.Stat("x/y")), errOf(files.Open("healthy.raw/x")), errOf(files.Open("\x00.raw"))},
		iofs.ErrInvalid:  {errOf(files.Open("../x")), errOf(f.ReadAt(p, -1)), errOf(f.Seek(-1, io.SeekStart)), errOf(f.Seek(0, 3)), errOf(f.Seek(math.MaxInt64, io.SeekEnd))},
		iofs.ErrClosed:   {errOf(closed.Read(p)), errOf(closed.Seek(0, io.SeekStart)), errOf(closed.Stat()), closed.Close()},
		io.EOF:           {errOf(f.ReadAt(p, 119)), errOf(f.ReadAt(p, math.MaxInt64))},
		zarr.ErrCorrupt:  {errOf(iofs.ReadFile(files, "short_edge.npy")), errOf(iofs.ReadFile(files, "group.nc"))},
	} {
		for i, err := range errs {
			if !errors.Is(err, want) {
				t.Errorf("case %d of %q: %v", i, want, err)
			}
		}
	}
	must(t, s.Close())
	if err := errOf(f.Read(p)); !errors.Is(err, iofs.ErrClosed) || !errors.Is(errOf(files.Open(".")), iofs.ErrClosed) {
		t.Errorf("after the store's Close: %v", err)
	}
	must(t, f.Close())
}

func TestAnOpenSeesWhatOthersHaveStored(t *testing.T) {
	dir := t.TempDir()
	files := fs.New(open(t, dir))
	if _, err := files.Stat("a.raw"); !errors.Is(err, iofs.ErrNotExist) {
		t.Fatal(err)
	}
	a, data := filled(t, open(t, dir, zarr.Writable()), "a", dims{100}, zarr.Layout{Chunks: dims{10}})
	wantFile(t, files, "a.raw", data)
	data[5]++
	must(t, a.WriteBox(t.Context(), data[5:6], dims{5}, dims{1}))
	wantFile(t, files, "a.raw", data)

	old, unread := openFile(t, files, "a.raw"), openFile(t, files, "a.raw")
	meta, err := os.ReadFile(dir + "/a/zarr.json")
	must(t, err)
	put(t, dir, "a/zarr.json", strings.Replace(string(meta), "100", "110", 1))
	wantFile(t, files, "a.raw", slices.Concat(data, make([]byte, 10)))
	info, err := old.Stat()
	must(t, err)
	if got, err := io.ReadAll(old); err != nil || !bytes.Equal(got, data) || info.Size() != 100 {
		t.Errorf("the earlier open has %d bytes, and a size of %d: %v", len(got), info.Size(), err)
	}
	must(t, os.RemoveAll(dir+"/a"))
	if _, err := io.ReadAll(unread); !errors.Is(err, zarr.ErrStale) {
		t.Errorf("a removed array: %v", err)
	}
	if _, err := files.Open("a.raw"); !errors.Is(err, iofs.ErrNotExist) {
		t.Errorf("a removed array: %v", err)
	}
}
