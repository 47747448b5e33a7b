package edit

import (
	"bytes"
	"context"
	"slices"
	"testing"
	"testing/synctest"
	"time"

	"github.com/zarrfs/zarrfs/internal/dtype"
	"github.com/zarrfs/zarrfs/internal/rescue"
	"github.com/zarrfs/zarrfs/internal/view/npy"
)

// sliceBody panics on a write outside it.
type sliceBody struct{ data []byte }

func (b *sliceBody) WriteAt(p []byte, off int64) error {
	copy(b.data[off:off+int64(len(p))], p)
	return nil
}

func (b *sliceBody) WriteZeros(off, n int64) error { return b.WriteAt(make([]byte, n), off) }
func (b *sliceBody) Commit(int64, int64) error     { return nil }

func (b *sliceBody) Hide(int64) (Tail, error)                  { return b, nil }
func (b *sliceBody) Changed(context.Context, int64) bool       { return false }
func (b *sliceBody) WriteChanges(p, _ []byte, off int64) error { return b.WriteAt(p, off) }

func spoolPath(t *testing.T) SpoolPath {
	dir := rescue.New(t.TempDir(), "store")
	t.Cleanup(dir.Close)
	return func() (*rescue.Dir, string) { return dir, "a.npy" }
}

func TestSettleWaitsForTheRelease(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f := Open(spoolPath(t), nil, &sliceBody{make([]byte, 10)}, 10)
		w := f.NewWriter()
		if w.Truncate(0) != nil || w.Flush() != nil {
			t.Fatal("cannot truncate")
		}
		if f.Settle(time.Second); f.Status().Length != 0 {
			t.Fatal("the length came back while its writer was open")
		}
		time.AfterFunc(time.Second, func() { _ = w.Release() })
		if f.Settle(time.Minute); f.Status().Length != 10 {
			t.Fatal("the release was overtaken")
		}
	})
}

// Whatever is written in whatever pieces, the file reads back as a plain file
// would until something is refused, and its elements never leave the array.
func FuzzHeaderWrites(f *testing.F) {
	header := npy.Header(dtype.Type{Kind: dtype.Uint, Size: 1}, []int64{8})
	f.Add(append(slices.Clone(header), "elements"...), uint8(7), uint8(0))
	f.Add(append(slices.Clone(header), "too many elements"...), uint8(200), uint8(3))
	f.Add(bytes.Replace(header, []byte("(8,)"), []byte("(9,)"), 1), uint8(50), uint8(130))
	f.Add([]byte("\x93NUMPY\x02\x00\xff\xff\xff\xff"), uint8(0), uint8(5))
	f.Fuzz(func(t *testing.T, content []byte, piece, keep uint8) {
		body := &sliceBody{[]byte("original")}
		file := Open(spoolPath(t), header, body, 8)
		w := file.NewWriter()
		defer func() { _ = w.Release() }()
		model := slices.Concat(header, body.data)[:min(int(keep), len(header)+8)]
		if err := w.Truncate(int64(len(model))); err != nil {
			t.Fatal(err)
		}
		off := 0
		for p := range slices.Chunk(content, 1+int(piece)) {
			if w.WriteAt(p, int64(off)) != nil {
				return
			}
			model = slices.Concat(model[:off], p, model[min(off+len(p), len(model)):])
			off += len(p)
		}
		got := make([]byte, len(model)+1)
		n, err := file.ReadAt(got, 0, func(_ Body, p []byte, off int64) error {
			copy(p, body.data[off:])
			return nil
		})
		if err != nil || !bytes.Equal(got[:n], model) {
			t.Fatalf("read %q, error %v; want %q", got[:n], err, model)
		}
	})
}
