package verify

import (
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"hash/crc32"
	"log/slog"
	"slices"
	"testing"

	"github.com/zarrfs/zarrfs/internal/arrayio/fetch"
	"github.com/zarrfs/zarrfs/internal/catalog"
	"github.com/zarrfs/zarrfs/internal/store"
	"github.com/zarrfs/zarrfs/internal/store/memstore"
)

const (
	plain   = `[{"name": "bytes"}]`
	summed  = `[{"name": "bytes"}, {"name": "crc32c"}]`
	sharded = `[{"name": "sharding_indexed", "configuration": {"chunk_shape": [1, 2], "codecs": ` + summed +
		`, "index_codecs": [{"name": "bytes", "configuration": {"endian": "little"}}]}}]`
)

func array(shape, chunks, keys, codecs string) string {
	return fmt.Sprintf(`{"zarr_format": 3, "node_type": "array", "shape": %s, "data_type": "uint8", "fill_value": 0, "codecs": %s,
		"chunk_grid": {"name": "regular", "configuration": {"chunk_shape": %s}}, "chunk_key_encoding": {"name": %q}}`, shape, codecs, chunks, keys)
}

func withSum(data string) string {
	return string(binary.LittleEndian.AppendUint32([]byte(data), crc32.Checksum([]byte(data), crc32.MakeTable(crc32.Castagnoli))))
}

// shard takes "" for a missing chunk.
func shard(chunks ...string) string {
	var body, index []byte
	for _, chunk := range chunks {
		offset, length := uint64(len(body)), uint64(len(chunk))
		if chunk == "" {
			offset, length = 1<<64-1, 1<<64-1
		}
		body, index = append(body, chunk...), binary.LittleEndian.AppendUint64(binary.LittleEndian.AppendUint64(index, offset), length)
	}
	return string(body) + string(index)
}

type unlistable struct{ store.Store }

func (unlistable) List(context.Context, string) ([]store.Entry, error) {
	return nil, store.ErrNoListing
}

func TestRun(t *testing.T) {
	const huge = "[1000000000, 1000000000]"
	for name, c := range map[string]struct {
		objects   map[string]string
		noListing bool
		want      Result
		faults    []string // key and slot
	}{
		"no checksums": {
			objects: map[string]string{"zarr.json": array("[5]", "[2]", "default", plain), "c/0": "ab", "c/2": "short or long"},
			want:    Result{Arrays: 1, Chunks: 2, Bad: 1, NoChecksum: 1}, faults: []string{"c/2 -1"},
		},
		"scalar": {
			objects: map[string]string{"zarr.json": array("[]", "[]", "default", summed), "c": withSum("a")},
			want:    Result{Arrays: 1, Chunks: 1},
		},
		"sparse, with unrelated files": {
			objects: map[string]string{
				"zarr.json": array(huge, "[1, 2]", "default", summed), "c/7/9": withSum("ab"), "c/999999999/499999999": "abcdef",
				"c/7/9.tmp": "", "c/07/9": "", "c/7/500000000": "", "c/.DS_Store": "", "old/7/9": "",
			},
			want: Result{Arrays: 1, Chunks: 2, Bad: 1}, faults: []string{"c/999999999/499999999 -1"},
		},
		"sparse, with flat keys": {
			objects: map[string]string{"zarr.json": array(huge, "[1, 2]", "v2", summed), "7.9": "abcdef", "7.10": withSum("ab"), "7": ""},
			want:    Result{Arrays: 1, Chunks: 2, Bad: 1}, faults: []string{"7.9 -1"},
		},
		"sparse shards": {
			objects: map[string]string{
				"zarr.json": array(huge, "[2, 4]", "default", sharded), "c/3/5": shard(withSum("ab"), "", "abcdef", withSum("cd")),
			},
			want: Result{Arrays: 1, Chunks: 3, Bad: 1}, faults: []string{"c/3/5 2"},
		},
		"no listing": {
			objects:   map[string]string{"zarr.json": array("[200]", "[1]", "default", summed), "c/3": withSum("a"), "c/199": "abcde"},
			noListing: true, want: Result{Arrays: 1, Chunks: 2, Bad: 1}, faults: []string{"c/199 -1"},
		},
		"undeclared separator": {
			objects: map[string]string{
				".zarray": `{"zarr_format": 2, "shape": [90, 90], "chunks": [1, 1], "dtype": "|u1", "order": "C"}`,
				"0.0":     "a", "0/0": "b", "4/5": "c", "80/7": "too long",
			},
			want: Result{Arrays: 1, Chunks: 3, Bad: 1, NoChecksum: 2}, faults: []string{"80.7 -1"},
		},
		"unknown codec": {
			objects: map[string]string{"zarr.json": array("[2]", "[2]", "default", `[{"name": "bytes"}, {"name": "rar"}]`)},
			want:    Result{Unreadable: 1}, faults: []string{"array"},
		},
	} {
		t.Run(name, func(t *testing.T) {
			var s store.Store = memstore.New()
			for key, content := range c.objects {
				if _, err := s.Put(t.Context(), key, store.Any, []byte(content)); err != nil {
					t.Fatal(err)
				}
			}
			if c.noListing {
				s = unlistable{s}
			}
			log := slog.New(slog.DiscardHandler)
			root, err := catalog.New(s, log).Lookup(t.Context(), "")
			if err != nil {
				t.Fatal(err)
			}
			var remaining int64
			var faults []string
			got, err := Run(t.Context(), s, []*catalog.Node{root}, Observer{
				Planned: func(n int64) { remaining += n },
				Passed:  func(n int64) { remaining -= n },
				Fault: func(err error) {
					if bad, ok := errors.AsType[*fetch.ChunkError](err); ok {
						faults = append(faults, fmt.Sprint(bad.Key, " ", bad.Slot))
					} else {
						faults = append(faults, "array")
					}
				},
			}, log)
			if err != nil || got != c.want || !slices.Equal(faults, c.faults) || remaining != 0 {
				t.Errorf("got %+v, %q, %v, with %d chunks remaining; want %+v, %q", got, faults, err, remaining, c.want, c.faults)
			}
		})
	}
}
