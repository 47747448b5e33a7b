package fs_test

// This package imports the other public ones, so the tests of them as a whole are here.

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"reflect"
	"regexp"
	"strings"
	"testing"

	"github.com/zarrfs/zarrfs/cache"
	"github.com/zarrfs/zarrfs/codec"
	"github.com/zarrfs/zarrfs/fs"
	"github.com/zarrfs/zarrfs/gpu"
	"github.com/zarrfs/zarrfs/internal/store/s3store/s3test"
	"github.com/zarrfs/zarrfs/zarr"
)

const module = "github.com/zarrfs/zarrfs"

// run returns what a program prints. The go command gets no network.
func run(t *testing.T, dir string, words ...string) string {
	t.Helper()
	var complaints strings.Builder
	cmd := exec.CommandContext(t.Context(), words[0], words[1:]...)
	cmd.Dir, cmd.Env, cmd.Stderr = dir, append(os.Environ(), "GOPROXY=off", "GOWORK=off", "GOTOOLCHAIN=local"), &complaints
	said, err := cmd.Output()
	if err != nil {
		t.Fatalf("%v: %v\n%s", words, err, &complaints)
	}
	return string(said)
}

func TestAModuleOutsideTheCheckout(t *testing.T) {
	checkout, err := filepath.Abs("..")
	must(t, err)
	dir := t.TempDir()
	must(t, os.CopyFS(dir, os.DirFS("testdata/outside")))
	// With no network, the versions and their sums can come only from here.
	for _, name := range []string{"go.mod", "go.sum"} {
		text, err := os.ReadFile(filepath.Join(checkout, name))
		must(t, err)
		put(t, dir, name, string(text))
	}
	run(t, dir, "go", "mod", "edit", "-module=example.com/outside", "-require="+module+"@v0.0.0", "-replace="+module+"="+checkout)
	run(t, dir, "go", "build", "-o", "outside")

	endpoint := s3test.Serve(t, s3test.New(s3test.Amazon))
	t.Setenv("AWS_ENDPOINT_URL", endpoint)
	t.Setenv("AWS_ENDPOINT_URL_S3", endpoint)
	_, data := filled(t, open(t, "s3://bucket/era5.zarr", zarr.WithEndpoint(endpoint), zarr.Writable()), "temp", dims{2, 8}, zarr.Layout{Chunks: dims{2, 4}})
	if got, want := run(t, dir, dir+"/outside"), fmt.Sprintf("[2 8] %v\n%v <nil>\n", data[10:14], data[3:7]); got != want {
		t.Errorf("it printed %q, want %q", got, want)
	}
}

func TestOnlyThisPackageBringsFUSE(t *testing.T) {
	for name, want := range map[string]bool{"fs": true, "zarr": false, "codec": false, "gpu": false, "cache": false} {
		if got := strings.Contains(run(t, "..", "go", "list", "-deps", "./"+name), "fuse"); got != want {
			t.Errorf("%s imports FUSE code: %v", name, got)
		}
	}
}

// A handle that is defined over an internal struct would have its exported fields, and the
// methods of its embedded ones.
func TestNothingInternalIsExported(t *testing.T) {
	for _, handle := range []reflect.Type{
		reflect.TypeFor[zarr.Store](), reflect.TypeFor[zarr.Array](), reflect.TypeFor[zarr.Group](), reflect.TypeFor[cache.Cache](),
		reflect.TypeFor[gpu.Device](), reflect.TypeFor[fs.FS](), reflect.TypeFor[fs.Mounted](), reflect.TypeFor[codec.Chain](),
	} {
		for field := range handle.Fields() {
			if field.IsExported() || field.Anonymous {
				t.Errorf("%v shows its %s", handle, field.Name)
			}
		}
	}
	internal := strings.Fields(run(t, "..", "go", "list", "-f", "{{.Name}}", "./internal/..."))
	// Comments and their examples are indented by spaces, or begin with slashes.
	leak := regexp.MustCompile(`(?m)^(func .*|\t[A-Z][^/=\n]*)\b(` + strings.Join(internal, "|") + `)\.[A-Z].*`)
	for _, name := range []string{"zarr", "fs", "codec", "gpu", "cache"} {
		if lines := leak.FindAllString(run(t, "..", "go", "doc", "-all", "./"+name), -1); lines != nil {
			t.Errorf("%s names internal types: %q", name, lines)
		}
	}
}
