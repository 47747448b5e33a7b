package daemon

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
)

// Holders describes, a line each, what keeps the mount busy. Only root sees
// other users' processes.
func (m Mount) Holders() []string {
	var lines []string
	processes, _ := os.ReadDir("/proc")
	for _, process := range processes {
		pid, err := strconv.Atoi(process.Name())
		if err != nil || pid == os.Getpid() {
			continue
		}
		proc := filepath.Join("/proc", process.Name())
		if use := useOf(proc, m.Dir); use != "" {
			name, _ := os.ReadFile(filepath.Join(proc, "comm"))
			lines = append(lines, fmt.Sprintf("process %d (%s) %s", pid, strings.TrimSpace(string(name)), use))
		}
	}
	t, _ := readTable()
	for _, entry := range t {
		if entry.Mountpoint != m.Dir && Within(entry.Mountpoint, m.Dir) {
			lines = append(lines, "another file system is mounted on "+entry.Mountpoint)
		}
	}
	return lines
}

// useOf returns one way in which a process uses dir, or "". It reads only
// links, because following them would wait for the mount.
func useOf(proc, dir string) string {
	descriptors, _ := filepath.Glob(filepath.Join(proc, "fd", "*"))
	for _, link := range slices.Concat(descriptors, []string{filepath.Join(proc, "cwd")}) {
		target, err := os.Readlink(link)
		switch {
		case err != nil || !Within(target, dir):
		case filepath.Base(link) == "cwd":
			return "has its working directory in " + target
		default:
			return "has " + target + " open"
		}
	}
	maps, _ := os.ReadFile(filepath.Join(proc, "maps"))
	for line := range strings.Lines(string(maps)) {
		if start := strings.IndexByte(line, '/'); start >= 0 && Within(line[start:], dir) {
			return "has " + strings.TrimSuffix(line[start:], "\n") + " mapped"
		}
	}
	return ""
}
