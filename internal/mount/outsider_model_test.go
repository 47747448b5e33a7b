package mount

import (
	"context"
	"encoding/json"
	"errors"
	"flag"
	"fmt"
	"math"
	"math/rand/v2"
	"os"
	"slices"
	"syscall"
	"testing"
	"time"

	"github.com/zarrfs/zarrfs/internal/store"
	"github.com/zarrfs/zarrfs/internal/store/local"
	"github.com/zarrfs/zarrfs/internal/store/s3store"
	"github.com/zarrfs/zarrfs/internal/store/s3store/s3test"
	"github.com/zarrfs/zarrfs/internal/store/storetest"
)

var soak = flag.Duration("soak", 0, "how long each kind of mount and store goes on with new seeds, beside another writer")

// The array is a matrix of bytes. Its rows share pages, and its chunks overhang.
const (
	maxRows, maxColumns = 9, 1500
	matrixFill          = 42
	never               = math.MaxInt
)

// element is what the model knows of one byte of the array.
type element struct {
	// values has every value that it has had, the right one last.
	values []value
	// unsaved is the handle that wrote it last, until that is known to be stored.
	unsaved *sharedHandle
	mapped  bool // through a mapping, so only the kernel may have it
	shown   int  // since when every direct read must give the last value
}

type value struct {
	byte
	until int // when it stopped being the right answer to a new open
}

func (e *element) set(b byte, now int) {
	e.expire(now)
	e.values = append(e.values, value{b, never})
}

func (e *element) expire(now int) {
	for i := range e.values {
		e.values[i].until = min(e.values[i].until, now)
	}
}

func (e *element) last() byte { return e.values[len(e.values)-1].byte }

func (e *element) had(b byte, since int) bool {
	return slices.ContainsFunc(e.values, func(v value) bool { return v.byte == b && v.until > since })
}

type sharedHandle struct {
	id       int
	name     string
	writable bool
	inode    string // equal for handles that certainly share pages
	header   int64
	opened   int
	columns  int64
	elements []*element // as they were at the open; those cut off since stay behind
	doomed   bool       // the array has been shrunk or removed since
}

// sharedModel is a mount and another program, which take turns at one array. They
// never race for one byte, but do for pages and chunks, so every value is known.
type sharedModel struct {
	t      *testing.T
	random *rand.Rand
	other  disk // the other program's way to the store
	rig    *rig
	client client
	late   func() // lets held writes arrive

	trace         []string
	now, shapes   int
	rows, columns int64
	chunk         []int64
	elements      map[[2]int64]*element // nil while there is no array
	gone          map[*element]bool     // whether the mount has seen it go
	handles       []*sharedHandle
	newestOpen    map[string]int
}

func TestAgainstModelBesideAnotherWriter(t *testing.T) {
	late := storetest.Expect(t, "a late write")
	for _, kind := range []struct {
		name       string
		real, isS3 bool
		seeds      int
	}{{"mock/directory", false, false, 12}, {"mock/s3", false, true, 8}, {"kernel/directory", true, false, 8}, {"kernel/s3", true, true, 6}} {
		for seed, start := 0, time.Now(); !t.Failed() && (seed < kind.seeds || time.Since(start) < *soak); seed++ {
			t.Run(fmt.Sprint(kind.name, "/", seed), func(t *testing.T) { newSharedModel(t, seed, kind.real, kind.isS3, late).run() })
		}
	}
}

func newSharedModel(t *testing.T, seed int, real, isS3 bool, wasLate func()) *sharedModel {
	t.Helper()
	m := &sharedModel{t: t, random: seeded(seed), gone: map[*element]bool{}, newestOpen: map[string]int{}, late: func() {}}
	var open func(string) (store.Store, error)
	var ours, theirs string
	if isS3 {
		server := s3test.New([]s3test.Kind{s3test.Amazon, s3test.Ceph}[seed%2])
		server.Put(".zgroup", []byte(`{"zarr_format": 2}`))
		ours, theirs = s3test.Serve(t, server), s3test.Serve(t, server.Direct())
		m.late = func() {
			if server.DeliverLate() > 0 {
				wasLate()
			}
		}
		open = func(endpoint string) (store.Store, error) {
			return s3store.Open(t.Context(), s3store.Options{Bucket: s3test.Bucket, Endpoint: endpoint, Writable: true, Policy: storetest.QuickPolicy()})
		}
		defer server.SetFaults(s3test.Seeded(uint64(seed), 4))
	} else {
		ours = t.TempDir()
		theirs, open = ours, func(dir string) (store.Store, error) { return local.Open(dir, true) }
	}
	connect := func(where string) disk {
		s, err := open(where)
		must(t, err)
		t.Cleanup(func() { must(t, s.Close()) })
		return disk{s, t}
	}
	m.other = connect(theirs)
	m.other.put(".zgroup", `{"zarr_format": 2}`)
	m.create()
	if own := connect(ours); real {
		var dir string
		m.rig, dir = own.serve(t, allowGrow, func(c *settings) { c.io = []IOMode{IOAuto, IOAuto, IOCached}[seed%3] })
		m.client = realClient(t, dir)
	} else {
		m.rig = own.mount(allowGrow)
		m.client = mockClient(m.rig.Kernel)
	}
	return m
}

