package main

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/zarrfs/zarrfs/internal/daemon"
)

// scene is a store, written by hand, and a directory to mount it on. Its array
// "a" is "01234567" in two uncompressed chunks, then four bytes of fill, ".".
type scene struct {
	*testing.T
	store, dir, log string
}

const sceneBytes = "01234567...."

func needFUSE(t *testing.T) {
	t.Helper()
	if _, err := daemon.CheckFUSE(); err != nil && os.Getenv("CI") == "true" {
		t.Fatal(err)
	} else if err != nil {
		t.Skip("real mounts are not possible here: ", err)
	}
}

func newScene(t *testing.T) scene {
	t.Helper()
	needFUSE(t)
	home := t.TempDir()
	s := scene{t, filepath.Join(home, "store.zarr"), filepath.Join(home, "mount point"), filepath.Join(home, "log")}
	check(t, os.MkdirAll(filepath.Join(s.store, "a"), 0o777))
	check(t, os.Mkdir(s.dir, 0o777))
	for name, content := range map[string]string{
		".zgroup":   `{"zarr_format": 2}`,
		"a/.zarray": `{"zarr_format": 2, "shape": [12], "chunks": [4], "dtype": "|u1", "fill_value": 46, "order": "C", "compressor": null, "filters": null}`,
		"a/0":       "0123",
		"a/1":       "4567",
	} {
		check(t, os.WriteFile(filepath.Join(s.store, name), []byte(content), 0o666))
	}
	t.Cleanup(func() {
		if s.isMounted() {
			_ = command(t, "unmount", "--force", s.dir).Run()
		}
		if log, _ := os.ReadFile(s.log); t.Failed() || bytes.Contains(log, []byte("DATA RACE")) {
			t.Errorf("the daemon's log:\n%s", log)
		}
	})
	return s
}

func (s scene) mountArgs(flags ...string) []string {
	return append([]string{"mount", s.store, s.dir, "--log-file", s.log, "--device", "cpu"}, flags...)
}

func (s scene) mount(flags ...string) (stderr string) {
	s.Helper()
	_, stderr = zarrfs(s.T, exitOK, s.mountArgs(flags...)...)
	return stderr
}

func (s scene) isMounted() bool {
	_, err := daemon.Find(s.dir)
	return err == nil
}

func (s scene) status() (status daemon.Status) {
	s.Helper()
	stdout, _ := zarrfs(s.T, exitOK, "status", s.dir, "--json")
	check(s.T, json.Unmarshal([]byte(stdout), &status))
	return status
}

func (s scene) expectFile(want string, path ...string) {
	s.Helper()
	got, err := os.ReadFile(filepath.Join(path...))
	if err != nil || string(got) != want {
		s.Fatalf("%s holds %q (%v), want %q", path, got, err, want)
	}
}

// openAndWrite leaves a byte unsaved, as long as no child process is started:
// that would close a copy of the descriptor, which commits.
func (s scene) openAndWrite() *os.File {
	s.Helper()
	file, err := os.OpenFile(filepath.Join(s.dir, "a.raw"), os.O_WRONLY, 0)
	check(s.T, err)
	s.Cleanup(func() { file.Close() })
	_, err = file.WriteAt([]byte("x"), 5)
	check(s.T, err)
	return file
}

func (s scene) await(what string, happened func() bool) {
	s.Helper()
	for deadline := time.Now().Add(hangLimit); !happened(); time.Sleep(10 * time.Millisecond) {
		if time.Now().After(deadline) {
			s.Fatal("gave up waiting for ", what)
		}
	}
}

// hasEnded is true of a process whose last thread is gone.
func hasEnded(pid int) bool {
	status, err := os.ReadFile(fmt.Sprintf("/proc/%d/status", pid))
	return err != nil || strings.Contains(string(status), "zombie") && strings.Contains(string(status), "Threads:\t1\n")
}

func TestMountReadUnmount(t *testing.T) {
	s := newScene(t)
	s.mount()
	s.expectFile(sceneBytes, s.dir, "a.raw")
	if err := os.WriteFile(filepath.Join(s.dir, "a.raw"), nil, 0); !errors.Is(err, syscall.EROFS) {
		t.Errorf("writing without --rw: %v", err)
	}
	status := s.status()
	if status.BytesServed < 12 || status.BytesFetched != 8 || status.Log != s.log || status.MountPoint != s.dir {
		t.Errorf("status: %+v", status)
	}
	_, stderr := zarrfs(t, exitMount, s.mountArgs()...)
	contains(t, stderr, "already mounted")

	zarrfs(t, exitOK, "unmount", s.dir)
	if s.isMounted() || !hasEnded(status.PID) {
		t.Errorf("after unmount: mounted %t, ended %t", s.isMounted(), hasEnded(status.PID))
	}
	zarrfs(t, exitNotMounted, "unmount", s.dir)
	zarrfs(t, exitNotMounted, "status", s.dir)
}

