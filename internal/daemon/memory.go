package daemon

import (
	"os"
	"path/filepath"
	"runtime"
	"runtime/debug"
	"runtime/metrics"
	"slices"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"
)

// The cache and the dirty data live outside the Go heap, and everything else
// must fit in 256 MiB. These figures are guesses that leave room for the
// program's text, its threads and the kernel's buffers.
const (
	heapTarget = 160 << 20
	heapSlack  = 32 << 20
	// minGarbage makes collections rare while the live heap is small. More would
	// only make a long read take more memory than a short one.
	minGarbage = 16 << 20
	// minLive is the runtime's own floor for the heap that its percentage applies to.
	minLive = 4 << 20
)

// TuneGC holds the Go runtime to heapTarget. A fixed limit would have it collect
// without pause once huge chunks kept more than that alive, so after each
// collection the limit moves to stay well above what is live.
func TuneGC() {
	if os.Getenv("GOGC") != "" || os.Getenv("GOMEMLIMIT") != "" {
		return
	}
	followHeap(struct{}{})
}

func followHeap(struct{}) {
	samples := []metrics.Sample{{Name: "/gc/heap/live:bytes"}}
	metrics.Read(samples)
	live := max(minLive, int64(samples[0].Value.Uint64()))
	debug.SetGCPercent(int(max(100, 100*minGarbage/live)))
	debug.SetMemoryLimit(max(heapTarget, live*5/4+heapSlack))
	// The object holds a pointer so that it is not batched with longer-lived ones.
	runtime.AddCleanup(new(*byte), followHeap, struct{}{})
}

// UsableRAM returns the machine's memory, or a control group's lower limit.
func UsableRAM() int64 {
	var info unix.Sysinfo_t
	_ = unix.Sysinfo(&info) // fails only for a bad pointer
	groups, _ := os.ReadFile("/proc/self/cgroup")
	t, _ := readTable()
	return slices.Min(append(cgroupLimits(string(groups), t), int64(info.Totalram)*int64(info.Unit)))
}

// cgroupLimits returns the memory limits of the groups that /proc/self/cgroup
// names, and of their ancestors, in either version of the hierarchy.
func cgroupLimits(groups string, t table) (limits []int64) {
	for line := range strings.Lines(groups) {
		fields := strings.SplitN(strings.TrimSpace(line), ":", 3)
		if len(fields) != 3 {
			continue
		}
		controllers, group := fields[1], fields[2]
		for _, entry := range t {
			var files []string
			switch {
			case !Within(group, entry.Root):
			case entry.FSType == "cgroup2" && controllers == "":
				files = []string{"memory.max", "memory.high"}
			case entry.FSType == "cgroup" && strings.Contains(controllers, "memory") && strings.Contains(entry.VFSOptions, "memory"):
				files = []string{"memory.limit_in_bytes"}
			}
			for _, file := range files {
				limits = append(limits, limitsAbove(entry.Mountpoint, strings.TrimPrefix(group, entry.Root), file)...)
			}
		}
	}
	return limits
}

func limitsAbove(root, group, file string) (limits []int64) {
	for group = filepath.Join("/", group); ; group = filepath.Dir(group) {
		text, _ := os.ReadFile(filepath.Join(root, group, file))
		if limit, err := strconv.ParseInt(strings.TrimSpace(string(text)), 10, 64); err == nil && limit > 0 {
			limits = append(limits, limit)
		}
		if group == "/" {
			return limits
		}
	}
}
