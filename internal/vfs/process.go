package vfs

import (
	"bytes"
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

// forkedFrom returns the ancestors of which a process is a copy, with no exec since.
func forkedFrom(process int) (ancestors []int) {
	// These count from field 3 of proc_pid_stat(5), which follows the name.
	const parentField, flagsField = 1, 6
	const forkedWithoutExec = 0x40 // PF_FORKNOEXEC
	for {
		stat, _ := os.ReadFile(fmt.Sprintf("/proc/%d/stat", process))
		fields := strings.Fields(string(stat[bytes.LastIndexByte(stat, ')')+1:]))
		if len(fields) <= flagsField {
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
