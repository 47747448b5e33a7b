// Package viewtest builds views over a store in memory, for tests.
package viewtest

import (
	"bytes"
	"context"
	"encoding/binary"
	"encoding/json"
	"fmt"
	"log/slog"
	"maps"
	"math/rand/v2"
	"slices"
	"sync/atomic"
	"testing"

	"github.com/zarrfs/zarrfs/internal/catalog"
	"github.com/zarrfs/zarrfs/internal/grid"
	"github.com/zarrfs/zarrfs/internal/store"
	"github.com/zarrfs/zarrfs/internal/store/memstore"
	"github.com/zarrfs/zarrfs/internal/view"
)

// Store is a v2 hierarchy, and the view.Source of its arrays.
type Store struct {
	// Elements has the bytes of arrays by path. Any other array holds Pattern.
	Elements map[string][]byte
	// Reads counts the calls of ReadAt and Stored.
	Reads atomic.Int64
	Log   bytes.Buffer

	t       testing.TB
	objects store.Store
}

// New returns a store whose root is a group.
func New(t testing.TB) *Store {
	s := Empty(t)
	s.Group("", "{}")
	return s
}

// Empty returns a store with nothing in it.
func Empty(t testing.TB) *Store {
	return &Store{Elements: map[string][]byte{}, t: t, objects: memstore.New()}
}

// Put stores an object.
func (s *Store) Put(key, content string) {
	s.t.Helper()
	if _, err := s.objects.Put(s.t.Context(), key, store.Any, []byte(content)); err != nil {
		s.t.Fatal(err)
	}
}

// Group adds a group with attributes in JSON.
func (s *Store) Group(path, attributes string) {
	s.Put(store.Join(path, ".zgroup"), `{"zarr_format": 2}`)
	s.Put(store.Join(path, ".zattrs"), attributes)
}

// Array adds an array with attributes in JSON, no fill value and tiny chunks.
func (s *Store) Array(path, dtype, attributes string, shape ...int64) {
	s.Chunked(path, dtype, attributes, shape, slices.Repeat([]int64{1}, len(shape)))
}

// Chunked is Array with other chunks.
func (s *Store) Chunked(path, dtype, attributes string, shape, chunks []int64) {
	s.array(path, map[string]any{"dtype": dtype, "shape": append([]int64{}, shape...), "chunks": chunks})
	s.Put(store.Join(path, ".zattrs"), attributes)
}

// Strings adds an array of variable-length strings. Its chunks hold Chunk.
func (s *Store) Strings(path, fill string, shape, chunks []int64) {
	s.array(path, map[string]any{
		"dtype": "|O", "shape": shape, "chunks": chunks, "fill_value": fill,
		"filters": []any{map[string]string{"id": "vlen-utf8"}},
	})
}

func (s *Store) array(path string, fields map[string]any) {
	document := map[string]any{"zarr_format": 2, "order": "C", "compressor": nil, "filters": nil, "fill_value": nil}
	maps.Copy(document, fields)
	text, err := json.Marshal(document)
	if err != nil {
		s.t.Fatal(err)
	}
	s.Put(store.Join(path, ".zarray"), string(text))
}

// Chunk returns the stored form of a chunk of Strings.
func Chunk(items ...string) string {
	b := binary.LittleEndian.AppendUint32(nil, uint32(len(items)))
	for _, item := range items {
		b = append(binary.LittleEndian.AppendUint32(b, uint32(len(item))), item...)
	}
	return string(b)
}

// Pattern returns n bytes from off of an array that has no Elements.
func Pattern(path string, off, n int64) []byte {
	p := make([]byte, n)
	for i := range p {
		p[i] = byte((off+int64(i))%251) + byte(len(path))
	}
	return p
}

// ReadAt implements view.Source.
func (s *Store) ReadAt(_ context.Context, array *catalog.Node, p []byte, off int64) error {
	s.Reads.Add(1)
	if off < 0 || off+int64(len(p)) > array.Array.Size() {
		return fmt.Errorf("%d bytes at %d are outside %q", len(p), off, array.Path)
	}
	if data, ok := s.Elements[array.Path]; ok {
		copy(p, data[off:])
	} else {
		copy(p, Pattern(array.Path, off, int64(len(p))))
	}
	return nil
}

// ReadBox implements view.Source.
func (s *Store) ReadBox(ctx context.Context, array *catalog.Node, p []byte, box grid.Box) error {
	a := array.Array
	piece := box.Within(grid.Box{Origin: make([]int64, len(a.Shape)), Shape: a.Shape}, a.Type.Size)
	for inBox, inArray := range piece.Runs() {
		if err := s.ReadAt(ctx, array, p[inBox:inBox+piece.Run], inArray); err != nil {
			return err
		}
	}
	return nil
}

// Stored implements view.Source.
func (s *Store) Stored(ctx context.Context, array *catalog.Node, chunk int64) ([]byte, error) {
	s.Reads.Add(1)
	data, _, err := s.objects.Get(ctx, store.Join(array.Path, array.Array.Key(chunk)), store.Request{})
	return data, err
}

// Open returns a node, and an Env that sees the store as it is now.
func (s *Store) Open(path string) (view.Env, *catalog.Node) {
	s.t.Helper()
	log := slog.New(slog.NewTextHandler(&s.Log, nil))
	c := catalog.New(s.objects, log)
	n, err := c.Lookup(s.t.Context(), path)
	if err != nil {
		s.t.Fatal(err)
	}
	return view.Env{Catalog: c, Source: s, Log: log, FileName: func(kind string) string { return n.Name() + "." + kind }}, n
}

// Build returns a view that must exist.
func (s *Store) Build(kind view.Kind, path string) view.File {
	s.t.Helper()
	env, n := s.Open(path)
	if !kind.Applies(n) {
		s.t.Fatalf("%q has no %s view (error: %v)", path, kind.Name, n.Err)
	}
	f, err := kind.Build(s.t.Context(), env, n)
	if err != nil {
		s.t.Fatal(err)
	}
	return f
}

// Read returns part of a file, read into a buffer that held something else.
func (s *Store) Read(f view.File, off, n int64) []byte {
	s.t.Helper()
	if off < 0 || n < 0 || off+n > f.Size() {
		s.t.Fatalf("%d bytes at %d are outside a file of %d", n, off, f.Size())
	}
	p := bytes.Repeat([]byte{0xa5}, int(n))
	if err := f.ReadAt(s.t.Context(), s, p, off); err != nil {
		s.t.Fatal(err)
	}
	return p
}

// ReadAll returns a whole file, having checked that random ranges agree with it.
func (s *Store) ReadAll(f view.File) []byte {
	s.t.Helper()
	whole, random := s.Read(f, 0, f.Size()), rand.New(rand.NewPCG(1, uint64(f.Size())))
	for range min(f.Size(), 30) {
		off := random.Int64N(f.Size())
		n := 1 + random.Int64N(min(f.Size()-off, 1000))
		if !bytes.Equal(s.Read(f, off, n), whole[off:off+n]) {
			s.t.Fatalf("%d bytes at %d differ from the same range of the whole file", n, off)
		}
	}
	return whole
}
