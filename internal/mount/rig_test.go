package mount

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"log/slog"
	"math/rand/v2"
	"slices"
	"strconv"
	"strings"
	"sync"
	"testing"

	"github.com/zarrfs/zarrfs/internal/arrayio"
	"github.com/zarrfs/zarrfs/internal/arrays"
	"github.com/zarrfs/zarrfs/internal/catalog"
	"github.com/zarrfs/zarrfs/internal/chain/buffers"
	"github.com/zarrfs/zarrfs/internal/grid"
	"github.com/zarrfs/zarrfs/internal/metadata"
	"github.com/zarrfs/zarrfs/internal/mount/mock"
	"github.com/zarrfs/zarrfs/internal/stats"
	"github.com/zarrfs/zarrfs/internal/store"
	"github.com/zarrfs/zarrfs/internal/store/memstore"
	"github.com/zarrfs/zarrfs/internal/store/storetest"
	"github.com/zarrfs/zarrfs/internal/vfs"
	"github.com/zarrfs/zarrfs/internal/view/kinds"
	"github.com/zarrfs/zarrfs/internal/writeback"
)

// disk is a store that tests fill and check by themselves. They use
// uncompressed v2 arrays and share no code with what they test.
type disk struct {
	store.Store
	t testing.TB
}

func newDisk(t testing.TB) disk {
	d := disk{memstore.New(), t}
	d.put(".zgroup", `{"zarr_format": 2}`)
	return d
}

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func wantError(t testing.TB, err, want error) {
	t.Helper()
	if !errors.Is(err, want) {
		t.Fatalf("got error %v, want %v", err, want)
	}
}

func wantBytes(t testing.TB, what string, got, want []byte) {
	t.Helper()
	if bytes.Equal(got, want) {
		return
	}
	at := 0
	for at < min(len(got), len(want)) && got[at] == want[at] {
		at++
	}
	t.Fatalf("%s: got %d bytes, want %d; from %d got %.16x, want %.16x", what, len(got), len(want), at, got[at:], want[at:])
}

func randomBytes(r *rand.Rand, n int64) []byte {
	b := make([]byte, n)
	for i := range b {
		b[i] = byte(1 + r.IntN(255))
	}
	return b
}

func seeded(seed int) *rand.Rand { return rand.New(rand.NewPCG(uint64(seed), 0)) }

func (d disk) put(key, text string) {
	d.t.Helper()
	_, err := d.Put(context.Background(), key, store.Any, []byte(text))
	must(d.t, err)
}

func (d disk) get(key string) []byte {
	data, _, err := d.Get(context.Background(), key, store.Request{})
	if !errors.Is(err, store.ErrNotFound) {
		must(d.t, err)
	}
	return data
}

// keys returns every key under a prefix.
func (d disk) keys(prefix string) (keys []string) {
	entries, err := d.List(context.Background(), prefix)
	must(d.t, err)
	for _, e := range entries {
		if key := store.Join(prefix, e.Name); e.IsDir {
			keys = append(keys, d.keys(key)...)
		} else {
			keys = append(keys, key)
		}
	}
	return keys
}

// plainArray is the .zarray of an array of unsigned integers.
type plainArray struct {
	Format     int     `json:"zarr_format"`
	Shape      []int64 `json:"shape"`
	Chunks     []int64 `json:"chunks"`
	DType      string  `json:"dtype"`
	Order      string  `json:"order"`
	Fill       byte    `json:"fill_value"`
	Compressor any     `json:"compressor"`
	Filters    any     `json:"filters"`
}

func (a plainArray) itemSize() int64 { return int64(a.DType[2] - '0') }

// eachElement visits the elements in C order, with where each is stored.
func (a plainArray) eachElement(visit func(off int64, key string, chunkOff int64)) {
	for element := range grid.Volume(a.Shape) {
		parts, within := make([]string, len(a.Shape)), make([]int64, len(a.Shape))
		for i, rest := len(a.Shape)-1, element; i >= 0; i-- {
			x := rest % a.Shape[i]
			parts[i], within[i], rest = strconv.FormatInt(x/a.Chunks[i], 10), x%a.Chunks[i], rest/a.Shape[i]
		}
		var index int64
		for i := range within {
			if a.Order == "F" {
				i = len(within) - 1 - i
			}
			index = index*a.Chunks[i] + within[i]
		}
		if len(parts) == 0 {
			parts = []string{"0"}
		}
		visit(element*a.itemSize(), strings.Join(parts, "."), index*a.itemSize())
	}
}

