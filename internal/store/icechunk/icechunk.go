// Package icechunk shows one snapshot of an Icechunk repository, of format 1 or 2, as a
// read-only store of Zarr keys.
//
// A name leads to a snapshot, which holds the nodes' documents and names manifests,
// which say where chunks are. Only the name can change, and it is read once. A chunk
// is missing only if no manifest has it: a file that the repository lacks is an error.
//
// Lock order: manifests.unpacking, then manifests.mu.
package icechunk

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/zarrfs/zarrfs/internal/store"
	"github.com/zarrfs/zarrfs/internal/store/reference"
)

// ErrReadOnly refuses a write to a repository, or into its directory.
var ErrReadOnly = fmt.Errorf("%w: zarrfs does not write to an Icechunk repository", store.ErrReadOnly)

// Options are the choices about a repository.
type Options struct {
	Format   int    // as Detect returned it
	Ref      string // a branch, a tag or a snapshot's id; "" is the main branch
	Memory   int64  // bounds the manifests that are kept, and any one metadata file
	Follower *reference.Follower
}

// Store is a store.Store in a repository.
type Store struct {
	reference.ReadOnly
	files      store.Store
	follower   *reference.Follower
	containers containers
	snapshot   *snapshot
	manifests  *manifests
}

var (
	_ store.Store = (*Store)(nil)
	_ store.Dated = (*Store)(nil)
)

// Open reads a snapshot from a repository's files. If it succeeds, the Store owns
// them and the Follower.
func Open(ctx context.Context, files store.Store, o Options) (_ *Store, err error) {
	s := &Store{files: files, follower: o.Follower}
	var name meanings
	if o.Format == 1 {
		name, err = lookUpInFiles(ctx, files, cmp.Or(o.Ref, defaultBranch))
	} else {
		name, s.containers, err = lookUpInRepo(ctx, files, cmp.Or(o.Ref, defaultBranch), o.Memory)
	}
	if err != nil {
		return nil, err
	}
	id, err := name.choose(o.Ref)
	if err != nil {
		return nil, err
	}
	key := "snapshots/" + id.String()
	file, err := fetch(ctx, files, key, o.Memory)
	if err != nil {
		return nil, err
	}
	payload, err := unpack(file, snapshotFile, o.Memory)
	if err == nil {
		s.snapshot, err = parseSnapshot(payload, id)
	}
	if err != nil {
		return nil, fmt.Errorf("%s: %w", key, err)
	}
	s.manifests = newManifests(files, o.Memory)
	return s, nil
}

// locate returns nil for a key that is no stored chunk.
func (s *Store) locate(ctx context.Context, key string) (found *chunk, err error) {
	if err := store.CheckKey(key); err != nil {
		return nil, err
	}
	array, rest := s.snapshot.arrayAbove(key)
	index, ok := parseKey(rest)
	if !ok || rest == "" {
		return nil, nil
	}
	for _, split := range array.splits {
		if split.rank() == 0 && rest == "0" {
			index = nil // the v2 encoding of a single value
		}
		if !split.covers(index) {
			continue
		}
		err := s.manifests.use(ctx, split.manifest, func(m *manifest) (err error) {
			found, err = m.find(array.id, index)
			return err
		})
		if err == nil && found != nil {
			found.target.Location, err = s.containers.expand(found.target.Location)
		}
		if err != nil || found != nil {
			return found, err
		}
	}
	return nil, nil
}

// Get implements store.Store.
func (s *Store) Get(ctx context.Context, key string, r store.Request) (_ []byte, _ store.Info, err error) {
	defer store.Annotate(&err, "get", key)
	if n := s.snapshot.documentAt(key); n != nil && store.CheckKey(key) == nil {
		return reference.Inline(n.document, n.info, r)
	}
	switch c, err := s.locate(ctx, key); {
	case err != nil:
		return nil, store.Info{}, err
	case c == nil:
		return nil, store.Info{}, r.Missing()
	case c.inline != nil:
		return reference.Inline(c.inline, s.describe(c), r)
	case c.file != nil:
		return s.getNative(ctx, c, r)
	default:
		return s.follower.Get(ctx, c.target, r)
	}
}

