package mount

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"slices"
	"syscall"

	"github.com/zarrfs/zarrfs/internal/catalog"
	"github.com/zarrfs/zarrfs/internal/copier"
	"github.com/zarrfs/zarrfs/internal/store/memstore"
)

// The steps of a sharedModel that append, edit metadata and copy.

// append adds rows through a file of its own, perhaps after the other program has added some.
func (m *sharedModel) append() {
	if m.elements == nil || m.rows > maxRows {
		return
	}
	flags := []int{appending, os.O_WRONLY}[m.random.IntN(2)]
	m.shapes++ // Its file may share no pages with earlier ones, nor with later ones.
	defer func() { m.shapes++ }()
	h := m.openAs([]string{"a.raw", "a.npy"}[m.random.IntN(2)], flags)
	added, partial := randomBytes(m.random, (1+m.random.Int64N(3))*m.columns), m.random.IntN(6) == 0
	if partial {
		added = added[1:]
	}
	m.do(call{Op: "write", Handle: h.id, Off: h.header + int64(len(h.elements)), Data: added}, false)
	rows := m.rows
	if m.random.IntN(3) == 0 {
		m.grow()
	}
	var want syscall.Errno
	if partial {
		want = syscall.EINVAL
	} else if m.columns != h.columns || m.rows != rows && flags != appending {
		want = syscall.ESTALE
	}
	m.trace = append(m.trace, fmt.Sprintln(m.now, "close handle", h.id))
	if got := m.client(call{Op: "close", Handle: h.id}).Errno; got != want {
		m.t.Fatalf("step %d: closing an append: %v, want %v", m.now, got, want)
	}
	if want == 0 {
		for i, b := range added {
			m.elements[[2]int64{m.rows + int64(i)/m.columns, int64(i) % m.columns}] = &element{values: []value{{b, never}}}
		}
		m.rows += int64(len(added)) / m.columns
	}
	if got := m.other.metadata("a").Shape; got[0] != m.rows {
		m.t.Fatalf("step %d: the store has the shape %v, want %d rows", m.now, got, m.rows)
	}
	m.saved(func(*element) bool { return false })
}

// annotate sets an attribute in a.json. Between its read and its write, the other program may
// set another, and change the shape.
func (m *sharedModel) annotate() {
	if m.elements == nil {
		return
	}
	opened, _ := m.do(call{Op: "open", Name: "a.json", Flags: os.O_RDWR}, false)
	text := m.client(call{Op: "read", Handle: opened.Handle, Data: make([]byte, 4096)}).Data
	var shown map[string]any
	must(m.t, json.Unmarshal(bytes.TrimRight(text, "\x00"), &shown))
	shown["attributes"].(map[string]any)["ours"] = m.now
	text, err := json.Marshal(shown)
	must(m.t, err)

	want := m.attributes()
	if m.random.IntN(2) == 0 {
		m.grow()
		want.Theirs = m.now
		m.other.put("a/.zattrs", fmt.Sprintf(`{"ours": %d, "theirs": %d}`, want.Ours, want.Theirs))
	}
	m.do(call{Op: "truncate", Handle: opened.Handle}, false)
	m.do(call{Op: "write", Handle: opened.Handle, Data: text}, false)
	m.do(call{Op: "close", Handle: opened.Handle}, false)
	want.Ours = m.now
	if got, shape := m.attributes(), m.other.metadata("a").Shape; got != want || !slices.Equal(shape, []int64{m.rows, m.columns}) {
		m.t.Fatalf("step %d: the store has the attributes %v and the shape %v, want %v", m.now, got, shape, want)
	}
}

func (m *sharedModel) attributes() (a struct{ Ours, Theirs int }) {
	if text := m.other.get("a/.zattrs"); text != nil {
		must(m.t, json.Unmarshal(text, &a))
	}
	return a
}

// copy rechunks the array into another store, while the mount may be committing to it.
func (m *sharedModel) copy() {
	if m.elements == nil || m.random.IntN(3) > 0 { // It is the costliest step.
		return
	}
	request, to := copier.Request{Source: "the model", Path: "a"}, disk{memstore.New(), m.t}
	if m.random.IntN(3) > 0 {
		must(m.t, request.Chunks.Set(fmt.Sprint(1+m.random.IntN(5), ",", 200+m.random.IntN(900))))
	}
	log := slog.New(slog.DiscardHandler)
	job, err := copier.Prepare(m.t.Context(), catalog.New(m.other.Store, nil), request, log)
	if err == nil {
		err = job.Run(m.t.Context(), catalog.New(to.Store, nil), copier.New, copier.Resources{
			Memory: 64 << 20, Engine: m.rig.store.Engine, Scratch: m.rig.store.Scratch,
			Planned: func(int64) {}, Advanced: func(int64) {},
		})
	}
	if errors.Is(err, copier.ErrSourceChanged) && to.get(".zarray") == nil {
		return
	}
	must(m.t, err)
	got := to.elements("")
	if len(got) != len(m.elements) {
		m.t.Fatalf("step %d: the copy has %d elements, want %d", m.now, len(got), len(m.elements))
	}
	for at, e := range m.elements {
		if b := got[at[0]*m.columns+at[1]]; e.unsaved == nil && b != e.last() || !e.had(b, 0) {
			m.t.Fatalf("step %d: the copy has %d at %v, which has had %v", m.now, b, at, e.values)
		}
	}
}
