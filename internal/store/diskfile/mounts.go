package diskfile

import (
	"fmt"
	"os"
	"slices"
	"strings"
	"sync"
	"time"

	"golang.org/x/sys/unix"
)

// habitsAge is how long a device number is taken to mean the same mount.
const habitsAge = 10 * time.Second

// habits are the faults of a mount that no trial from one machine can show.
type habits struct {
	// byName: a descriptor, or an inode number, may stand for whichever file now
	// has the name. FUSE's drivers are free to work so, and those for buckets do.
	byName bool
	// privateLocks: locks succeed without reaching the server, though creating a
	// file exclusively does reach it.
	privateLocks bool
}

type datedHabits struct {
	habits
	read time.Time
}

var knownHabits sync.Map // device number to datedHabits

func habitsOf(device uint64) habits {
	if unix.Major(device) != 0 {
		return habits{} // a disk
	}
	if known, ok := knownHabits.Load(device); ok {
		if h, _ := known.(datedHabits); time.Since(h.read) < habitsAge {
			return h.habits
		}
	}
	table, err := os.ReadFile("/proc/self/mountinfo")
	if err != nil {
		return habits{byName: true} // which only adds checks
	}
	h := findHabits(string(table), device)
	knownHabits.Store(device, datedHabits{h, time.Now()})
	return h
}

func habitsOfFile(file *os.File) habits {
	st, err := statusOf(int(file.Fd()))
	if err != nil {
		return habits{} // whatever is done to the file next fails too
	}
	return sys.habits(st.device)
}

// findHabits reads a table in the format of proc_pid_mountinfo(5).
func findHabits(table string, device uint64) habits {
	number := fmt.Sprintf("%d:%d", unix.Major(device), unix.Minor(device))
	for line := range strings.Lines(table) {
		before, after, _ := strings.Cut(line, " - ")
		mount, system := strings.Fields(before), strings.Fields(after)
		if len(mount) < 3 || mount[2] != number || len(system) < 2 {
			continue
		}
		kind, options := system[0], strings.Split(system[len(system)-1], ",")
		return habits{
			byName: kind == "fuse" || strings.HasPrefix(kind, "fuse."),
			privateLocks: kind == "fuse.sshfs" || slices.ContainsFunc(options, func(option string) bool {
				return slices.Contains([]string{"nolock", "local_lock=all", "local_lock=posix", "localflock", "nobrl"}, option)
			}),
		}
	}
	return habits{}
}

// isLocal reports whether a file is on a file system that this kernel alone keeps,
// with its clock and its knowledge of who has what open.
func isLocal(fd int) bool {
	const zfsMagic = 0x2fc12fc1
	var fs unix.Statfs_t
	if unix.Fstatfs(fd, &fs) != nil {
		return false
	}
	switch fs.Type {
	case unix.EXT4_SUPER_MAGIC, unix.XFS_SUPER_MAGIC, unix.BTRFS_SUPER_MAGIC, unix.F2FS_SUPER_MAGIC, zfsMagic,
		unix.TMPFS_MAGIC, unix.OVERLAYFS_SUPER_MAGIC, unix.MSDOS_SUPER_MAGIC, unix.EXFAT_SUPER_MAGIC:
		return true
	default:
		return false
	}
}