// describe is for a chunk inside the repository, where nothing changes.
func (s *Store) describe(c *chunk) store.Info {
	if c.file == nil {
		return reference.Describe(c.inline, s.snapshot.time)
	}
	version := store.Version(fmt.Sprint(c.file, c.target.Range))
	return store.Info{Size: c.target.Length, Version: version, Modified: s.snapshot.time}
}

func (s *Store) getNative(ctx context.Context, c *chunk, r store.Request) ([]byte, store.Info, error) {
	info := s.describe(c)
	if err := r.If.Check(info.Version); err != nil {
		return nil, store.Info{}, err
	}
	outer, empty, err := c.target.Within(r)
	if err != nil || empty {
		return []byte{}, info, err
	}
	data, _, err := s.files.Get(ctx, "chunks/"+c.file.String(), outer)
	return data, info, reference.Required(err)
}

// Stat implements store.Store.
func (s *Store) Stat(ctx context.Context, key string) (_ store.Info, err error) {
	defer store.Annotate(&err, "stat", key)
	if n := s.snapshot.documentAt(key); n != nil && store.CheckKey(key) == nil {
		return n.info, nil
	}
	switch c, err := s.locate(ctx, key); {
	case err != nil:
		return store.Info{}, err
	case c == nil:
		return store.Info{}, store.ErrNotFound
	case c.inline != nil || c.file != nil:
		return s.describe(c), nil
	default:
		return s.follower.Stat(ctx, c.target)
	}
}

// List implements store.Store.
func (s *Store) List(ctx context.Context, prefix string) (entries []store.Entry, err error) {
	defer store.Annotate(&err, "list", prefix)
	if err := store.CheckPrefix(prefix); err != nil {
		return nil, err
	}
	if array, rest := s.snapshot.arrayAbove(prefix); array != nil {
		entries, err = s.listChunks(ctx, array, rest)
	}
	if s.snapshot.nodes[prefix] != nil {
		entries = append(entries, store.Entry{Name: documentName})
	}
	first, _ := slices.BinarySearch(s.snapshot.paths, store.DirPrefix(prefix))
	for _, path := range s.snapshot.paths[first:] {
		entry, below := store.Child(prefix, path+"/")
		if !below {
			break
		}
		entries = append(entries, entry)
	}
	return store.Tidy(entries), err
}

func (s *Store) listChunks(ctx context.Context, array *node, prefix string) (entries []store.Entry, err error) {
	encoding := keyEncodingOf(array.document)
	start, ok := parseKey(prefix)
	for _, split := range array.splits {
		if !ok || !split.covers(start) {
			continue
		}
		// The top of an array need not cost its manifests.
		if first, _ := store.Child("", encoding.key(make([]uint32, split.rank()))); prefix == "" && first.Name == "c" {
			return []store.Entry{first}, nil
		}
		err := s.manifests.use(ctx, split.manifest, func(m *manifest) error {
			return m.each(array.id, start, func(index []uint32) {
				entry, below := store.Child(prefix, encoding.key(index))
				if below && (entries == nil || entries[len(entries)-1] != entry) {
					entries = append(entries, entry)
				}
			})
		})
		if err != nil {
			return nil, err
		}
	}
	return entries, nil
}

// LastChange implements store.Dated. All of a snapshot is of one moment.
func (s *Store) LastChange(context.Context, string, int) (time.Time, int, error) {
	return s.snapshot.time, 0, nil
}

// Traits implements store.Store.
func (s *Store) Traits() store.Traits {
	return store.Traits{Remote: s.files.Traits().Remote || s.follower.Remote(), Indexed: true}
}

func (s *Store) String() string { return s.files.String() }

// Close implements store.Store.
func (s *Store) Close() error {
	s.manifests.stop()
	s.follower.Close()
	return s.files.Close()
}