func (m *sharedModel) run() {
	steps := []func(){
		m.open, m.open, m.close, m.sync, m.write, m.write, m.write, m.store, m.store, m.store, m.read, m.read, m.load, m.load,
		m.overwrite, m.overwrite, m.overwrite, m.grow, m.view, m.late,
		m.append, m.annotate, m.copy,
	}
	m.t.Cleanup(func() {
		if m.t.Failed() {
			m.t.Log(m.trace, m.rig.log)
		}
	})
	rare := []func(){m.shrink, m.shrink, m.remove, m.resumeTruncated}
	for range 120 {
		m.now++
		switch {
		case m.elements == nil && m.random.IntN(3) == 0:
			m.create()
		case m.random.IntN(15) == 0:
			rare[m.random.IntN(len(rare))]()
		default:
			steps[m.random.IntN(len(steps))]()
		}
	}
	m.settle()
}

// settle closes everything, after which the store has every value.
func (m *sharedModel) settle() {
	for len(m.handles) > 0 {
		m.close()
	}
	m.late()
	m.rig.fs.Drain(m.t.Context())
	m.saved(func(*element) bool { return true })
	if m.rig.fs.Retryable() {
		m.t.Fatalf("still unsaved: %q", m.rig.fs.Unsaved())
	}
}

// do fails the test unless the call succeeds, or has an excuse.
func (m *sharedModel) do(c call, excused bool) (call, bool) {
	m.t.Helper()
	c = m.client(c)
	m.trace = append(m.trace, fmt.Sprintf("%d: %s %s handle %d, %d at %d: %d\n", m.now, c.Op, c.Name, c.Handle, len(c.Data), c.Off, c.Errno))
	// Linux reports a mapping's failed write-back as EIO, to whichever call comes next.
	excuses := []syscall.Errno{syscall.ESTALE, syscall.EFAULT, syscall.ENOENT, syscall.EIO}
	if c.Errno != 0 && (!excused || !slices.Contains(excuses, c.Errno)) {
		m.t.Fatalf("step %d: %s %s of handle %d at %d: %v", m.now, c.Op, c.Name, c.Handle, c.Off, c.Errno)
	}
	return c, c.Errno == 0
}

func (m *sharedModel) isReal() bool { return m.rig.Kernel == nil }

// The mount's side.

func (m *sharedModel) open() {
	flags := []int{os.O_RDONLY, os.O_RDWR, os.O_RDWR}[m.random.IntN(3)]
	if h := m.openAs([]string{"a.raw", "a.npy"}[m.random.IntN(2)], flags); h != nil {
		m.handles = append(m.handles, h)
	}
}

func (m *sharedModel) openAs(name string, flags int) *sharedHandle {
	c, ok := m.do(call{Op: "open", Name: name, Flags: flags}, m.elements == nil)
	if ok && m.elements == nil {
		m.t.Fatalf("step %d: an array that is gone was opened", m.now)
	}
	for e := range m.gone {
		m.gone[e] = true
	}
	if !ok {
		return nil
	}
	h := &sharedHandle{id: c.Handle, name: name, writable: flags != os.O_RDONLY, inode: fmt.Sprint(name, m.shapes), opened: m.now, columns: m.columns}
	if m.newestOpen[h.inode] = m.now; name == "a.npy" {
		h.header = 128
	}
	for i := range m.rows * m.columns {
		h.elements = append(h.elements, m.elements[[2]int64{i / m.columns, i % m.columns}])
	}
	return h
}

