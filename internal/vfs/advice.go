package vfs

import (
	"fmt"
	"path"
	"strings"
	"sync/atomic"
)

// A flat file hides the chunks, so a program that wants a little can cost a lot. It is
// judged when it closes the file, since a scan too begins by decoding far more than it reads.

const (
	wasteful = 10      // bytes decoded for each that is read
	minWaste = 4 << 20 // less takes no time that anybody would notice
)

// flatKinds has the extension of each one's tiled form, if there is one.
var flatKinds = map[string]string{
	"raw": "", "npy": "", "nii": "", "nc": "tiled.nc", "ome.tif": "tif",
	"group.nc": "tiled.nc", "group.h5": "", "group.safetensors": "",
}

// demand is what a program has read of a file.
type demand struct {
	bytes      atomic.Int64
	pastHeader atomic.Bool
	byBoxes    atomic.Bool // it has also named the parts that it wants
}

func (d *demand) add(off, n int64) {
	if d.bytes.Add(n); off+n > largeBlockSize {
		d.pastHeader.Store(true)
	}
}

func (h *fileHandle) advise() {
	name := h.Path()
	if kind := h.file.fs.kindNamed(strings.TrimPrefix(path.Ext(name), "."), false); kind != nil && kind.Writable {
		h.file.fs.advise(name, entry{kind: kind}, &h.source)
	}
}

// advise says, once for each file, which name would have served a handle better.
func (f *FS) advise(name string, e entry, src *source) {
	tiled, isFlat := flatKinds[e.kindName()]
	read, decoded := src.asked.bytes.Load(), src.decoded()
	if !isFlat || !src.asked.pastHeader.Load() || src.asked.byBoxes.Load() || decoded < minWaste || decoded <= wasteful*read {
		return
	}
	if seen, _ := f.logged.ContainsOrAdd("advice\x00"+name, struct{}{}); seen {
		return
	}
	stem := strings.TrimSuffix(name, "."+e.kind.Name)
	better := fmt.Sprintf("name the part, as %q", stem+"@SELECTION."+e.kind.Name)
	if kind := f.kindNamed(tiled, e.kind.OfGroup); kind != nil && kind.Applies(e.node) {
		better = fmt.Sprintf("open %q, or %s", stem+"."+tiled, better)
	}
	text := fmt.Sprintf("%d bytes were decoded to read %d of %q; %s", decoded, read, name, better)
	f.arrays.Stats().Advise(text)
	f.arrays.Log().Info(text)
}
