package catalog_test

import (
	"bytes"
	"context"
	"crypto/sha256"
	"encoding/hex"
	"encoding/json"
	"errors"
	"log/slog"
	"os"
	"path/filepath"
	"testing"

	"github.com/zarrfs/zarrfs/internal/arrayio"
	"github.com/zarrfs/zarrfs/internal/arrayio/fetch"
	"github.com/zarrfs/zarrfs/internal/catalog"
	"github.com/zarrfs/zarrfs/internal/dtype"
	"github.com/zarrfs/zarrfs/internal/grid"
	"github.com/zarrfs/zarrfs/internal/metadata"
	"github.com/zarrfs/zarrfs/internal/stats"
	"github.com/zarrfs/zarrfs/internal/store/locate"
	"github.com/zarrfs/zarrfs/internal/store/storetest"
	"github.com/zarrfs/zarrfs/internal/view"
	"github.com/zarrfs/zarrfs/internal/view/jsonl"
)

// fixture is a row of a manifest; testdata/README.md describes it.
type fixture struct {
	Store, Array, Error string
	Digest              string `json:"sha256"`
	StringsDigest       string `json:"strings_sha256"`
}

func TestFixtures(t *testing.T) {
	log := slog.New(slog.DiscardHandler)
	engine, err := arrayio.NewEngine(arrayio.Config{Device: arrayio.CPU, CacheBytes: 32 << 20, Log: log, Stats: new(stats.Counters)})
	storetest.Must(t, err)
	defer engine.Close()

	for _, dir := range []string{"../../testdata", "../../testdata/cases"} {
		for name, rows := range readManifest(t, dir) {
			t.Run(name, func(t *testing.T) {
				s, err := locate.Open(t.Context(), filepath.Join(dir, name), locate.Options{})
				storetest.Must(t, err)
				defer s.Close()
				c, found := catalog.New(s, log), map[string]*catalog.Node{}
				c.TransposedShards = metadata.SpecLayout
				storetest.Must(t, c.Walk(t.Context(), "", func(n *catalog.Node) error {
					found[n.Path] = n
					return nil
				}))
				for _, row := range rows {
					n := found[row.Array]
					if n == nil || n.Array == nil {
						t.Errorf("%s: got %+v", row.Array, n)
						continue
					}
					r := engine.Open(s, n.Path, n.Array).NewReader()
					row.check(t, n, source{r})
					r.Close()
				}
			})
		}
	}
}

func readManifest(t *testing.T, dir string) map[string][]fixture {
	text, err := os.ReadFile(filepath.Join(dir, "manifest.json"))
	storetest.Must(t, err)
	var rows []fixture
	if storetest.Must(t, json.Unmarshal(text, &rows)); len(rows) == 0 {
		t.Fatalf("%s has an empty manifest", dir)
	}
	byStore := map[string][]fixture{}
	for _, row := range rows {
		byStore[row.Store] = append(byStore[row.Store], row)
	}
	return byStore
}

func (row fixture) check(t *testing.T, n *catalog.Node, src source) {
	var err error
	data, want := make([]byte, n.Array.Size()), row.Digest
	if n.Array.Type.IsVariable() {
		data, want = readStrings(t, n, src), row.StringsDigest
	} else {
		err = src.ReadAt(t.Context(), n, data, 0)
	}
	var chunkErr *fetch.ChunkError
	if row.Error != "" {
		if !errors.As(err, &chunkErr) {
			t.Errorf("%s: got %v, want an error about %s", row.Array, err, row.Error)
		}
	} else if sum := sha256.Sum256(data); err != nil || hex.EncodeToString(sum[:]) != want {
		t.Errorf("%s: wrong data %.40x, %v", row.Array, data, err)
	}
}

// readStrings returns the elements, each followed by a NUL.
func readStrings(t *testing.T, n *catalog.Node, src source) (all []byte) {
	file, err := jsonl.Kind.Build(t.Context(), view.Env{Source: src, Log: slog.New(slog.DiscardHandler)}, n)
	storetest.Must(t, err)
	text := make([]byte, file.Size())
	storetest.Must(t, file.ReadAt(t.Context(), src, text, 0))
	for line := range bytes.Lines(text) {
		var blob []byte
		var word string
		if n.Array.Type.Kind == dtype.Blob {
			storetest.Must(t, json.Unmarshal(line, &blob))
		} else {
			storetest.Must(t, json.Unmarshal(line, &word))
		}
		all = append(append(append(all, blob...), word...), 0)
	}
	return all
}

// source reads one array.
type source struct{ reader *arrayio.Reader }

func (s source) ReadAt(ctx context.Context, _ *catalog.Node, p []byte, off int64) error {
	return s.reader.ReadAt(ctx, p, off)
}

func (s source) ReadBox(ctx context.Context, _ *catalog.Node, p []byte, box grid.Box) error {
	return s.reader.ReadBoxes(ctx, p, box)
}

func (s source) Stored(ctx context.Context, _ *catalog.Node, chunk int64) ([]byte, error) {
	return s.reader.Stored(ctx, chunk)
}
