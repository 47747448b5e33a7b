package catalog

import (
	"strings"
	"testing"

	"github.com/zarrfs/zarrfs/internal/metadata"
)

func (f *fixture) setLength(path string, was *metadata.Array, length int64) error {
	turn, err := f.TakeTurn(f.t.Context(), path)
	must(f.t, err)
	defer turn.End(f.t.Context(), true)
	return turn.SetLength(f.t.Context(), was, length)
}

func TestSetLengthChangesNothingElse(t *testing.T) {
	const odd = `"attributes": {"n":NaN, "big":18446744073709551615},"x":{"must_understand":false},"shape":[ 4 ]`
	array := strings.Replace(arrayV3, `"shape":[4]`, odd, 1)
	root := `{"zarr_format":3,"node_type":"group","consolidated_metadata":{"metadata":{"a": ` + array + `,"b":` + arrayV3 + `}}}`
	everywhere(t, objects{"zarr.json": root, "a/zarr.json": array, "b/zarr.json": arrayV3}, func(t *testing.T, f *fixture) {
		was := f.node("a").Array
		must(t, f.setLength("a", was, 10))
		if n := f.node("a"); n.Array.Shape[0] != 10 {
			t.Errorf("the shape is %v", n.Array.Shape)
		}
		wantError(t, f.another().setLength("a", was, 12), ErrArrayChanged)
		wantError(t, f.setLength("gone", was, 12), ErrArrayChanged)
		for key, old := range (objects{"zarr.json": root, "a/zarr.json": array}) {
			if got, want := f.content("")[key], strings.Replace(old, "[ 4 ]", "[ 10 ]", 1); got != want {
				t.Errorf("%s is %s, want %s", key, got, want)
			}
		}
	})
}
