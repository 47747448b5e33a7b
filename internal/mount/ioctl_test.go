package mount

import (
	"bytes"
	"encoding/binary"
	"encoding/json"
	"errors"
	"os"
	"slices"
	"strings"
	"syscall"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/zarrfs/zarrfs/internal/arrayio"
	"github.com/zarrfs/zarrfs/internal/grid"
	"github.com/zarrfs/zarrfs/internal/ioctl"
	"github.com/zarrfs/zarrfs/internal/offload"
	"github.com/zarrfs/zarrfs/internal/offload/gputest"
	"github.com/zarrfs/zarrfs/internal/store"
)

// withFakeGPU gives a rig's engine a fake GPU.
func withFakeGPU(t *testing.T, g *gputest.GPU) option {
	return func(c *settings) {
		engine, err := arrayio.NewEngine(arrayio.Config{
			Device: arrayio.GPU, GPU: g.Config(), CacheBytes: 16 << 20, Log: c.store.Log, Stats: c.store.Stats,
		})
		must(t, err)
		t.Cleanup(func() { must(t, engine.Close()) })
		c.store.Engine = engine
	}
}

// send returns the reply's length field, or the errno and the reason.
func (f openFile) send(request []byte) (int64, syscall.Errno, string) {
	f.t.Helper()
	reply := make([]byte, ioctl.Size)
	result, err := f.Ioctl(ioctl.Command, request, reply)
	must(f.t, err)
	return int64(binary.LittleEndian.Uint64(reply[24:])), syscall.Errno(-result), unix.ByteSliceToString(reply[128:512])
}

func (f openFile) request(r ioctl.Request) int64 {
	f.t.Helper()
	length, errno, reason := f.send(r.Bytes())
	if errno != 0 || reason != "" {
		f.t.Fatalf("operation %d: %v: %s", r.Operation, errno, reason)
	}
	return length
}

func (f openFile) wantRefusal(r ioctl.Request, want syscall.Errno, words string) {
	f.t.Helper()
	if _, errno, reason := f.send(r.Bytes()); errno != want || !strings.Contains(reason, words) {
		f.t.Errorf("operation %d: got %v, %q; want %v, %q", r.Operation, errno, reason, want, words)
	}
}

// rectangle is a box of addSmallArray's.
func rectangle(row, column, rows, columns int64) grid.Box {
	return grid.Box{Origin: []int64{row, column}, Shape: []int64{rows, columns}}
}

var someRectangles = []grid.Box{
	rectangle(1, 2, 9, 15), rectangle(14, 19, 1, 1), rectangle(3, 3, 0, 5), rectangle(11, 0, 2, 20), rectangle(0, 18, 9, 2),
}

// rowsOf returns the parts of addSmallArray's data that boxes cover, in packed order.
func rowsOf(data []byte, boxes []grid.Box) (rows [][]byte) {
	for _, b := range boxes {
		for i := range b.Shape[0] {
			rows = append(rows, data[2*((b.Origin[0]+i)*20+b.Origin[1]):][:2*b.Shape[1]])
		}
	}
	return rows
}

func unpackInto(data []byte, boxes []grid.Box, packed []byte) {
	for _, row := range rowsOf(data, boxes) {
		packed = packed[copy(row, packed):]
	}
}

// exportGuarded returns a GPU buffer that holds content, at an odd place in a
// larger allocation, and that allocation.
func exportGuarded(g *gputest.GPU, ordinal int, content []byte) (offload.Foreign, []byte) {
	memory := guarded(content)
	buffer := g.Export(memory, ordinal)
	buffer.Offset, buffer.Length = 33, int64(len(content))
	return buffer, memory
}

func guarded(content []byte) []byte {
	guard := bytes.Repeat([]byte{0xAB}, 33)
	return slices.Concat(guard, content, guard)
}

