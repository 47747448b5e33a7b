package vfs

import (
	"context"
	"slices"
	"sync"
	"time"

	"github.com/zarrfs/zarrfs/internal/catalog"
	"github.com/zarrfs/zarrfs/internal/lru"
)

// Most programs read a document, close it, and later write all of it anew. To tell their
// changes from those that others have made in between takes the text that they read, so a
// mount remembers who has read what. Where the writer has read nothing, as mv has not, a
// process near it stands in.

const (
	historyBytes = 64 << 20
	maxReadings  = 256 // of one document
	readingCost  = 128
	maxModels    = 32
	maxMade      = 256
	// threadTime is for how long a thread counts as at work on what it has read. Programs
	// that pass work between threads leave many readings that nobody goes on from.
	threadTime = 10 * time.Second
	// replacingTime is how long after its unlink a program may take to create a document again.
	replacingTime = time.Minute
)

// reading is a text that a program has had of a document.
type reading struct {
	reader program
	since  time.Time
	read   time.Time // last; zero if it has saved the text
	text   []byte    // nil if it has written without reading, and so outdated what others near it had
}

// precedes takes zero for now.
func (r reading) precedes(t time.Time) bool { return t.IsZero() || !r.since.After(t) }

type documentKey struct {
	path    string
	ofGroup bool
}

type replacement struct {
	thread uint32
	path   string
}

// madeArray is one that a document has made in this mount.
type madeArray struct {
	node   *catalog.Node
	text   []byte
	mode   uint32
	writer program
	at     time.Time
}

type model struct {
	node   *catalog.Node
	reader program
}

// documentTable is what a mount remembers of the use of its documents.
type documentTable struct {
	mu        sync.Mutex
	readings  *lru.Cache[documentKey, []reading] // the latest last
	made      *lru.Cache[string, madeArray]
	replacing *lru.Cache[replacement, time.Time]
	models    []model // the arrays whose documents were read last
}

// lock prepares the zero value.
func (t *documentTable) lock() (unlock func()) {
	t.mu.Lock()
	if t.readings == nil {
		t.readings = lru.New[documentKey, []reading](historyBytes, maxRemembered)
		t.made = lru.New[string, madeArray](historyBytes, maxMade)
		t.replacing = lru.New[replacement, time.Time](maxMade, maxMade)
	}
	return t.mu.Unlock
}

func keyOfDocument(e entry) documentKey { return documentKey{e.node.Path, e.kind.OfGroup} }

func (t *documentTable) noteRead(e entry, reader program, text []byte) {
	defer t.lock()()
	t.add(e, reading{reader, time.Now(), time.Now(), text})
	if e.node.Array != nil {
		t.models = slices.DeleteFunc(t.models, func(m model) bool { return m.node.Path == e.node.Path && m.reader == reader })
		t.models = append(t.models[max(0, len(t.models)+1-maxModels):], model{e.node, reader})
	}
}

// noteSaved makes a writer's text the one that it goes on from. The node is as the edit left it.
func (t *documentTable) noteSaved(e entry, writer program, text []byte, node *catalog.Node) {
	defer t.lock()()
	if made, ok := t.made.Peek(node.Path); ok && made.node == e.node {
		made.node, made.text = node, text
		t.made.Add(node.Path, made, int64(len(text)))
	}
	readings, _ := t.readings.Peek(keyOfDocument(e))
	if !slices.ContainsFunc(readings, func(r reading) bool { return writer.distance(r.reader) == itself && r.text != nil }) {
		text = nil
	}
	t.add(e, reading{reader: writer, since: time.Now(), text: text})
}

func (t *documentTable) add(e entry, added reading) {
	readings, _ := t.readings.Peek(keyOfDocument(e))
	for i, r := range slices.Backward(readings) {
		if r.reader == added.reader {
			if slices.Equal(r.text, added.text) {
				added.since, readings = r.since, slices.Delete(readings, i, i+1)
			}
			break
		}
	}
	readings = append(readings, added)
	for len(readings) > maxReadings || len(readings) > 1 && weightOf(readings) > historyBytes {
		i := leastNeeded(readings)
		readings = slices.Delete(readings, i, i+1)
	}
	t.readings.Add(keyOfDocument(e), readings, weightOf(readings))
}