// addArray stores random elements, none of whose bytes is zero, and returns them.
func (d disk) addArray(path, dtype string, shape, chunks []int64) []byte {
	a := plainArray{Format: 2, Shape: shape, Chunks: chunks, DType: dtype, Order: "C", Fill: 42}
	text, err := json.Marshal(a)
	must(d.t, err)
	d.put(store.Join(path, ".zarray"), string(text))
	data := randomBytes(seeded(len(d.keys(""))+len(text)), grid.Volume(shape)*a.itemSize())
	stored := map[string][]byte{}
	a.eachElement(func(off int64, key string, chunkOff int64) {
		if stored[key] == nil {
			stored[key] = make([]byte, grid.Volume(chunks)*a.itemSize())
		}
		copy(stored[key][chunkOff:], data[off:off+a.itemSize()])
	})
	for key, chunk := range stored {
		d.put(store.Join(path, key), string(chunk))
	}
	return data
}

// addSmallArray adds 600 bytes in chunks that overhang both axes.
func (d disk) addSmallArray(path string) []byte {
	return d.addArray(path, "<u2", []int64{15, 20}, []int64{4, 7})
}

func (d disk) metadata(path string) (a plainArray) {
	d.t.Helper()
	must(d.t, json.Unmarshal(d.get(store.Join(path, ".zarray")), &a))
	return a
}

// elements returns what the store has of a little-endian array.
func (d disk) elements(path string) []byte {
	d.t.Helper()
	a := d.metadata(path)
	data := make([]byte, grid.Volume(a.Shape)*a.itemSize())
	chunks := map[string][]byte{}
	a.eachElement(func(off int64, key string, chunkOff int64) {
		if _, ok := chunks[key]; !ok {
			chunks[key] = d.get(store.Join(path, key))
		}
		if data[off] = a.Fill; chunks[key] != nil {
			copy(data[off:off+a.itemSize()], chunks[key][chunkOff:])
		}
	})
	return data
}

func (d disk) want(path string, want []byte) {
	d.t.Helper()
	wantBytes(d.t, "stored "+path, d.elements(path), want)
}

// npyHeader returns a version 1 header of the given size.
func npyHeader(size int, descr string, fortran bool, shape ...int64) []byte {
	tuple := ""
	for _, n := range shape {
		tuple += fmt.Sprintf("%d, ", n)
	}
	if tuple = strings.TrimSuffix(tuple, ", "); len(shape) == 1 {
		tuple += ","
	}
	order := map[bool]string{false: "False", true: "True"}[fortran]
	text := fmt.Sprintf("{'descr': '%s', 'fortran_order': %s, 'shape': (%s), }", descr, order, tuple)
	return fmt.Appendf([]byte{0x93, 'N', 'U', 'M', 'P', 'Y', 1, 0, byte(size - 10), byte((size - 10) >> 8)}, "%-*s\n", size-11, text)
}

// smallHeader is numpy's header for addSmallArray.
var smallHeader = npyHeader(128, "<u2", false, 15, 20)

type logBuffer struct {
	mu   sync.Mutex
	text []byte
}

func (b *logBuffer) Write(p []byte) (int, error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.text = append(b.text, p...)
	return len(p), nil
}

func (b *logBuffer) String() string {
	b.mu.Lock()
	defer b.mu.Unlock()
	return string(b.text)
}

// settings is what tests choose of all the layers under a mount.
type settings struct {
	vfs.Config
	store arrays.Config
	io    IOMode
}

// rig is a file system under the mock kernel.
type rig struct {
	*mock.Kernel
	settings
	t      testing.TB
	fs     *vfs.FS
	server *server
	faults *storetest.Faulty
	log    *logBuffer
	// unmount ends the mount without saving anything.
	unmount func()
}

// option changes a rig's settings.
type option func(*settings)

func readOnly(c *settings)    { c.store.Writes = nil }
func allowDelete(c *settings) { c.AllowDelete = true }
func shared(c *settings)      { c.Shared = true }

func (d disk) mount(options ...option) *rig {
	d.t.Helper()
	r := d.start(options...)
	r.Kernel = mock.New(r.server)
	return r
}

