package catalog

import (
	"bytes"
	"errors"
	"fmt"
	"os"
	"strings"
	"sync"
	"syscall"
)

// process identifies a process well enough for others on its machine to see it die.
type process struct {
	Host string `json:"host"`
	ID   int    `json:"pid"`
	// Space is the boot and the namespace in which ID has a meaning; "" if unknown.
	Space   string `json:"space"`
	Started string `json:"started"`
}

var thisProcess = sync.OnceValue(func() process {
	p := process{ID: os.Getpid()}
	p.Host, _ = os.Hostname() // it only adorns a message
	boot, bootErr := os.ReadFile("/proc/sys/kernel/random/boot_id")
	namespace, namespaceErr := os.Readlink("/proc/self/ns/pid")
	if bootErr == nil && namespaceErr == nil {
		p.Space = strings.TrimSpace(string(boot)) + " " + namespace
	}
	_, p.Started = processState(p.ID)
	return p
})

// isDead is false whenever there is doubt.
func (p process) isDead() bool {
	if p.Space == "" || p.Space != thisProcess().Space || p.ID < 1 {
		return false
	}
	state, started := processState(p.ID)
	if state == "" {
		// /proc may hide other users' processes. Signal 0 only asks.
		return errors.Is(syscall.Kill(p.ID, 0), syscall.ESRCH)
	}
	return state == "Z" || started != p.Started
}

// processState returns fields 3 and 22 of proc_pid_stat(5), or nothing.
func processState(id int) (state, started string) {
	text, err := os.ReadFile(fmt.Sprintf("/proc/%d/stat", id))
	fields := strings.Fields(string(text[bytes.LastIndexByte(text, ')')+1:]))
	if err != nil || len(fields) < 20 {
		return "", ""
	}
	return fields[0], fields[19]
}
