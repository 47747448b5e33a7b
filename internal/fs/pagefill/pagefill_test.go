package pagefill

import (
	"bytes"
	"encoding/binary"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"

	"github.com/hanwen/go-fuse/v2/fuse"
)

const (
	readAhead = 1 << 20
	fileSize  = 200<<20 + 100
)

// file has, at the start of each page, its offset and the handle that read it.
type file struct {
	fuse.RawFileSystem
	handles atomic.Uint64
	bad     int64 // an offset that cannot be read, unless zero
	reading atomic.Int64
	t       *testing.T
}

func stamp(off int64, fh uint64) []byte {
	return binary.LittleEndian.AppendUint64(binary.LittleEndian.AppendUint64(nil, uint64(off)), fh)
}

func (f *file) Open(_ <-chan struct{}, _ *fuse.OpenIn, out *fuse.OpenOut) fuse.Status {
	out.Fh = f.handles.Add(1)
	return fuse.OK
}

func (f *file) Release(<-chan struct{}, *fuse.ReleaseIn) {
	if n := f.reading.Load(); n != 0 {
		f.t.Errorf("released during %d reads", n)
	}
}

func (f *file) Read(_ <-chan struct{}, in *fuse.ReadIn, buf []byte) (fuse.ReadResult, fuse.Status) {
	f.reading.Add(1)
	defer f.reading.Add(-1)
	off := int64(in.Offset)
	buf = buf[:max(0, min(int64(in.Size), fileSize-off))]
	if f.bad > 0 && f.bad >= off && f.bad < off+int64(len(buf)) {
		return nil, fuse.EIO
	}
	for at := int64(0); at < int64(len(buf)); at += pageSize {
		copy(buf[at:], stamp(off+at, in.Fh))
	}
	return fuse.ReadResultData(buf), fuse.OK
}

// kernel is one inode's page cache, of which it keeps only the stamps.
type kernel struct {
	*FS
	file *file

	mu                sync.Mutex
	pages             map[int64][]byte // nil while locked for a read
	requested, stored int64
}

func newKernel(t *testing.T, keep int64) *kernel {
	t.Helper()
	k := &kernel{file: &file{RawFileSystem: fuse.NewDefaultRawFileSystem(), t: t}, pages: map[int64][]byte{}}
	k.FS = Wrap(k.file, Config{Workers: 4, Keep: keep, ReadAhead: readAhead})
	k.Kernel = k
	t.Cleanup(k.Close)
	return k
}

func (k *kernel) InodeNotifyStoreCache(_ uint64, off int64, data []byte) fuse.Status {
	k.mu.Lock()
	defer k.mu.Unlock()
	for at := int64(0); at < int64(len(data)); at += pageSize {
		if page, present := k.pages[off+at]; present && page == nil {
			k.file.t.Errorf("a store waited for the locked page at %d", off+at)
		}
		k.pages[off+at] = bytes.Clone(data[at:][:16])
	}
	k.stored += int64(len(data))
	return fuse.OK
}

func (k *kernel) InodeNotify(_ uint64, off, length int64) fuse.Status {
	k.mu.Lock()
	defer k.mu.Unlock()
	for at := off; at < off+length; at += pageSize {
		delete(k.pages, at)
	}
	return fuse.OK
}

func (k *kernel) open(flags uint32) uint64 {
	var out fuse.OpenOut
	k.Open(nil, &fuse.OpenIn{Flags: flags}, &out)
	k.mu.Lock()
	defer k.mu.Unlock()
	clear(k.pages)
	k.stored = 0
	return out.Fh
}

// lock returns the stamp at off, or else locks the absent pages from there on.
func (k *kernel) lock(off int64) (page []byte, size int64) {
	k.mu.Lock()
	defer k.mu.Unlock()
	for page = k.pages[off]; size < readAhead && off+size < fileSize && k.pages[off+size] == nil; size += pageSize {
		k.pages[off+size] = nil
	}
	k.requested += size
	return page, size
}

// scan reads pages in order until it fails, and returns where it stopped.
func (k *kernel) scan(in fuse.ReadIn, from, to int64) int64 {
	buf := make([]byte, readAhead)
	for off := from; off < to; off += pageSize {
		page, size := k.lock(off)
		if page == nil {
			in.Offset, in.Size = uint64(off), uint32(size)
			result, status := k.Read(nil, &in, buf)
			if !status.Ok() {
				return off
			}
			page, _ = result.Bytes(buf)
			k.mu.Lock()
			for at := int64(0); at < size; at += pageSize {
				k.pages[off+at] = bytes.Clone(page[at:][:16])
			}
			k.mu.Unlock()
		}
		if want := stamp(off, in.Fh); !bytes.HasPrefix(page, want) {
			k.file.t.Fatalf("the page at %d has %x, want %x", off, page[:16], want)
		}
	}
	return to
}

