package budget

import (
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"github.com/moby/sys/mountinfo"
	"golang.org/x/sys/unix"
)

// usableRAM returns the machine's memory, or a control group's lower limit.
func usableRAM() int64 {
	var info unix.Sysinfo_t
	_ = unix.Sysinfo(&info) // fails only for a bad pointer
	groups, _ := os.ReadFile("/proc/self/cgroup")
	mounts, _ := mountinfo.GetMounts(mountinfo.FSTypeFilter("cgroup", "cgroup2"))
	return slices.Min(append(cgroupLimits(string(groups), mounts), int64(info.Totalram)*int64(info.Unit)))
}

// cgroupLimits returns the memory limits of the groups that /proc/self/cgroup
// names, and of their ancestors, in either version of the hierarchy.
func cgroupLimits(groups string, mounts []*mountinfo.Info) (limits []int64) {
	for line := range strings.Lines(groups) {
		fields := strings.SplitN(strings.TrimSpace(line), ":", 3)
		if len(fields) != 3 {
			continue
		}
		controllers, group := fields[1], fields[2]
		for _, entry := range mounts {
			var files []string
			switch {
			case !strings.HasPrefix(group+"/", strings.TrimSuffix(entry.Root, "/")+"/"):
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