// pick returns a handle and a range of its elements, or nil.
func (m *sharedModel) pick(writable bool) (*sharedHandle, int64, []*element) {
	if len(m.handles) == 0 {
		m.open()
		return nil, 0, nil
	}
	h := m.handles[m.random.IntN(len(m.handles))]
	if writable && !h.writable {
		return nil, 0, nil
	}
	off := m.random.IntN(len(h.elements))
	return h, int64(off), h.elements[off:min(len(h.elements), off+1+m.random.IntN(1<<(2+m.random.IntN(11))))]
}

// cut reports whether any of some elements is gone, and whether the mount knows.
func (m *sharedModel) cut(elements []*element) (gone, seen bool) {
	for _, e := range elements {
		knows, isGone := m.gone[e]
		gone, seen = gone || isGone, seen || knows
	}
	return gone, seen
}

func (m *sharedModel) read() {
	h, off, elements := m.pick(false)
	if h == nil {
		return
	}
	// Whether the kernel answers from its pages is its own affair.
	paged := m.isReal() && (!h.writable || m.rig.io == IOCached)
	gone, seen := m.cut(elements)
	c, ok := m.do(call{Op: "read", Handle: h.id, Off: h.header + off, Data: make([]byte, len(elements))}, gone || m.isReal() && h.doomed)
	if ok && seen && !paged {
		m.t.Fatalf("step %d: what is gone was read at %d", m.now, off)
	}
	for i, e := range elements {
		since := max(h.opened, e.shown)
		if paged {
			since = m.newestOpen[h.inode]
		}
		if ok && !e.had(c.Data[i], since) {
			m.t.Fatalf("step %d: read %d at %d, which since %d has had %v", m.now, c.Data[i], off+int64(i), since, e.values)
		}
	}
}

func (m *sharedModel) load() {
	if h, off, elements := m.pick(false); h != nil {
		m.loadRange(h, off, elements)
	}
}

// view is a viewer that looks at all of its mapping before and after another program
// has written the array and opened the file.
func (m *sharedModel) view() {
	if h, _, _ := m.pick(false); h != nil {
		m.loadRange(h, 0, h.elements)
		m.overwrite()
		m.now++
		if later := m.openAs(h.name, os.O_RDONLY); later != nil {
			m.handles = append(m.handles, later)
		}
		m.loadRange(h, 0, h.elements)
	}
}

func (m *sharedModel) loadRange(h *sharedHandle, off int64, elements []*element) ([]byte, bool) {
	c, ok := m.do(call{Op: "load", Handle: h.id, Off: h.header + off, Data: make([]byte, len(elements))}, h.doomed)
	for i, e := range elements {
		if since := m.newestOpen[h.inode]; ok && !e.had(c.Data[i], since) {
			m.t.Fatalf("step %d: loaded %d at %d, which since %d has had %v", m.now, c.Data[i], off+int64(i), since, e.values)
		}
	}
	return c.Data, ok
}

func isInKernel(e *element) bool { return e.unsaved != nil && e.mapped }

func (m *sharedModel) write() {
	h, off, elements := m.pick(true)
	gone, seen := m.cut(elements)
	// A write that is partly cut off, and passes through pages, may be partly done.
	if h == nil || slices.ContainsFunc(elements, isInKernel) || h.doomed && m.rig.io == IOCached {
		return
	}
	c, ok := m.do(call{Op: "write", Handle: h.id, Off: h.header + off, Data: randomBytes(m.random, int64(len(elements)))}, gone || m.isReal() && h.doomed)
	if ok && seen {
		m.t.Fatalf("step %d: what is gone was written at %d", m.now, off)
	}
	for i, e := range elements {
		if ok {
			e.set(c.Data[i], m.now)
			e.unsaved, e.mapped, e.shown = h, false, m.now
		}
	}
}

func (m *sharedModel) store() {
	h, off, elements := m.pick(true)
	if h == nil || slices.ContainsFunc(elements, isInKernel) {
		return
	}
	data, ok := m.loadRange(h, off, elements)
	if !ok {
		return
	}
	for i := range data {
		data[i] += byte(1 + m.random.IntN(255))
	}
	m.do(call{Op: "store", Handle: h.id, Off: h.header + off, Data: data}, false)
	for i, e := range elements {
		e.values = append(e.values, value{data[i], never})
		e.unsaved, e.mapped = h, true
	}
}

func (m *sharedModel) sync() {
	h, _, _ := m.pick(true)
	if h == nil {
		return
	}
	if _, ok := m.do(call{Op: "sync", Handle: h.id}, h.doomed); ok && !h.doomed {
		m.saved(func(e *element) bool { return !e.mapped || e.unsaved == h })
	}
}

