package mount

import (
	"io"
	"os"
	"testing"
)

func TestOnlyALoneReadThatFollowsAnotherIsWatchedFor(t *testing.T) {
	var w watch
	follow := func() bool {
		w.replied.Store(1 << 62) // as if no time had passed
		return w.begin()
	}
	if first, beside := follow(), follow(); !first || beside {
		t.Errorf("watching after a lone read: %v; after one beside it: %v", first, beside)
	}
	w.end(false)
	w.end(false)
	if w.replied.Add(-int64(maxPause)); w.begin() {
		t.Error("a read after a pause is watched for")
	}
}

// The watch must end by itself, and leave a request for go-fuse to read.
func TestAWatchTakesNothingFromTheDevice(t *testing.T) {
	device, kernel, err := os.Pipe()
	if err != nil {
		t.Fatal(err)
	}
	defer device.Close()
	w := watch{device: int(device.Fd())}
	for _, request := range []string{"", "request"} {
		if _, err := kernel.WriteString(request); err != nil {
			t.Fatal(err)
		}
		w.begin()
		w.end(true)
	}
	kernel.Close()
	if left, err := io.ReadAll(device); string(left) != "request" || err != nil || w.reads.Load() != 0 {
		t.Errorf("the device has %q, %v; %d reads are counted", left, err, w.reads.Load())
	}
}
