package dynlib

import (
	"os"
	"path/filepath"
	"slices"
	"testing"
)

func TestCandidates(t *testing.T) {
	root := filepath.Join(t.TempDir(), "[odd]")
	want := []string{
		"loader/libzarrfstest.so.10", "loader/libzarrfstest.so.9",
		"venv/lib64/python3.12/site-packages/wheel/libzarrfstest.so.1",
		"conda/lib/libzarrfstest.so.2", "conda/lib/python3.9/dist-packages/wheel/libzarrfstest.so.1",
	}
	for i, name := range want {
		want[i] = filepath.Join(root, name)
		if err := os.MkdirAll(filepath.Dir(want[i]), 0o700); err != nil {
			t.Fatal(err)
		}
		if err := os.WriteFile(want[i], nil, 0o600); err != nil {
			t.Fatal(err)
		}
	}
	t.Setenv("LD_LIBRARY_PATH", ":"+root+"/loader")
	t.Setenv("VIRTUAL_ENV", root+"/venv")
	t.Setenv("CONDA_PREFIX", root+"/conda")
	w := Wanted{Name: "libzarrfstest.so.*", Wheels: []string{"wheel/libzarrfstest.so.*"}, Variable: "ZARRFS_TEST_PLACE"}
	for place, want := range map[string][]string{"": want, root + "/conda/lib": want[3:4], root: nil, "absent.so": {"absent.so"}} {
		t.Setenv(w.Variable, place)
		if got := w.Candidates(); !slices.Equal(got, want) {
			t.Errorf("in %q: got %q, want %q", place, got, want)
		}
		if path, err := w.Open(func(*Library) error { return nil }); err == nil {
			t.Errorf("in %q: loaded the empty file %s", place, path)
		}
	}
}
