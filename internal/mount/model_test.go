package mount

import (
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"os"
	"slices"
	"syscall"
	"testing"

	"github.com/zarrfs/zarrfs/internal/store/storetest"
)

// model is one view of one array as a byte slice, beside the real thing.
type model struct {
	t      *testing.T
	random *rand.Rand
	disk   disk
	rig    *rig
	name   string
	header int

	bytes   []byte // the whole file, with the tail that truncation hides
	length  int
	handles []*modelHandle
	failing bool
	failed  func() // notes that an injected failure reached a caller
	short   bool   // elements were written since the file last had its full length
}

type modelHandle struct {
	openFile
	wrote bool
}

func TestEditsAgainstModel(t *testing.T) {
	failed := storetest.Expect(t, "a failed fsync")
	for seed := range 150 {
		t.Run(fmt.Sprint(seed), func(t *testing.T) {
			m := newModel(t, seed)
			m.failed = failed
			steps := []func(){m.write, m.write, m.write, m.truncate, m.read, m.read, m.sync, m.open, m.close, m.setFaults}
			for range 150 {
				if len(m.handles) == 0 {
					m.open()
				}
				if m.random.IntN(40) == 0 {
					m.remount()
				} else {
					steps[m.random.IntN(len(steps))]()
				}
			}
			m.remount()
		})
	}
}

func newModel(t *testing.T, seed int) *model {
	m := &model{t: t, random: seeded(seed), disk: newDisk(t), name: "a.raw"}
	var shape, chunks []int64
	for range 1 + m.random.IntN(3) {
		shape, chunks = append(shape, 1+m.random.Int64N(9)), append(chunks, 1+m.random.Int64N(5))
	}
	m.bytes = m.disk.addArray("a", "<u4", shape, chunks)
	if seed%2 == 0 {
		m.name, m.header, m.bytes = "a.npy", 128, slices.Concat(npyHeader(128, "<u4", false, shape...), m.bytes)
	}
	m.length, m.rig = len(m.bytes), m.disk.mount()
	return m
}

func (m *model) handle() *modelHandle { return m.handles[m.random.IntN(len(m.handles))] }

// position returns an offset past the header, sometimes past the end too.
func (m *model) position() int { return m.header + m.random.IntN(len(m.bytes)-m.header+3) }

func (m *model) extend(h *modelHandle, n int) {
	if h.wrote = true; n > m.length {
		clear(m.bytes[m.length:n])
		m.length = n
	}
	m.short = m.length < len(m.bytes)
}

// retry repeats a write that the store's failure has turned away.
func (m *model) retry(h *modelHandle, write func() error) {
	if err := write(); err != nil {
		wantError(m.t, err, syscall.EIO)
		m.rig.fail(nil)
		m.failing = false
		must(m.t, h.Sync())
		must(m.t, write())
	}
}

func (m *model) write() {
	h, off := m.handle(), m.position()
	p := randomBytes(m.random, 1+m.random.Int64N(60))
	if off+len(p) > len(m.bytes) {
		wantError(m.t, h.tryWrite(p, int64(off)), syscall.EFBIG)
		return
	}
	m.retry(h, func() error { return h.tryWrite(p, int64(off)) })
	m.extend(h, off+len(p))
	copy(m.bytes[off:], p)
}

func (m *model) truncate() {
	h, n := m.handle(), m.position()
	if n > len(m.bytes) {
		wantError(m.t, h.Truncate(int64(n)), syscall.EFBIG)
		return
	}
	m.retry(h, func() error { return h.Truncate(int64(n)) })
	if n > m.length {
		m.extend(h, n)
	}
	m.length = n
}

func (m *model) read() {
	h, off := m.handle(), m.random.IntN(len(m.bytes))
	p := make([]byte, 1+m.random.IntN(len(m.bytes)))
	n, err := h.ReadAt(p, int64(off))
	if !errors.Is(err, io.EOF) {
		must(m.t, err)
	}
	wantBytes(m.t, "read", p[:n], m.bytes[min(off, m.length):min(off+len(p), m.length)])
	if attr, _ := h.Stat(); attr.Size != uint64(m.length) {
		m.t.Fatalf("the size is %d, want %d", attr.Size, m.length)
	}
}

func (m *model) sync() {
	if err := m.handle().Sync(); err == nil {
		m.disk.want("a", m.bytes[m.header:])
	} else if !m.failing || !m.rig.fs.Retryable() {
		m.t.Fatalf("fsync: %v; unsaved: %q", err, m.rig.fs.Unsaved())
	} else {
		m.failed()
	}
}

func (m *model) open() {
	h := &modelHandle{openFile: m.rig.open(m.name, os.O_RDWR)}
	m.handles = append(m.handles, h)
	if m.random.IntN(4) > 0 {
		return
	}
	must(m.t, h.Truncate(0))
	m.length = m.header
	if half := m.header / 2; half > 0 {
		h.write(m.bytes[half:m.header], int64(half))
		h.write(m.bytes[:half], 0)
		h.wrote = true
	}
}

func (m *model) close() {
	i := m.random.IntN(len(m.handles))
	h := m.handles[i]
	m.handles = slices.Delete(m.handles, i, i+1)
	if err := h.Close(); err != nil && !m.failing {
		m.t.Fatalf("close: %v", err)
	}
	if len(m.handles) == 0 && !h.wrote && !m.short {
		m.length = len(m.bytes)
	}
	if len(m.handles) == 0 && !m.rig.fs.Retryable() {
		m.disk.want("a", m.bytes[m.header:])
	}
}

func (m *model) setFaults() {
	ops := [][]string{{storetest.OpPut, storetest.OpDelete}, {storetest.OpSync}, nil, nil}[m.random.IntN(4)]
	m.rig.fail(errors.New("injected"), ops...)
	m.failing = ops != nil
}

func (m *model) remount() {
	for len(m.handles) > 0 {
		m.close()
	}
	m.rig.fail(nil)
	m.rig.fs.Drain(m.t.Context())
	if m.short {
		wantLines(m.t, m.rig.fs.Unsaved(), "only partly overwritten")
	} else {
		wantLines(m.t, m.rig.fs.Unsaved())
	}
	if warned := len(m.rig.fs.Warnings()) > 0; warned != (m.length < len(m.bytes) && !m.short) {
		m.t.Fatalf("with %d of %d bytes the warnings are %q", m.length, len(m.bytes), m.rig.fs.Warnings())
	}
	m.rig.unmount()
	m.disk.want("a", m.bytes[m.header:])
	m.rig, m.length, m.failing, m.short = m.disk.mount(), len(m.bytes), false, false
	m.rig.want(m.name, m.bytes)
}