func TestAScanFindsItsPagesStored(t *testing.T) {
	k := newKernel(t, fileSize)
	fh := k.open(syscall.O_RDONLY)
	if end := k.scan(fuse.ReadIn{Fh: fh}, 0, fileSize); end != fileSize || k.requested > startSooner+4*readAhead {
		t.Errorf("read up to %d, of which the kernel asked for %d", end, k.requested)
	}
	if k.Release(nil, &fuse.ReleaseIn{Fh: fh}); len(k.inodes) != 0 || int64(len(k.pages)) != fileSize/pageSize+1 {
		t.Errorf("%d inodes and %d pages remain", len(k.inodes), len(k.pages))
	}
}

func TestAScanFromTheMiddleIsFilledLater(t *testing.T) {
	k := newKernel(t, fileSize)
	k.scan(fuse.ReadIn{Fh: k.open(syscall.O_RDONLY)}, 20<<20, fileSize)
	if k.requested < startAfter || k.requested > startAfter+4*readAhead {
		t.Errorf("the kernel asked for %d bytes", k.requested)
	}
}

func TestFillingStaysNearTheReader(t *testing.T) {
	k := newKernel(t, fileSize)
	k.scan(fuse.ReadIn{Fh: k.open(syscall.O_RDONLY)}, 0, 40<<20)
	if k.workers.Wait(); int64(len(k.pages))*pageSize > 40<<20+2*legSize+readAhead {
		t.Errorf("%d pages are cached", len(k.pages))
	}
}

func TestALongScanDropsWhatItHasPassed(t *testing.T) {
	k := newKernel(t, 0)
	k.scan(fuse.ReadIn{Fh: k.open(syscall.O_RDONLY)}, 0, fileSize)
	if k.workers.Wait(); int64(len(k.pages))*pageSize > fileSize-2*legSize || k.requested > startAfter+4*readAhead {
		t.Errorf("%d pages are cached, and the kernel asked for %d bytes", len(k.pages), k.requested)
	}
}

func TestWhatIsNotFilled(t *testing.T) {
	for name, read := range map[string]func(k *kernel){
		"scattered reads": func(k *kernel) {
			in := fuse.ReadIn{Fh: k.open(syscall.O_RDONLY)}
			k.scan(in, 0, 4096)
			for off := int64(8 << 20); off < fileSize-8<<20; off += 8 << 20 {
				k.scan(in, off, off+2<<20)
			}
		},
		"direct reads": func(k *kernel) {
			k.scan(fuse.ReadIn{Fh: k.open(syscall.O_RDONLY), ReadFlags: fuse.READ_LOCKOWNER}, 0, 40<<20)
		},
		"a file with a writer": func(k *kernel) {
			k.open(syscall.O_RDWR)
			k.scan(fuse.ReadIn{Fh: k.open(syscall.O_RDONLY)}, 0, 40<<20)
		},
		"an older handle": func(k *kernel) {
			older := k.open(syscall.O_RDONLY)
			k.open(syscall.O_RDONLY)
			k.scan(fuse.ReadIn{Fh: older}, 0, 40<<20)
		},
		"a truncated file": func(k *kernel) {
			fh := k.open(syscall.O_RDONLY)
			k.SetAttr(nil, &fuse.SetAttrIn{SetAttrInCommon: fuse.SetAttrInCommon{Valid: fuse.FATTR_SIZE}}, new(fuse.AttrOut))
			k.scan(fuse.ReadIn{Fh: fh}, 0, 40<<20)
		},
	} {
		k := newKernel(t, fileSize)
		read(k)
		if k.workers.Wait(); k.stored > 0 {
			t.Errorf("%s: %d bytes were stored", name, k.stored)
		}
	}
}

func TestNoPageOfAnOlderHandleLandsAfterAnOpen(t *testing.T) {
	k := newKernel(t, fileSize)
	for range 20 {
		k.scan(fuse.ReadIn{Fh: k.open(syscall.O_RDONLY)}, 0, startAfter)
		k.open(syscall.O_RDONLY)
		if k.workers.Wait(); k.stored > 0 {
			t.Fatalf("%d bytes were stored", k.stored)
		}
	}
}

func TestAReleaseWaitsForItsReads(t *testing.T) {
	k := newKernel(t, fileSize)
	for range 20 {
		fh := k.open(syscall.O_RDONLY)
		k.scan(fuse.ReadIn{Fh: fh}, 0, startAfter)
		k.Release(nil, &fuse.ReleaseIn{Fh: fh})
	}
}

func TestTheReaderMeetsAnErrorInItsPlace(t *testing.T) {
	k := newKernel(t, fileSize)
	k.file.bad = 60<<20 + 5
	if end := k.scan(fuse.ReadIn{Fh: k.open(syscall.O_RDONLY)}, 0, fileSize); end != 60<<20 {
		t.Errorf("the scan ended at %d", end)
	}
}
