package storetest

import (
	"os"
	"path/filepath"
	"testing"
)

// Directory returns a temporary directory with one file for each object.
func Directory(t testing.TB, objects map[string][]byte) string {
	t.Helper()
	dir := t.TempDir()
	for key, data := range objects {
		path := filepath.Join(dir, key)
		Must(t, os.MkdirAll(filepath.Dir(path), 0o700))
		Must(t, os.WriteFile(path, data, 0o600))
	}
	return dir
}
