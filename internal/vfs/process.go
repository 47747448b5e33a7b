package vfs

import (
	"bytes"
	"context"
	"fmt"
	"os"
	"slices"
	"strconv"
	"strings"
)

// processOf returns a thread's process. All that /proc does not show count as process zero.
func processOf(thread uint32) (process int) {
	// In a /proc of another PID namespace, the number would be somebody else's.
	if self, _ := os.Readlink("/proc/self"); self != strconv.Itoa(os.Getpid()) {
		return 0
	}
	status, _ := os.ReadFile(fmt.Sprintf("/proc/%d/status", thread))
	_, field, _ := strings.Cut(string(status), "\nTgid:")
	_, _ = fmt.Sscan(field, &process)
	return process
}

// These count from field 3 of proc_pid_stat(5), which follows the name.
const parentField, flagsField, startField = 1, 6, 19

// statOf returns nothing for a process that /proc does not show.
func statOf(process int) (name string, fields []string) {
	stat, _ := os.ReadFile(fmt.Sprintf("/proc/%d/stat", process))
	end := bytes.LastIndexByte(stat, ')')
	if fields = strings.Fields(string(stat[end+1:])); len(fields) <= startField {
		return "", nil
	}
	return string(stat[bytes.IndexByte(stat, '(')+1 : end]), fields
}

// forkedFrom returns the ancestors of which a process is a copy, with no exec since.
func forkedFrom(process int) (ancestors []int) {
	const forkedWithoutExec = 0x40 // PF_FORKNOEXEC
	for {
		_, fields := statOf(process)
		if fields == nil {
			return ancestors
		}
		flags, _ := strconv.ParseUint(fields[flagsField], 10, 64)
		process, _ = strconv.Atoi(fields[parentField])
		if flags&forkedWithoutExec == 0 || slices.Contains(ancestors, process) {
			return ancestors
		}
		ancestors = append(ancestors, process)
	}
}

// program is a thread of a process, told from any that has its number later. All that /proc
// does not show are the zero program.
type program struct {
	thread        uint32
	id, parent    int
	name, started string
}

func programOf(ctx context.Context) program {
	id := processOf(threadOf(ctx))
	name, fields := statOf(id)
	if fields == nil {
		return program{}
	}
	parent, _ := strconv.Atoi(fields[parentField])
	return program{threadOf(ctx), id, parent, name, fields[startField]}
}

func (p program) isRunning() bool {
	_, fields := statOf(p.id)
	return fields != nil && fields[startField] == p.started
}

// How far another program is from one that may have had its input from it.
const (
	itself = iota
	child
	siblingOrParent
	unrelated
)

func (p program) distance(other program) int {
	switch {
	case other.id == p.id && other.started == p.started:
		return itself
	case other.parent == p.id:
		return child
	case other.parent == p.parent || other.id == p.parent:
		return siblingOrParent
	}
	return unrelated
}
