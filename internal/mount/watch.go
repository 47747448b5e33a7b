package mount

import (
	"sync/atomic"
	"time"

	"golang.org/x/sys/unix"

	"github.com/zarrfs/zarrfs/internal/arrayio/fetch"
)

// maxPause is how long a program that does little but read takes between two requests. Most
// of it goes on the new pages for the next megabyte.
const maxPause = 400 * time.Microsecond

// watch keeps a thread awake for a program that reads one request after another. Waking a
// thread on an idle core, whose caches are cold, takes nearly as long as a reply. On 16
// cores, dd takes up to two fifths less time, and np.load an eighth.
type watch struct {
	device  int // zero for none
	reads   atomic.Int64
	replied atomic.Int64 // when the last one ended, by fetch.Uptime
}

// begin reports whether a read is the only one, and came promptly after the last.
func (w *watch) begin() bool {
	return w.reads.Add(1) == 1 && fetch.Uptime()-time.Duration(w.replied.Load()) < maxPause
}

// end follows the reply, on the thread that will then ask for a request. After a prompt read
// it returns once there is one, or has been for another thread, or the program has paused.
func (w *watch) end(prompt bool) {
	now := fetch.Uptime()
	w.replied.Store(int64(now))
	if w.reads.Add(-1) > 0 || !prompt || w.device == 0 {
		return
	}
	device := []unix.PollFd{{Fd: int32(w.device), Events: unix.POLLIN}}
	for w.reads.Load() == 0 && w.replied.Load() == int64(now) && fetch.Uptime()-now < maxPause {
		if waiting, _ := unix.Poll(device, 0); waiting != 0 {
			return
		}
		_, _, _ = unix.Syscall(unix.SYS_SCHED_YIELD, 0, 0, 0) // A decoder needs the core more.
	}
}
