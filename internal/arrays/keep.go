package arrays

import (
	"bufio"
	"cmp"
	"errors"
	"fmt"
	"sync"

	"github.com/zarrfs/zarrfs/internal/rescue"
	"github.com/zarrfs/zarrfs/internal/writeback"
)

// maxLost bounds the list of what was given up. The log has the rest.
const maxLost = 4096

// Keep is for bytes that the Version has refused, but whose writer cannot be told.
// It reports them, and puts them into the rescue directory.
func (v *Version) Keep(cause error, p []byte, off int64) {
	v.refused.keep(v, cause, func(s writeback.Sink) error {
		s.WriteAt(p, off)
		return nil
	})
}

// rescued is bytes at their offsets in a sparse file of the rescue directory, and a
// list beside it of which ones they are.
type rescued struct {
	mu         sync.Mutex
	data, list *rescue.File // nil until there is something to keep
	bytes      int64
	err        error // the first

	// These last for one call of keep.
	of         *Version
	lines      *bufio.Writer // nil while the files are closed
	start, end int64         // of the range that is not listed yet
}

// keep reports whether give had any bytes.
func (k *rescued) keep(v *Version, cause error, give func(writeback.Sink) error) bool {
	k.mu.Lock()
	defer k.mu.Unlock()
	k.of = v
	before := k.bytes
	err := give(k)
	k.close()
	if k.of, k.err = nil, cmp.Or(k.err, err); k.bytes == before && err == nil {
		return false
	}
	text := fmt.Sprintf("array %q has %d unsaved bytes: %v; ", v.Name(), k.bytes, cause)
	if k.err == nil {
		text += fmt.Sprintf("they are kept in %q, at the offsets for the shape %v that %q lists", k.data.Path(), v.Meta.Shape, k.list.Path())
	} else {
		text += fmt.Sprintf("they could not all be kept: %v", k.err)
	}
	s := v.store
	if before == 0 {
		s.cfg.Stats.Fail(errors.New(text))
		s.cfg.Log.Error("written data cannot be saved", "cause", text)
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if len(s.lost) < maxLost {
		s.lost[k] = text
	}
	return true
}

func (k *rescued) WriteAt(p []byte, off int64) {
	if k.add(off, int64(len(p))); k.err == nil {
		_, k.err = k.data.WriteAt(p, off)
	}
}

// WriteZeros comes before any bytes, so a hole will do.
func (k *rescued) WriteZeros(off, n int64) { k.add(off, n) }

func (k *rescued) add(off, n int64) {
	if k.bytes += n; k.lines == nil && k.err == nil {
		k.err = k.open()
	}
	if off != k.end {
		k.listRange()
		k.start = off
	}
	k.end = off + n
}

func (k *rescued) open() (err error) {
	dir, name := k.of.store.rescue, k.of.Name()+".raw"
	if k.data != nil {
		err = errors.Join(k.data.Reopen(), k.list.Reopen())
	} else if k.data, err = dir.Create(name); err == nil {
		k.list, err = dir.Create(name + ".ranges")
	}
	k.lines = bufio.NewWriter(k.list)
	return err
}

func (k *rescued) listRange() {
	if k.err == nil && k.start < k.end {
		_, k.err = fmt.Fprintln(k.lines, k.start, k.end-k.start)
	}
}

func (k *rescued) close() {
	if k.lines == nil {
		return
	}
	if k.listRange(); k.err == nil {
		k.err = errors.Join(k.lines.Flush(), k.data.Sync(), k.list.Sync())
	}
	for _, f := range []*rescue.File{k.data, k.list} {
		if f != nil {
			_ = f.Close() // Sync has told.
		}
	}
	k.lines, k.start, k.end = nil, 0, 0
}
