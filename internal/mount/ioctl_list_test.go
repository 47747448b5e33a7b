package mount

import (
	"os"
	"slices"
	"syscall"
	"testing"

	"github.com/zarrfs/zarrfs/internal/ioctl"
	"github.com/zarrfs/zarrfs/internal/offload/gputest"
)

func TestListedBoxesComeAheadOfARequestThatCountsThem(t *testing.T) {
	d, g := newDisk(t), new(gputest.GPU)
	data := d.addSmallArray("a")
	f := d.mount(withFakeGPU(t, g)).open("a.npy", os.O_RDONLY|syscall.O_DIRECT)
	defer f.close()
	want := slices.Concat(rowsOf(data, someRectangles)...)
	buffer, memory := exportGuarded(g, 0, make([]byte, len(want)))
	for _, op := range []ioctl.Operation{ioctl.ReadGPU, ioctl.Select} {
		f.request(ioctl.Request{Operation: ioctl.List, Boxes: someRectangles}) // given up
		f.request(ioctl.Request{Operation: ioctl.List, Boxes: someRectangles[:1]})
		f.request(ioctl.Request{Operation: ioctl.List, Boxes: someRectangles[1:4], Listed: 1})
		f.wantRefusal(ioctl.Request{Operation: op, Listed: 3}, syscall.EINVAL, "4 boxes are listed")
		f.request(ioctl.Request{Operation: op, Boxes: someRectangles[4:], Listed: 4, Buffer: buffer})
	}
	wantBytes(t, "GPU memory", memory, guarded(want))
	wantBytes(t, "selection", f.read(ioctl.SelectionOffset, int64(len(want))), want)

	f.request(ioctl.Request{Operation: ioctl.List, Boxes: someRectangles})
	if size := f.request(ioctl.Request{Operation: ioctl.Select, Boxes: someRectangles[1:2]}); size != 2 {
		t.Errorf("a request that counts no listed box selects %d bytes", size)
	}
}