// start returns a rig that has no kernel yet.
func (d disk) start(options ...option) *rig {
	t := d.t
	t.Helper()
	r := &rig{t: t, faults: &storetest.Faulty{Store: d.Store}, log: &logBuffer{}}
	log, counters, scratch := slog.New(slog.NewTextHandler(r.log, nil)), &stats.Counters{}, t.TempDir()
	engine, err := arrayio.NewEngine(arrayio.Config{Device: arrayio.CPU, CacheBytes: 16 << 20, Log: log, Stats: counters})
	must(t, err)
	pool := writeback.NewPool(writeback.Config{DirtyBytes: 4 << 20, Scratch: scratch, Log: log, Stats: counters})
	r.store = arrays.Config{Catalog: catalog.New(r.faults, log), Engine: engine, Writes: pool, Scratch: scratch, Log: log, Stats: counters}
	r.Config = vfs.Config{Views: kinds.Default, Writable: true, Template: metadata.Template{Format: 2, Codec: "none"}}
	for _, change := range options {
		change(&r.settings)
	}
	r.fs = vfs.New(arrays.New(r.store), r.Config)
	must(t, r.fs.Prepare(t.Context()))
	r.server = newServer(r.fs, r.io)
	r.server.buffer = usedBuffer
	r.unmount = sync.OnceFunc(func() {
		r.faults.SetHook(nil)
		must(t, r.fs.Close())
		r.fs.Store().GiveUp()
		pool.Close()
		must(t, engine.Close())
	})
	t.Cleanup(r.unmount)
	return r
}

// usedBuffer shows any bytes that a read leaves unset. Real buffers hold earlier replies.
func usedBuffer(size int) *buffers.Buffer {
	b := buffers.Get(size)
	grid.Repeat(b.Bytes, []byte{0xa5})
	return b
}

// fail makes some operations of the store fail.
func (r *rig) fail(cause error, ops ...string) {
	r.faults.SetHook(func(op, _ string) error {
		if slices.Contains(ops, op) {
			return cause
		}
		return nil
	})
}

// openFile is a file whose failures end the test.
type openFile struct {
	*mock.File
	t testing.TB
}

func (r *rig) open(name string, flags int) openFile {
	r.t.Helper()
	f, err := r.Open(name, flags)
	must(r.t, err)
	return openFile{f, r.t}
}

func (f openFile) write(p []byte, off int64) {
	f.t.Helper()
	must(f.t, f.tryWrite(p, off))
}

func (f openFile) tryWrite(p []byte, off int64) error {
	_, err := f.WriteAt(p, off)
	return err
}

func (f openFile) read(off, n int64) []byte {
	f.t.Helper()
	p := make([]byte, n)
	_, err := f.ReadAt(p, off)
	must(f.t, err)
	return p
}

func (f openFile) close() {
	f.t.Helper()
	must(f.t, f.Close())
}

func (r *rig) read(name string) []byte {
	r.t.Helper()
	data, err := r.ReadFile(name)
	must(r.t, err)
	return data
}

// want checks a file's bytes and its size.
func (r *rig) want(name string, want []byte) {
	r.t.Helper()
	wantBytes(r.t, name, r.read(name), want)
	if attr, err := r.Stat(name); err != nil || attr.Size != uint64(len(want)) {
		r.t.Fatalf("stat %s: size %d, error %v; want size %d", name, attr.Size, err, len(want))
	}
}

func (r *rig) wantNames(dir string, want ...string) {
	r.t.Helper()
	got, err := r.ReadDir(dir)
	must(r.t, err)
	if slices.Sort(want); !slices.Equal(got, want) {
		r.t.Fatalf("directory %q has %q, want %q", dir, got, want)
	}
}

func (r *rig) wantLogged(text string, times int) {
	r.t.Helper()
	if got := strings.Count(r.log.String(), text); got != times {
		r.t.Fatalf("%q was logged %d times, want %d:\n%s", text, got, times, r.log)
	}
}

// wantLines checks that each line contains the matching part.
func wantLines(t testing.TB, lines []string, parts ...string) {
	t.Helper()
	if !slices.EqualFunc(lines, parts, strings.Contains) {
		t.Fatalf("got lines %q, want ones with %q", lines, parts)
	}
}
