package copier

import (
	"cmp"
	"context"
	"crypto/sha256"
	"encoding/binary"
	"encoding/json"
	"errors"
	"fmt"
	"math"
	"slices"
	"strings"

	"github.com/zarrfs/zarrfs/internal/catalog"
	"github.com/zarrfs/zarrfs/internal/metadata"
	"github.com/zarrfs/zarrfs/internal/objects"
	"github.com/zarrfs/zarrfs/internal/store"
	"github.com/zarrfs/zarrfs/internal/store/zipstore"
)

// Mode says what may become of a destination that is not empty.
type Mode int

// The modes.
const (
	New Mode = iota
	Overwrite
	Resume
)

// A copy that is not finished has a record at its top. Each step is durable before the next:
//
//  1. Claim the destination, so that no other copy works there.
//  2. To overwrite: record "clearing", remove all metadata, and then all chunks.
//  3. Record "copying", and store the chunks.
//  4. Record "publishing", and store the metadata: the top's last.
//  5. Remove the record and the claim.
//
// Resuming undoes step 4, clears each array whose original has changed, and goes on at 3.
const (
	recordName = ".zarrfs-copy"
	maxRecord  = 256 << 20

	clearing, copying, publishing = "clearing", "copying", "publishing"
)

type record struct {
	Stage   string `json:"stage"`
	Command string `json:"copy"`  // the request, for people too
	Nodes   string `json:"nodes"` // a digest of their paths
	// Arrays has a digest of all that each one's chunks depend on, in the order of the nodes.
	Arrays []string `json:"arrays"`
}

func (j *Job) newRecord() record {
	q := &j.request
	r, nodes := record{Command: fmt.Sprintf("%q", q.Source)}, sha256.New()
	if what := strings.TrimSuffix(q.Path+"@"+q.Selection, "@"); what != "" {
		r.Command += fmt.Sprintf(" %q", what)
	}
	for _, flag := range [][2]string{{"chunks", q.Chunks.String()}, {"shards", q.Shards.String()}, {"codec", q.Codec}, {"format", fmt.Sprint(q.Format)}} {
		if flag[1] != "" && flag[1] != "0" {
			r.Command += fmt.Sprintf(" --%s %s", flag[0], flag[1])
		}
	}
	r.Command = strings.ToValidUTF8(r.Command, "?") // as JSON will have it
	for _, n := range j.nodes {
		fmt.Fprintf(nodes, "%q %t\n", n.path, n.shown.IsArray)
	}
	r.Nodes = fmt.Sprintf("%x", nodes.Sum(nil))
	for _, a := range j.arrays {
		h := sha256.New()
		fmt.Fprintln(h, a.Layouts(), a.from.Region, a.from.Axes)
		for _, o := range a.from.objects {
			_ = binary.Write(h, binary.LittleEndian, [...]uint64{uint64(o.number), uint64(o.size), o.mark}) // A hash takes everything.
		}
		r.Arrays = append(r.Arrays, fmt.Sprintf("%.16x", h.Sum(nil)))
	}
	return r
}

// CheckDestination refuses a store that a mode may not write to. It writes nothing.
func CheckDestination(ctx context.Context, s store.Store, mode Mode) error {
	_, _, err := inspect(ctx, s, mode)
	return err
}

// inspect is CheckDestination that says what is there. A record that cannot be parsed is zero.
func inspect(ctx context.Context, s store.Store, mode Mode) (old *record, empty bool, _ error) {
	entries, err := s.List(ctx, "")
	if err != nil {
		return nil, false, fmt.Errorf("%s: %w", s, err)
	}
	has := func(names ...string) bool {
		return slices.ContainsFunc(entries, func(e store.Entry) bool { return slices.Contains(names, e.Name) })
	}
	switch unfinished, isZarr := has(recordName), has(nodeDocuments...); {
	case !slices.ContainsFunc(entries, func(e store.Entry) bool { return !isOurs(e.Name) && e.Name != "lost+found" }) && !unfinished:
		return nil, true, nil
	case unfinished && mode == New:
		return nil, false, fmt.Errorf("%s holds a copy that is not finished; --resume finishes it, and --overwrite starts again", s)
	case unfinished:
		old = new(record)
		text, _, err := s.Get(ctx, recordName, store.Request{Limit: maxRecord})
		if json.Unmarshal(text, old) != nil {
			*old = record{}
		}
		return old, false, err
	case !isZarr:
		return nil, false, fmt.Errorf("%s already exists, and is neither empty nor a Zarr group or array, which is all that --overwrite replaces", s)
	case mode == Resume:
		return nil, false, fmt.Errorf("%s already exists, and holds no unfinished copy to resume; --overwrite replaces it", s)
	case mode == New:
		return nil, false, fmt.Errorf("%s already exists; --overwrite replaces it", s)
	}
	return nil, false, nil
}

// isOurs reports whether a name is that of a claim, a record or a probe.
func isOurs(name string) bool { return strings.HasPrefix(name, ".zarrfs-") }

// destination is a claimed store.
type destination struct {
	*Job
	store   store.Store
	claim   *catalog.Claim
	record  record
	resumed bool
}

