package zarr_test

import (
	"bytes"
	"path/filepath"
	"slices"
	"testing"

	"golang.org/x/sync/errgroup"

	"github.com/zarrfs/zarrfs/zarr"
)

func TestAppendersLandInTurn(t *testing.T) {
	const writers, rounds, step = 4, 4, 9
	_, endpoint := bucket(t)
	for _, location := range []string{t.TempDir(), "s3://bucket/new"} {
		for path, layout := range map[string]zarr.Layout{
			"shards": {Chunks: dims{3, 4}, Shards: dims{6, 8}, Format: 3}, "v2": {Chunks: dims{5, 4}, Format: 2},
		} {
			stores := []*zarr.Store{open(t, location, endpoint, zarr.Writable()), open(t, location, endpoint, zarr.Writable())}
			must(t, errOf(stores[0].CreateArray(t.Context(), path, dims{0, step}, "uint8", layout)))
			want := make([]byte, writers*rounds*2*step)
			var group errgroup.Group
			for w := range writers {
				a := array(t, stores[w%2], path)
				group.Go(func() error {
					for round := range rounds {
						added := bytes.Repeat([]byte{byte(w*rounds + round)}, 2*step)
						grown, err := zarr.Append(t.Context(), a, added)
						if err != nil {
							return err
						}
						copy(want[(grown.Shape()[0]-2)*step:], added)
					}
					return nil
				})
			}
			must(t, group.Wait())
			wantAll(t, array(t, open(t, location, endpoint), path), want)
		}
	}
}

func TestAppendToAZipFile(t *testing.T) {
	archive := filepath.Join(t.TempDir(), "a.zip")
	put(t, "/", archive, "PK\x05\x06"+string(make([]byte, 18)))
	a, data := filled(t, open(t, archive, zarr.Writable()), "a", dims{3, 2}, zarr.Layout{Chunks: dims{2, 2}})
	grown, err := a.Append(t.Context(), []byte{1, 2, 3, 4})
	must(t, err)
	wantAll(t, a, data)
	data = slices.Concat(data, []byte{1, 2, 3, 4})
	wantAll(t, grown, data)
	wantAll(t, array(t, open(t, archive), "a"), data)
}

func TestAppendRefuses(t *testing.T) {
	dir, ctx := t.TempDir(), t.Context()
	s := open(t, dir, zarr.Writable())
	a, data := filled(t, s, "a", dims{3, 2}, zarr.Layout{})
	single, _ := filled(t, s, "single", dims{}, zarr.Layout{})
	wantKind(t, errOf(a.Append(ctx, []byte{1, 2, 3})), zarr.ErrInvalid)
	wantKind(t, errOf(zarr.Append(ctx, a, []uint16{1})), zarr.ErrInvalid)
	wantKind(t, errOf(single.Append(ctx, []byte{1})), zarr.ErrInvalid)
	wantKind(t, errOf(array(t, open(t, dir), "a").Append(ctx, []byte{1, 2})), zarr.ErrReadOnly)
	must(t, errOf(a.Append(ctx, nil)))
	wantAll(t, array(t, s, "a"), data)

	put(t, dir, "a/zarr.json", get(t, dir, "single/zarr.json"))
	wantKind(t, errOf(a.Append(ctx, []byte{1, 2})), zarr.ErrStale)
}