func TestIoctlReadsSeeFillValuesAndUnsavedWrites(t *testing.T) {
	d, g := newDisk(t), new(gputest.GPU)
	d.addSmallArray("a")
	must(t, d.Delete(t.Context(), "a/1.1", store.Any))
	data := d.elements("a")
	r := d.mount(withFakeGPU(t, g))
	reader, writer := r.open("a.npy", os.O_RDONLY|syscall.O_DIRECT), r.open("a.raw", os.O_WRONLY)
	defer reader.close()
	defer writer.close()
	for round := range 2 {
		want := slices.Concat(rowsOf(data, someRectangles)...)
		size := reader.request(ioctl.Request{Operation: ioctl.Select, Boxes: someRectangles})
		wantBytes(t, "selection", slices.Concat(reader.read(ioctl.SelectionOffset, 77), reader.read(ioctl.SelectionOffset+77, size-77)), want)
		if n, _ := reader.ReadAt(make([]byte, 10), ioctl.SelectionOffset+size-3); n != 3 {
			t.Errorf("read %d of the selection's last 3 bytes", n)
		}
		for ordinal := range gputest.UUIDs {
			buffer, memory := exportGuarded(g, ordinal, make([]byte, size))
			reader.request(ioctl.Request{Operation: ioctl.ReadGPU, Boxes: someRectangles, Buffer: buffer})
			wantBytes(t, "GPU memory", memory, guarded(want))
		}
		change := randomBytes(seeded(round), 150)
		writer.write(change, 51)
		copy(data[51:], change)
	}
	if n := g.Imports.Load(); n != 0 {
		t.Errorf("%d of the caller's allocations stayed open", n)
	}
}

func TestIoctlWritesAreStoredAtClose(t *testing.T) {
	d, g := newDisk(t), new(gputest.GPU)
	data := d.addSmallArray("a")
	r := d.mount(withFakeGPU(t, g))
	size := int64(len(slices.Concat(rowsOf(data, someRectangles)...)))

	f, packed := r.open("a.npy", os.O_WRONLY), randomBytes(seeded(1), size)
	buffer, memory := exportGuarded(g, 0, packed)
	f.request(ioctl.Request{Operation: ioctl.WriteGPU, Boxes: someRectangles, Buffer: buffer})
	f.close()
	unpackInto(data, someRectangles, packed)
	d.want("a", data)
	wantBytes(t, "the source", memory, guarded(packed))

	f = r.open("a.raw", os.O_WRONLY|os.O_SYNC)
	defer f.close()
	part := randomBytes(seeded(2), 260)
	f.request(ioctl.Request{Operation: ioctl.Write, Boxes: someRectangles, Buffer: offload.Foreign{Offset: 46, Length: 260}, Data: part})
	copy(packed[46:], part)
	unpackInto(data, someRectangles, packed)
	d.want("a", data)
}

func TestIoctlReadsFewBytesIntoItsReply(t *testing.T) {
	d := newDisk(t)
	data := d.addSmallArray("a")
	f := d.mount().open("a.npy", os.O_RDONLY)
	defer f.close()
	want, reply := bytes.Join(rowsOf(data, someRectangles), nil), make([]byte, ioctl.Size)
	_, err := f.Ioctl(ioctl.Command, ioctl.Request{Operation: ioctl.Read, Boxes: someRectangles}.Bytes(), reply)
	must(t, err)
	wantBytes(t, "the payload", reply[512:][:binary.LittleEndian.Uint64(reply[24:])], want)
	f.wantRefusal(ioctl.Request{Operation: ioctl.Read, Boxes: slices.Repeat(someRectangles, 50)}, syscall.EINVAL, "a reply holds")
}

