// Package reexec starts this program again as a worker, for C code that must not be
// able to harm the process that holds users' bytes.
package reexec

import (
	"fmt"
	"os"
	"os/exec"
	"strings"
	"syscall"
	"time"
)

// FirstFile is the descriptor at which a worker finds the first of its files.
const FirstFile = 3

// Child is a running worker.
type Child struct {
	cmd    *exec.Cmd
	stderr head
}

// Start runs `zarrfs ROLE` with copies of files, and with env added to the environment.
func Start(role string, files []*os.File, env ...string) (*Child, error) {
	// This path holds even after the binary has been upgraded.
	c := &Child{cmd: exec.Command("/proc/self/exe", role)} //nolint:noctx // its owner kills it
	c.cmd.Args[0], c.cmd.Env = "zarrfs", append(os.Environ(), env...)
	c.cmd.ExtraFiles, c.cmd.Stderr, c.cmd.WaitDelay = files, &c.stderr, time.Second
	// Ctrl-C is for the mount, which still needs its workers while it saves.
	c.cmd.SysProcAttr = &syscall.SysProcAttr{Setpgid: true}
	return c, c.cmd.Start()
}

func (c *Child) PID() int { return c.cmd.Process.Pid }

func (c *Child) Kill() { _ = c.cmd.Process.Kill() }

// Wait returns how the worker ended, with the first line that it printed.
func (c *Child) Wait() error {
	err := c.cmd.Wait()
	if line, _, _ := strings.Cut(string(c.stderr), "\n"); err != nil && line != "" {
		return fmt.Errorf("%w: %s", err, line)
	}
	return err
}

// head keeps the start of what is written to it, where a crash names its cause.
type head []byte

func (h *head) Write(p []byte) (int, error) {
	const limit = 512
	*h = append(*h, p[:min(len(p), limit-len(*h))]...)
	return len(p), nil
}
