package fs_test

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"io"
	iofs "io/fs"
	"os"
	"os/exec"
	"strings"
	"syscall"
	"testing"

	"github.com/zarrfs/zarrfs/fs"
	"github.com/zarrfs/zarrfs/internal/fusermount"
	"github.com/zarrfs/zarrfs/zarr"
)

const heldFile = "ZARRFS_TEST_HOLD"

func TestMain(m *testing.M) {
	if path := os.Getenv(heldFile); path != "" {
		hold(path)
		return
	}
	os.Exit(m.Run())
}

// hold is another program that keeps a file open. For each line of its input, it writes
// that at the start of the file, and answers with the first eight bytes.
func hold(path string) {
	f, err := os.OpenFile(path, os.O_RDWR, 0)
	check(err)
	for lines, p := bufio.NewScanner(os.Stdin), make([]byte, 8); lines.Scan(); {
		check(errOf(f.WriteAt(lines.Bytes(), 0)))
		check(errOf(f.ReadAt(p, 0)))
		check(errOf(os.Stdout.Write(p)))
	}
	check(f.Close())
}

func mount(t *testing.T, s *zarr.Store, dir string, cfg fs.MountConfig) *fs.Mounted {
	t.Helper()
	m, err := fs.Mount(t.Context(), s, dir, cfg)
	if err != nil && os.Getenv("CI") != "true" {
		t.Skipf("this machine cannot mount: %v", err)
	}
	must(t, err)
	t.Cleanup(func() { _ = m.Unmount() }) // Each test checks what it says.
	return m
}

func shell(t *testing.T, dir, script string) string {
	t.Helper()
	said, err := exec.CommandContext(t.Context(), "sh", "-ec", `cd "$0"; `+script, dir).CombinedOutput()
	if err != nil {
		t.Fatalf("%s: %v: %s", script, err, said)
	}
	return string(said)
}

func TestOtherProgramsReadAndWriteAMount(t *testing.T) {
	store, dir := t.TempDir(), t.TempDir()+"/link"
	must(t, os.Symlink(t.TempDir(), dir))
	s := open(t, store, zarr.Writable())
	_, data := filled(t, s, "a", dims{100}, zarr.Layout{Chunks: dims{30}})
	m := mount(t, s, dir, fs.MountConfig{Views: []string{"raw"}, NewArrays: zarr.Layout{Chunks: dims{7}}})
	if got := shell(t, dir, "ls; cat a.raw"); got != "a.raw\n"+string(data) {
		t.Errorf("read %q", got)
	}
	shell(t, dir, "printf new | dd of=a.raw conv=notrunc; cat a.npy > b.npy")
	copy(data, "new")
	if _, err := os.ReadFile(dir + "/a.raw"); !errors.Is(err, syscall.EDEADLK) {
		t.Errorf("the mount's own process: %v", err)
	}
	if s.Close() == nil {
		t.Error("closed a mounted store")
	}
	must(t, errors.Join(m.Unmount(), m.Unmount(), m.Wait()))
	b, err := s.Array(t.Context(), "b")
	if must(t, err); b.Chunks()[0] != 7 || shell(t, dir, "ls") != "" {
		t.Errorf("chunks of %v, or still mounted", b.Chunks())
	}
	files := fs.New(open(t, store))
	wantFile(t, files, "a.raw", data)
	wantFile(t, files, "b.raw", data)
}