func TestBusyUnmountNamesTheHolder(t *testing.T) {
	s := newScene(t)
	s.mount("--rw")
	file := s.openAndWrite()
	_, stderr := zarrfs(t, exitBusy, "unmount", s.dir)
	contains(t, stderr, fmt.Sprintf("process %d ", os.Getpid()), "a.raw")
	s.expectFile("01234x67....", s.dir, "a.raw")
	check(t, file.Close())
	zarrfs(t, exitOK, "unmount", s.dir)
	s.expectFile("4x67", s.store, "a", "1")
}

func TestSignalsSaveAndUnmount(t *testing.T) {
	for signal, busy := range map[syscall.Signal]bool{syscall.SIGINT: false, syscall.SIGTERM: true} {
		t.Run(signal.String(), func(t *testing.T) {
			s := newScene(t)
			cmd := command(t, s.mountArgs("-f", "--rw")...)
			cmd.Stderr = os.Stderr
			check(t, cmd.Start())
			s.await("the mount", func() bool { return command(t, "status", s.dir).Run() == nil })
			if file := s.openAndWrite(); !busy {
				check(t, file.Close())
			}
			check(t, cmd.Process.Signal(signal))
			check(t, cmd.Wait())
			if s.isMounted() {
				t.Error("still mounted")
			}
			s.expectFile("4x67", s.store, "a", "1")
		})
	}
}

func TestDeadMount(t *testing.T) {
	s := newScene(t)
	kill := func() {
		pid := s.status().PID
		check(t, syscall.Kill(pid, syscall.SIGKILL))
		s.await("the daemon's death", func() bool { return hasEnded(pid) })
	}
	s.mount()
	kill()
	_, stderr := zarrfs(t, exitNotMounted, "status", s.dir)
	contains(t, stderr, "dead")
	contains(t, s.mount(), "removed a dead mount")
	s.expectFile(sceneBytes, s.dir, "a.raw")

	kill()
	_, stderr = zarrfs(t, exitOK, "unmount", s.dir+"/.")
	contains(t, stderr, "dead")
	if s.isMounted() {
		t.Error("still mounted")
	}
}

func TestUnmountKeepsWhatCouldStillBeSaved(t *testing.T) {
	for _, repaired := range []bool{true, false} {
		t.Run(fmt.Sprint("repaired=", repaired), func(t *testing.T) {
			s := newScene(t)
			s.mount("--rw")
			// A directory in the chunk's place fails the commit, even for root.
			chunk := filepath.Join(s.store, "a", "1")
			check(t, os.Remove(chunk))
			check(t, os.MkdirAll(filepath.Join(chunk, "obstacle"), 0o777))
			if s.openAndWrite().Close() == nil {
				t.Error("close succeeded")
			}
			_, stderr := zarrfs(t, exitUnsaved, "unmount", s.dir)
			contains(t, stderr, `"a"`, "--force")
			if status := s.status(); status.DirtyBytes == 0 || len(status.Unsaved) != 1 {
				t.Errorf("status: %+v", status)
			}
			if repaired {
				check(t, os.RemoveAll(chunk))
				zarrfs(t, exitOK, "unmount", s.dir)
				s.expectFile(".x..", chunk)
			} else {
				_, stderr = zarrfs(t, exitUnsaved, "unmount", "--force", s.dir)
				contains(t, stderr, "was not saved", `"a"`)
			}
			if s.isMounted() {
				t.Error("still mounted")
			}
		})
	}
}

func TestRefusedMounts(t *testing.T) {
	s := newScene(t)
	link := filepath.Join(t.TempDir(), "link")
	check(t, os.Symlink(s.store, link))
	for _, c := range []struct {
		code       int
		store, dir string
		want       string
	}{
		{exitMount, s.store, s.store, "would hide the store"},
		{exitMount, link, filepath.Dir(s.store), "would hide the store"},
		{exitMount, s.store, link + "/a", "inside the store"},
		{exitMount, s.store, s.dir + "/missing", "does not exist"},
		{exitMount, s.store + "/a", s.store + "/.zgroup", "not a directory"},
		{exitStore, s.store + "/missing", s.dir, "missing"},
	} {
		_, stderr := zarrfs(t, c.code, "mount", c.store, c.dir, "--log-file", s.log)
		if strings.Count(stderr, "\n") != 1 || !strings.Contains(stderr, c.want) {
			t.Errorf("mounting %s on %s says %q, want one line with %q", c.store, c.dir, stderr, c.want)
		}
	}
}

func TestDemo(t *testing.T) {
	needFUSE(t)
	temp := t.TempDir()
	t.Setenv("TMPDIR", temp)
	stdout, _ := zarrfs(t, exitOK, "demo")
	contains(t, stdout, "mandelbrot.npy", "@@@@", "It works")
	if left, err := os.ReadDir(temp); err != nil || len(left) > 0 {
		t.Errorf("the demo left %v (%v)", left, err)
	}
}
