package worker

import "github.com/zarrfs/zarrfs/internal/offload/cuda"

const (
	// longTransfer is where the driver's copy engines become the faster way. A call
	// of the driver takes a lock that all lanes share, and a batch of small chunks
	// would make hundreds.
	longTransfer = 1 << 20
	// widestWord is what the copy kernel must move at a time to fill the bus.
	widestWord = 16
)

// transfers are a batch's copies in one direction between the host and the device.
type transfers struct {
	short copies
	long  []step
}

// addShort takes a part of the host, which is at dst or src, if it suits the kernel.
func (t *transfers) addShort(p part, dst, src cuda.Ptr) bool {
	size := int64(len(p.bytes))
	if p.mapped == 0 || size >= longTransfer || (dst|src)%widestWord != 0 {
		return false
	}
	words := size - size%widestWord
	if words > 0 {
		t.short.addRun(dst, src, words)
	}
	if words < size {
		t.short.addRun(dst.Add(words), src.Add(words), size-words)
	}
	return true
}

// upload returns a region that will hold size bytes of the host, once the program's
// uploads are transferred.
func (p *program) upload(off, size int64) cuda.Ptr {
	region := p.reserve(size)
	for at, from := range p.host.parts(off, size) {
		if dst := region.Add(at); !p.uploads.addShort(from, dst, from.mapped) {
			p.uploads.long = append(p.uploads.long, func() error { return p.queue.Upload(dst, from.bytes) })
		}
	}
	return region
}

// addDownload adds a copy of size bytes at src to the program's downloads.
func (p *program) addDownload(off, size int64, src cuda.Ptr) {
	for at, to := range p.host.parts(off, size) {
		if src := src.Add(at); !p.downloads.addShort(to, to.mapped, src) {
			p.downloads.long = append(p.downloads.long, func() error { return p.queue.Download(to.bytes, src) })
		}
	}
}

func (p *program) transfer(t *transfers) {
	p.copy(&t.short)
	p.steps = append(p.steps, t.long...)
}
