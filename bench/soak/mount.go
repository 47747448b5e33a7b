package main

import (
	"bytes"
	"context"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"time"

	"github.com/zarrfs/zarrfs/internal/daemon"
)

// mount is one daemon that the run started.
type mount struct {
	soak      *soak
	name, dir string
	pid       int
	mounted   bool
	samples   []sample
}

func mebibytes(n int64) string { return fmt.Sprint(n, "M") }

// zarrfs runs a command and returns its output.
func (s *soak) zarrfs(args ...string) ([]byte, error) {
	ctx, cancel := context.WithTimeout(context.Background(), s.hang)
	defer cancel()
	var stderr bytes.Buffer
	command := exec.CommandContext(ctx, s.binary, args...)
	command.Stderr, command.WaitDelay = &stderr, time.Second
	out, err := command.Output()
	if err != nil {
		return nil, fmt.Errorf("%s: %w: %s", command, err, stderr.Bytes())
	}
	return out, nil
}

func (s *soak) mount(name, store string, flags ...string) (*mount, error) {
	m := &mount{soak: s, name: name, dir: filepath.Join(s.home, name)}
	if err := os.Mkdir(m.dir, 0o700); err != nil {
		return nil, err
	}
	common := []string{"mount", store, m.dir, "--device", s.device, "--cache", mebibytes(s.cache),
		"--scratch", s.home, "--log-file", m.dir + ".log"}
	if _, err := s.zarrfs(slices.Concat(common, flags)...); err != nil {
		return nil, err
	}
	m.mounted = true
	now, err := m.status()
	if err != nil {
		m.abandon()
		return nil, err
	}
	m.pid = now.PID
	return m, nil
}

func (m *mount) file(a *array) string { return filepath.Join(m.dir, a.name+".raw") }

// status does not run the command: a child would close its copies of the workers'
// descriptors, and so flush all their files.
func (m *mount) status() (daemon.Status, error) {
	found, err := daemon.Find(m.dir)
	if err != nil {
		return daemon.Status{}, err
	}
	return found.Status()
}

func (m *mount) unmount() error {
	_, err := m.soak.zarrfs("unmount", m.dir)
	m.mounted = err != nil
	return err
}

// abandon ends the mount after a failure.
func (m *mount) abandon() {
	if m.mounted {
		if _, err := m.soak.zarrfs("unmount", "--force", m.dir); err != nil {
			fmt.Fprintln(os.Stderr, err)
		}
	}
}