func TestIoctlRefusalsSayWhyAndMoveNothing(t *testing.T) {
	d, g := newDisk(t), new(gputest.GPU)
	data := d.addSmallArray("a")
	r := d.mount(withFakeGPU(t, g))
	f := r.open("a.npy", os.O_RDWR)
	good, memory := exportGuarded(g, 0, make([]byte, 8))
	small, unknown, elsewhere, short := good, good, good, good
	small.Offset, unknown.Handle, elsewhere.Device, short.Length = int64(len(memory)-7), [64]byte{0xFF}, [16]byte{0xFF}, 6
	inside := []grid.Box{rectangle(13, 0, 2, 2)}
	for _, op := range []ioctl.Operation{ioctl.ReadGPU, ioctl.WriteGPU} {
		f.wantRefusal(ioctl.Request{Operation: op, Boxes: inside, Buffer: small}, syscall.EFAULT, "GPU buffer")
		f.wantRefusal(ioctl.Request{Operation: op, Boxes: inside, Buffer: unknown}, syscall.EFAULT, "GPU buffer")
		f.wantRefusal(ioctl.Request{Operation: op, Boxes: inside, Buffer: elsewhere}, syscall.EFAULT, "cannot see GPU")
		f.wantRefusal(ioctl.Request{Operation: op, Boxes: inside, Buffer: short}, syscall.EINVAL, "have 8 bytes")
		f.wantRefusal(ioctl.Request{Operation: op, Boxes: []grid.Box{rectangle(14, 0, 2, 2)}, Buffer: good}, syscall.EINVAL, "outside the array")
	}
	for _, part := range []offload.Foreign{{Offset: 1, Length: 2}, {Length: 3}, {Offset: 6, Length: 4}} {
		f.wantRefusal(ioctl.Request{Operation: ioctl.Write, Boxes: inside, Buffer: part}, syscall.EINVAL, "whole elements")
	}
	f.wantRefusal(ioctl.Request{Operation: 99}, syscall.EINVAL, "no operation 99")

	reader := r.open("a.npy", os.O_RDONLY)
	defer reader.close()
	reader.wantRefusal(ioctl.Request{Operation: ioctl.WriteGPU, Boxes: inside, Buffer: good}, syscall.EBADF, "not open for writing")

	end := int64(len(smallHeader)) + 2*(14*20+2)
	must(t, f.Truncate(end))
	f.request(ioctl.Request{Operation: ioctl.Select, Boxes: inside})
	for _, length := range []int64{end - 1, 0} {
		must(t, f.Truncate(length))
		for _, op := range []ioctl.Operation{ioctl.Select, ioctl.Read, ioctl.ReadGPU, ioctl.WriteGPU, ioctl.Write} {
			f.wantRefusal(ioctl.Request{Operation: op, Boxes: inside, Buffer: good}, syscall.EINVAL, "truncated")
		}
	}
	f.close()
	d.want("a", data)
	wantBytes(t, "GPU memory", memory, guarded(make([]byte, 8)))

	_, err := reader.Ioctl(syscall.TCGETS, nil, nil)
	wantError(t, err, syscall.ENOTTY)
}

func TestIoctlNamesAChunkThatCannotBeRead(t *testing.T) {
	d, g := newDisk(t), new(gputest.GPU)
	d.addSmallArray("a")
	d.put("a/2.1", "short")
	f := d.mount(withFakeGPU(t, g)).open("a.raw", os.O_RDONLY)
	defer f.close()
	buffer, _ := exportGuarded(g, 0, make([]byte, 600))
	whole := []grid.Box{rectangle(0, 0, 15, 20)}
	f.wantRefusal(ioctl.Request{Operation: ioctl.ReadGPU, Boxes: whole, Buffer: buffer}, syscall.EIO, "2.1")
	f.request(ioctl.Request{Operation: ioctl.Select, Boxes: whole})
	if _, err := f.ReadAt(make([]byte, 600), ioctl.SelectionOffset); !errors.Is(err, syscall.EIO) {
		t.Errorf("reading the selection: %v", err)
	}
}

func TestIoctlWithoutAGPU(t *testing.T) {
	d := newDisk(t)
	d.addSmallArray("a")
	f := d.mount(readOnly).open("a.npy", os.O_RDONLY)
	defer f.close()
	one := []grid.Box{rectangle(0, 0, 1, 1)}
	f.wantRefusal(ioctl.Request{Operation: ioctl.ReadGPU, Boxes: one, Buffer: offload.Foreign{Length: 2}}, syscall.ENODEV, "--device cpu")

	var got struct {
		Metadata      struct{ Shape []int64 }
		Descr         string
		SmallestChunk []int64 `json:"smallest_chunk"`
		Offset        int
	}
	must(t, json.Unmarshal(f.read(ioctl.SelectionOffset, f.request(ioctl.Request{Operation: ioctl.Describe})), &got))
	if !slices.Equal(got.Metadata.Shape, []int64{15, 20}) || !slices.Equal(got.SmallestChunk, []int64{4, 7}) ||
		got.Descr != "'<u2'" || got.Offset != len(smallHeader) {
		t.Errorf("the description is %+v", got)
	}
}
