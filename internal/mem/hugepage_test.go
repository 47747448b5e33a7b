package mem

import (
	"os"
	"path/filepath"
	"testing"
)

func TestTheUnitFollowsTheKernel(t *testing.T) {
	file := filepath.Join(t.TempDir(), "size")
	for text, want := range map[string]struct {
		size int64
		huge bool
	}{
		"2097152\n": {2 << 20, true}, "33554432\n": {32 << 20, true}, "536870912\n": {2 << 20, false},
		"": {2 << 20, os.Getpagesize() == 4096},
	} {
		if err := os.WriteFile(file, []byte(text), 0o600); err != nil {
			t.Fatal(err)
		}
		if size, huge := chooseUnit(file); size != want.size || huge != want.huge {
			t.Errorf("%q: got %d, %v, want %v", text, size, huge, want)
		}
	}
}