func (j *Job) openDestination(ctx context.Context, to *catalog.Catalog, mode Mode) (*destination, error) {
	d := &destination{Job: j, store: to.Store(), record: j.newRecord()}
	err := CheckDestination(ctx, d.store, mode)
	if err != nil {
		return nil, err
	}
	if d.claim, err = to.Claim(ctx, ""); err != nil {
		return nil, fmt.Errorf("%s: %w", d.store, err)
	}
	if err := d.begin(ctx, mode); err != nil {
		return nil, d.close(context.WithoutCancel(ctx), err)
	}
	return d, nil
}

func (d *destination) begin(ctx context.Context, mode Mode) error {
	old, empty, err := inspect(ctx, d.store, mode) // Another copy may have ended before the claim.
	if err == nil {
		err = d.probeOverlap(ctx, empty)
	}
	switch {
	case err != nil || empty:
	case mode == Resume && old.Command != d.record.Command:
		return fmt.Errorf("%s holds part of another copy, that of %.500s; --overwrite starts again", d.store, cmp.Or(old.Command, "an unknown source"))
	case mode == Resume && old.Stage != clearing:
		err = d.resume(ctx, old)
	default:
		if err = d.enter(ctx, clearing); err == nil {
			err = d.clear(ctx, "")
		}
	}
	if err != nil {
		return err
	}
	return d.enter(ctx, copying)
}

func (d *destination) resume(ctx context.Context, old *record) error {
	if old.Nodes != d.record.Nodes || len(old.Arrays) != len(d.arrays) {
		return fmt.Errorf("the source has other groups or arrays than when the copy to %s began; --overwrite starts again", d.store)
	}
	for _, nodes := range [][]*node{d.nodes[:1], d.nodes[1:]} {
		err := each(ctx, nodes, func(ctx context.Context, n *node) error {
			if old.Stage == publishing {
				return d.removeDocuments(ctx, n.path, allDocuments)
			}
			return d.requireNoNode(ctx, n.path)
		})
		if err != nil {
			return err
		}
	}
	for i, a := range d.arrays {
		if old.Arrays[i] != d.record.Arrays[i] {
			d.log.Warn(a.label + " has changed since the copy began, so it is copied again")
			if err := d.clear(ctx, a.path); err != nil {
				return err
			}
		} else if slices.ContainsFunc(a.from.objects, func(o object) bool { return o.mark == 0 }) {
			d.log.Warn(a.label + ": the server gives no ETag or date, so a change since the copy began would go unseen")
		}
	}
	d.resumed = true
	return nil
}

// requireNoNode refuses a path whose chunks may be another array's.
func (d *destination) requireNoNode(ctx context.Context, path string) error {
	for _, name := range nodeDocuments {
		if _, err := d.store.Stat(ctx, store.Join(path, name)); err == nil {
			return fmt.Errorf("another program has written %q in %s since the copy began; --overwrite starts again", store.Join(path, name), d.store)
		} else if !errors.Is(err, store.ErrNotFound) {
			return err
		}
	}
	return nil
}

// stored returns the objects of an array that an earlier run has stored.
func (d *destination) stored(ctx context.Context, a *array) ([]int64, error) {
	stored, err := objects.List(ctx, d.store, a.path, a.Array, math.MaxInt64)
	if !d.store.Traits().Remote && !d.isArchive() {
		for _, object := range stored {
			// A killed writer may have left its lock file. This takes that away, and fails.
			_ = d.store.Delete(ctx, store.Join(a.path, a.Array.Key(object)), store.Absent)
		}
	}
	return stored, err
}

func (d *destination) isArchive() bool {
	_, is := d.store.(*zipstore.Store)
	return is
}

// sync makes a step durable. An archive needs none: it changes all at once, and each
// change writes all of it again.
func (d *destination) sync(ctx context.Context) error {
	if d.isArchive() {
		return nil
	}
	return d.store.Sync(ctx)
}

// enter records a stage, once all before it is durable.
func (d *destination) enter(ctx context.Context, stage string) error {
	d.record.Stage = stage
	text, err := json.MarshalIndent(d.record, "", "  ")
	if err = cmp.Or(err, d.sync(ctx), d.claim.Check(ctx)); err == nil {
		_, err = d.store.Put(ctx, recordName, store.Any, text)
	}
	if err = cmp.Or(err, d.sync(ctx)); err != nil {
		return fmt.Errorf("%s: %w", d.store, err)
	}
	return nil
}

func (d *destination) publish(ctx context.Context) error {
	if err := d.enter(ctx, publishing); err != nil {
		return err
	}
	// A group comes after all below it.
	levels := make([][]*node, catalog.MaxDepth+2)
	for _, n := range d.nodes {
		depth := strings.Count(store.DirPrefix(n.path), "/")
		levels[depth] = append(levels[depth], n)
	}
	for _, level := range slices.Backward(levels) {
		err := each(ctx, level, func(ctx context.Context, n *node) error { return d.putDocuments(ctx, n.path, n.documents) })
		if err = cmp.Or(err, d.sync(ctx)); err != nil {
			return err
		}
	}
	return d.store.Delete(ctx, recordName, store.Any)
}

func (d *destination) putDocuments(ctx context.Context, path string, documents []metadata.Document) error {
	for _, doc := range documents {
		if err := putNew(ctx, d.store, store.Join(path, doc.Name), doc.Text); err != nil {
			return err
		}
	}
	return nil
}

// close keeps what has been stored, for a copy that resumes. It returns the first error.
func (d *destination) close(ctx context.Context, outcome error) error {
	return cmp.Or(outcome, d.claim.Release(ctx), d.store.Sync(ctx))
}
