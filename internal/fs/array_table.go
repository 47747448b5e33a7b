package fs

import (
	"slices"
	"sync"

	"github.com/zarrfs/zarrfs/internal/catalog"
)

// maxIdleArrays is how many arrays are remembered, with their cached chunks and
// modification times, before those that are not in use are forgotten.
const maxIdleArrays = 1 << 16

// arrayTable finds the array for a node. A path has several while handles or
// unsaved bytes outlast another program's change to the layout or shape.
type arrayTable struct {
	mu      sync.Mutex
	byPath  map[string][]*array
	count   int
	sweepAt int
}

// arrayOf returns the array for a readable node.
func (f *FS) arrayOf(n *catalog.Node) *array {
	t := &f.arrays
	t.mu.Lock()
	defer t.mu.Unlock()
	var a *array
	versions := t.byPath[n.Path]
	if i := slices.IndexFunc(versions, func(a *array) bool { return !a.deleted.Load() && a.matches(n.Array) }); i >= 0 {
		a = versions[i]
	} else {
		a = f.newArray(n)
		t.insert(a)
	}
	if n.Modified.After(a.seen) && !a.drafted.Load() {
		a.seen = n.Modified
		a.modified.Store(n.Modified.UnixNano())
	}
	return a
}

func (t *arrayTable) insert(a *array) {
	if t.count >= t.sweepAt {
		t.sweep()
	}
	t.byPath[a.stored.Path] = append(t.byPath[a.stored.Path], a)
	t.count++
}

func (t *arrayTable) sweep() {
	kept := map[string][]*array{}
	t.count = 0
	for path, versions := range t.byPath {
		for _, a := range versions {
			if a.dropped = a.isIdle(); !a.dropped {
				kept[path] = append(kept[path], a)
				t.count++
			}
		}
	}
	t.byPath, t.sweepAt = kept, t.count+maxIdleArrays
}

func (a *array) isIdle() bool {
	unsaved, err := a.backlog()
	return a.users == 0 && unsaved == 0 && err == nil &&
		!slices.ContainsFunc(a.shownFiles(), func(f *file) bool { return !f.Status().Complete() })
}

// publish adds a draft, runs the step that stores its metadata, and takes the
// draft out again if that fails. So no lookup can make a second array for it.
func (t *arrayTable) publish(a *array, step func() (*catalog.Node, error)) error {
	t.mu.Lock()
	t.insert(a)
	a.users++
	t.mu.Unlock()
	node, err := step()
	t.mu.Lock()
	defer t.mu.Unlock()
	a.users--
	if err != nil {
		path := a.stored.Path
		t.byPath[path] = slices.DeleteFunc(t.byPath[path], func(other *array) bool { return other == a })
		return err
	}
	a.seen = node.Modified
	a.drafted.Store(false)
	return nil
}

// hold keeps an array in the table until release. It fails if it is too late.
func (t *arrayTable) hold(a *array) bool {
	t.mu.Lock()
	defer t.mu.Unlock()
	if a.dropped {
		return false
	}
	a.users++
	return true
}

func (t *arrayTable) release(a *array) {
	t.mu.Lock()
	defer t.mu.Unlock()
	a.users--
}

// retire marks the arrays of a path as deleted, and returns them.
func (t *arrayTable) retire(path string) []*array {
	t.mu.Lock()
	defer t.mu.Unlock()
	for _, a := range t.byPath[path] {
		a.deleted.Store(true)
	}
	versions := slices.Clone(t.byPath[path])
	if len(versions) > 0 {
		t.byPath[path] = slices.DeleteFunc(t.byPath[path], (*array).isIdle)
	}
	return versions
}

func (t *arrayTable) all() (arrays []*array) {
	t.mu.Lock()
	defer t.mu.Unlock()
	for _, versions := range t.byPath {
		arrays = append(arrays, versions...)
	}
	return arrays
}