func (m *sharedModel) close() {
	h, _, _ := m.pick(false)
	if h == nil {
		return
	}
	m.handles = slices.DeleteFunc(m.handles, func(other *sharedHandle) bool { return other == h })
	_, ok := m.do(call{Op: "close", Handle: h.id}, h.doomed)
	m.saved(func(e *element) bool { return ok && e.unsaved == h })
}

// saved checks the store, which must now have the chosen elements too.
func (m *sharedModel) saved(chosen func(*element) bool) {
	m.t.Helper()
	stored := m.stored()
	for at, e := range m.elements {
		if e.unsaved != nil && chosen(e) {
			e.set(e.last(), m.now)
			e.unsaved, e.shown = nil, m.now
		}
		if got := stored(at); e.unsaved == nil && got != e.last() || !e.had(got, 0) {
			m.t.Fatalf("step %d: the store has %d at %v, which has had %v", m.now, got, at, e.values)
		}
	}
}

// resumeTruncated truncates the file, and later writes its last byte.
func (m *sharedModel) resumeTruncated() {
	if m.settle(); m.elements == nil {
		return
	}
	name := []string{"a.raw", "a.npy"}[m.random.IntN(2)]
	h := m.openAs(name, os.O_WRONLY)
	first, last := m.random.IntN(len(h.elements)-1), len(h.elements)-1
	put := func(i int) {
		m.do(call{Op: "write", Handle: h.id, Off: h.header + int64(i), Data: []byte{1}}, false)
		h.elements[i].set(1, m.now)
		h.elements[i].unsaved, h.elements[i].mapped = h, false
	}
	m.do(call{Op: "truncate", Handle: h.id, Off: h.header + int64(first)}, false)
	put(first)
	reopens, overwritten := m.random.IntN(2) == 0, map[*element]bool{}
	if reopens {
		m.do(call{Op: "close", Handle: h.id}, false)
	}
	if m.random.IntN(3) > 0 {
		overwritten = m.overwriteSome()
	}
	if reopens {
		h = m.openAs(name, os.O_WRONLY)
	}
	put(last)
	m.do(call{Op: "close", Handle: h.id}, false)
	stored := m.stored()
	for i := first + 1; i < last; i++ {
		// Near another writer's bytes, the gap may keep what it had.
		at := [2]int64{int64(i) / m.columns, int64(i) % m.columns}
		if e := h.elements[i]; !overwritten[e] && (len(overwritten) == 0 || stored(at) == 0) {
			e.set(0, m.now)
		}
	}
	m.settle()
}

// The other program's side.

func (m *sharedModel) keyOf(at [2]int64) (key string, off int64) {
	return fmt.Sprintf("a/%d.%d", at[0]/m.chunk[0], at[1]/m.chunk[1]), at[0]%m.chunk[0]*m.chunk[1] + at[1]%m.chunk[1]
}

func (m *sharedModel) stored() func(at [2]int64) byte {
	chunks := map[[2]int64][]byte{}
	return func(at [2]int64) byte {
		n := [2]int64{at[0] / m.chunk[0], at[1] / m.chunk[1]}
		if _, ok := chunks[n]; !ok {
			key, _ := m.keyOf(at)
			chunks[n] = m.other.get(key)
		}
		if chunks[n] == nil {
			return matrixFill
		}
		return chunks[n][at[0]%m.chunk[0]*m.chunk[1]+at[1]%m.chunk[1]]
	}
}

// putElements merges new values into the store, as a careful writer does.
func (m *sharedModel) putElements(places [][2]int64) {
	edits := map[string]map[int64]byte{}
	for _, at := range places {
		key, off := m.keyOf(at)
		if edits[key] == nil {
			edits[key] = map[int64]byte{}
		}
		edits[key][off] = byte(100 + m.random.IntN(150))
		m.elements[at].set(edits[key][off], m.now)
	}
	ctx := context.Background()
	for key, edit := range edits {
		for err := store.ErrChanged; err != nil; {
			wantError(m.t, err, store.ErrChanged)
			chunk, info, getErr := m.other.Get(ctx, key, store.Request{})
			if errors.Is(getErr, store.ErrNotFound) {
				chunk, info.Version, getErr = slices.Repeat([]byte{matrixFill}, int(m.chunk[0]*m.chunk[1])), store.Absent, nil
			}
			must(m.t, getErr)
			for off, b := range edit {
				chunk[off] = b
			}
			_, err = m.other.Put(ctx, key, info.Version, chunk)
		}
	}
}