func TestWriteBoxAndAMountShareUnsavedBytes(t *testing.T) {
	store, dir := t.TempDir(), t.TempDir()
	s := open(t, store, zarr.Writable())
	a, data := filled(t, s, "a", dims{100}, zarr.Layout{})
	m, outside := mount(t, s, dir, fs.MountConfig{IO: "direct"}), fs.New(open(t, store))

	child := exec.CommandContext(t.Context(), os.Args[0])
	child.Env = append(os.Environ(), heldFile+"="+dir+"/a.raw")
	in, err := child.StdinPipe()
	must(t, err)
	out, err := child.StdoutPipe()
	must(t, errors.Join(err, child.Start()))
	t.Cleanup(func() { _ = child.Wait() })
	childWrites := func(text string) string {
		p := make([]byte, 8)
		must(t, errors.Join(errOf(fmt.Fprintln(in, text)), errOf(io.ReadFull(out, p))))
		return string(p)
	}

	childWrites("11111111")
	wantFile(t, outside, "a.raw", data)
	p := make([]byte, 8)
	if must(t, a.ReadBox(t.Context(), p, dims{0}, dims{8})); string(p) != "11111111" {
		t.Errorf("ReadBox sees %q", p)
	}
	must(t, a.WriteBox(t.Context(), []byte("2222"), dims{2}, dims{4}))
	if got := childWrites("333"); got != "33322211" {
		t.Errorf("the file has %q", got)
	}
	if m.Unmount() == nil {
		t.Error("unmounted under an open file")
	}
	must(t, errors.Join(in.Close(), child.Wait(), m.Unmount()))
	copy(data, "33322211")
	wantFile(t, outside, "a.raw", data)
}

func TestAnOutsideUnmount(t *testing.T) {
	dir, s := t.TempDir(), open(t, "../testdata/cases/zip_duplicates.zip")
	for _, end := range []func(*fs.Mounted) error{(*fs.Mounted).Wait, (*fs.Mounted).Unmount} {
		first := mount(t, s, dir, fs.MountConfig{})
		must(t, fusermount.Unmount(dir, 0))
		second := mount(t, s, dir, fs.MountConfig{})
		must(t, end(first))
		shell(t, dir, "test -s array.raw; if touch array.raw; then false; fi")
		must(t, second.Unmount())
	}
}

func TestUnmountReportsUnsavedWork(t *testing.T) {
	store, dir, scratch := t.TempDir(), t.TempDir(), t.TempDir()
	filled(t, open(t, store, zarr.Writable()), "a", dims{100}, zarr.Layout{})
	put(t, store, "a/c/0", "damaged")
	s, err := zarr.Open(t.Context(), store, zarr.Writable(), zarr.WithScratch(scratch))
	must(t, err)
	m := mount(t, s, dir, fs.MountConfig{})
	shell(t, dir, "echo notes > notes.txt; if printf new | dd of=a.raw conv=notrunc; then false; fi")
	if said := fmt.Sprint(m.Unmount()); !strings.Contains(said, "notes.txt") || !strings.Contains(said, `"a"`) {
		t.Errorf("Unmount says: %s", said)
	}
	if said := fmt.Sprint(s.Close()); !strings.Contains(said, scratch) {
		t.Errorf("Close says: %s", said)
	}
	if kept := shell(t, scratch, "cat */notes.txt */a.raw"); kept != "notes\nnew" {
		t.Errorf("kept %q", kept)
	}
}

func TestARefusedMountLeavesTheStoreFree(t *testing.T) {
	store, dir := t.TempDir(), t.TempDir()
	s := open(t, store, zarr.Writable())
	cancelled, cancel := context.WithCancel(t.Context())
	cancel()
	for i, err := range []error{
		errOf(fs.Mount(cancelled, s, dir, fs.MountConfig{})),
		errOf(fs.Mount(t.Context(), s, dir+"/missing", fs.MountConfig{})),
		errOf(fs.Mount(t.Context(), s, dir, fs.MountConfig{IO: "x"})),
		errOf(fs.Mount(t.Context(), s, dir, fs.MountConfig{Views: []string{"x"}})),
		errOf(fs.Mount(t.Context(), s, dir, fs.MountConfig{NewArrays: zarr.Layout{Codec: "x"}})),
	} {
		if err == nil {
			t.Errorf("case %d was mounted", i)
		}
	}
	must(t, s.Close())

	store = t.TempDir()
	s = open(t, store, zarr.Writable())
	must(t, s.Close())
	if _, err := fs.Mount(t.Context(), s, dir, fs.MountConfig{}); !errors.Is(err, iofs.ErrClosed) || shell(t, store, "ls") != "" {
		t.Errorf("mounting a closed store: %v", err)
	}
}