// weightOf counts a text once, however many have read it.
func weightOf(readings []reading) (weight int64) {
	counted := map[*byte]bool{}
	for _, r := range readings {
		if weight += readingCost; len(r.text) > 0 && !counted[&r.text[0]] {
			counted[&r.text[0]] = true
			weight += int64(len(r.text))
		}
	}
	return weight
}

// leastNeeded spares the latest reading of a program that still runs, such as an editor.
func leastNeeded(readings []reading) int {
	for i, r := range readings[:len(readings)-1] {
		if slices.ContainsFunc(readings[i+1:], func(later reading) bool { return r.reader.distance(later.reader) == itself }) || !r.reader.isRunning() {
			return i
		}
	}
	return 0
}

// inHand returns the text that a writer's own thread has just read, or nil.
func (t *documentTable) inHand(e entry, writer program, before time.Time) []byte {
	defer t.lock()()
	readings, _ := t.readings.Peek(keyOfDocument(e))
	for _, r := range slices.Backward(readings) {
		if r.reader == writer && r.precedes(before) {
			if time.Since(r.read) > threadTime {
				break
			}
			return r.text
		}
	}
	return nil
}

// lastRead returns the text that a writer has most likely started from, or nil. Unless it is
// zero, the time is when the writer was done.
func (t *documentTable) lastRead(e entry, writer program, before time.Time) (text []byte) {
	defer t.lock()()
	readings, _ := t.readings.Get(keyOfDocument(e))
	nearest := unrelated
	for _, r := range readings {
		switch distance := writer.distance(r.reader); {
		case !r.precedes(before):
		case r.text == nil && distance == itself:
			text, nearest = nil, unrelated // What it has written itself outdates all before.
		case distance <= nearest:
			text, nearest = r.text, distance
		}
	}
	return text
}

// recentlyRead returns arrays, those of the nearest readers first, and then the latest.
func (t *documentTable) recentlyRead(writer program) (nodes []*catalog.Node) {
	defer t.lock()()
	models := slices.Clone(t.models)
	slices.Reverse(models)
	slices.SortStableFunc(models, func(a, b model) int { return writer.distance(a.reader) - writer.distance(b.reader) })
	for _, m := range models {
		nodes = append(nodes, m.node)
	}
	return nodes
}

func (t *documentTable) noteMade(made madeArray) {
	defer t.lock()()
	t.made.Add(made.node.Path, made, int64(len(made.text)))
}

// madeAs reports false if another program has changed the node since.
func (t *documentTable) madeAs(node *catalog.Node) (madeArray, bool) {
	defer t.lock()()
	made, ok := t.made.Peek(node.Path)
	return made, ok && made.node == node
}

// beginReplacing serves mv from another file system, which unlinks its target before it
// writes it. For that one caller the document seems gone until it is created again.
func (t *documentTable) beginReplacing(ctx context.Context, path string) bool {
	if name := programOf(ctx).name; name != "mv" && name != "install" {
		return false
	}
	defer t.lock()()
	t.replacing.Add(replacement{threadOf(ctx), path}, time.Now(), 1)
	return true
}

func (t *documentTable) isBeingReplaced(ctx context.Context, path string) bool {
	defer t.lock()()
	at, ok := t.replacing.Peek(replacement{threadOf(ctx), path})
	return ok && time.Since(at) < replacingTime
}

// endReplacing reports whether the caller had begun.
func (t *documentTable) endReplacing(ctx context.Context, path string) bool {
	defer t.lock()()
	at, ok := t.replacing.Remove(replacement{threadOf(ctx), path})
	return ok && time.Since(at) < replacingTime
}