func (m *sharedModel) overwrite() { m.overwriteSome() }

func (m *sharedModel) overwriteSome() map[*element]bool {
	var places [][2]int64
	chosen, start := map[*element]bool{}, m.random.Int64N(m.rows*m.columns)
	for i := range 1 + m.random.Int64N(3000) {
		at := [2]int64{(start + i) / m.columns, (start + i) % m.columns}
		if e := m.elements[at]; e != nil && e.unsaved == nil {
			places, chosen[e] = append(places, at), true
		}
	}
	m.putElements(places)
	return chosen
}

func (m *sharedModel) putShape() {
	m.shapes++
	m.trace = append(m.trace, fmt.Sprintln(m.now, "shape", m.rows, m.columns, "in", m.chunk))
	text, err := json.Marshal(struct {
		plainArray
		Separator string `json:"dimension_separator"`
	}{plainArray{Format: 2, Shape: []int64{m.rows, m.columns}, Chunks: m.chunk, DType: "|u1", Order: "C", Fill: matrixFill}, "."})
	must(m.t, err)
	m.other.put("a/.zarray", string(text))
}

// fill stores the elements that the shape has gained.
func (m *sharedModel) fill() {
	var places [][2]int64
	for i := range m.rows * m.columns {
		if at := [2]int64{i / m.columns, i % m.columns}; m.elements[at] == nil {
			m.elements[at], places = &element{}, append(places, at)
		}
	}
	m.putElements(places)
}

// show lets the mount see what was cut off or removed, before anything takes its place.
func (m *sharedModel) show() {
	unseen := false
	for _, seen := range m.gone {
		unseen = unseen || !seen
	}
	if !unseen {
		return
	}
	if h := m.openAs("a.raw", os.O_RDONLY); h != nil {
		m.do(call{Op: "read", Handle: h.id, Data: make([]byte, 1)}, false)
		m.do(call{Op: "close", Handle: h.id}, false)
	}
}

func (m *sharedModel) create() {
	if m.rig != nil {
		m.show()
		m.rig.fs.Drain(m.t.Context()) // A commit may have been under way when the array went.
	}
	m.late()
	must(m.t, m.other.DeletePrefix(context.Background(), "a"))
	if m.chunk == nil || m.random.IntN(3) == 0 {
		m.rows, m.columns = 2+m.random.Int64N(4), 600+m.random.Int64N(600)
		m.chunk = []int64{1 + m.random.Int64N(3), 300 + m.random.Int64N(900)}
	}
	m.elements = map[[2]int64]*element{}
	m.putShape()
	m.fill()
}

func (m *sharedModel) grow() {
	if m.elements == nil {
		return
	}
	m.show()
	m.late()
	if m.random.IntN(3) > 0 {
		m.rows = max(m.rows, min(maxRows, m.rows+1+m.random.Int64N(2)))
	} else {
		m.columns = min(maxColumns, m.columns+1+m.random.Int64N(300))
	}
	m.putShape()
	m.fill()
}

// lose takes the elements outside a shape from the model.
func (m *sharedModel) lose(rows, columns int64) {
	for at, e := range m.elements {
		if at[0] >= rows || at[1] >= columns {
			m.gone[e] = false
			delete(m.elements, at)
		}
	}
	for _, h := range m.handles {
		h.doomed = true
	}
}

func (m *sharedModel) shrink() {
	if m.elements == nil {
		return
	}
	m.late()
	rows, columns := m.rows, m.columns
	if m.random.IntN(3) > 0 {
		m.rows = 1 + m.random.Int64N(m.rows)
	} else {
		m.columns = max(100, m.columns-m.random.Int64N(500))
	}
	m.putShape()
	for row := int64(0); row < rows; row += m.chunk[0] {
		for column := int64(0); column < columns; column += m.chunk[1] {
			if key, _ := m.keyOf([2]int64{row, column}); row >= m.rows || column >= m.columns {
				must(m.t, m.other.Delete(context.Background(), key, store.Any))
			}
		}
	}
	m.lose(m.rows, m.columns)
}

func (m *sharedModel) remove() {
	m.late()
	must(m.t, m.other.Delete(context.Background(), "a/.zarray", store.Any))
	_ = m.other.DeletePrefix(context.Background(), "a") // A commit under way may add to it; create tries again.
	m.lose(0, 0)
	m.elements = nil
	m.shapes++
}
