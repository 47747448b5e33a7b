package zipstore

import (
	"context"
	"crypto/rand"
	"fmt"
	"hash/crc32"
	"io"
	"math"
	"strings"
	"time"
	"unicode/utf8"

	"github.com/zarrfs/zarrfs/internal/scratch"
	"github.com/zarrfs/zarrfs/internal/store"
)

// stage holds the changes since the last Sync. The zero value is empty.
type stage struct {
	changes map[string]change
	file    *scratch.File // contents, appended; written under Store.writing alone
	size    int64
	// conflict is set, for good, once another program has changed an object that
	// a staged change was derived from.
	conflict error
}

type change struct {
	info   store.Info // of version Absent for a deletion
	offset int64
	crc    uint32
	// derived is set if the change may rest on what the archive holds for its key.
	derived bool
}

func (st *stage) read(c change, r store.Request) ([]byte, error) {
	offset, length, err := r.Span(c.info)
	if err != nil {
		return nil, err
	}
	data := r.Destination(length)
	_, err = st.file.ReadAt(data, c.offset+offset)
	return data, err
}

func (st *stage) content(c change) io.Reader {
	return io.NewSectionReader(st.file, c.offset, c.info.Size)
}

func (st *stage) append(parts [][]byte) (change, error) {
	c := change{offset: st.size, info: store.Info{Version: store.Version(rand.Text())}}
	for _, part := range parts {
		if _, err := st.file.WriteAt(part, c.offset+c.info.Size); err != nil {
			return change{}, err
		}
		c.info.Size += int64(len(part))
		c.crc = crc32.Update(c.crc, crc32.IEEETable, part)
	}
	st.size += c.info.Size
	return c, nil
}

// keysUnder returns the staged keys under a prefix that hold something.
func (st *stage) keysUnder(prefix string) (keys []string) {
	prefix = store.DirPrefix(prefix)
	for key, c := range st.changes {
		if c.info.Version != store.Absent && strings.HasPrefix(key, prefix) {
			keys = append(keys, key)
		}
	}
	return keys
}

func (st *stage) reset() {
	if st.file != nil {
		st.file.Close()
	}
	*st = stage{}
}

// Put implements store.Store.
func (s *Store) Put(ctx context.Context, key string, ifVersion store.Version, parts ...[]byte) (version store.Version, err error) {
	defer store.Annotate(&err, "put", key)
	err = s.edit(ctx, key, ifVersion, func() (err error) {
		if err := s.checkName(key); err != nil {
			return err
		}
		if s.stage.file == nil {
			if s.stage.file, err = scratch.Create(s.options.Scratch); err != nil {
				return err
			}
		}
		c, err := s.stage.append(parts)
		if err == nil {
			s.record(key, c, ifVersion)
			version = c.info.Version
		}
		return err
	})
	return version, err
}

// checkName refuses a key that would not be found again under its name.
func (s *Store) checkName(key string) error {
	name := s.archive.top + key
	if !utf8.ValidString(name) || len(name) > math.MaxUint16 || strings.HasPrefix(name, macLitter) {
		return fmt.Errorf("%w in a zip file", store.ErrBadKey)
	}
	return nil
}

// Delete implements store.Store.
func (s *Store) Delete(ctx context.Context, key string, ifVersion store.Version) (err error) {
	defer store.Annotate(&err, "delete", key)
	return s.edit(ctx, key, ifVersion, func() error {
		if s.find(key).Version != store.Absent {
			s.record(key, change{info: store.Info{Version: store.Absent}}, ifVersion)
		}
		return nil
	})
}

// DeletePrefix implements store.Store.
func (s *Store) DeletePrefix(ctx context.Context, prefix string) (err error) {
	defer store.Annotate(&err, "delete under", prefix)
	return s.edit(ctx, prefix, store.Any, func() error {
		for _, key := range s.keysUnder(prefix) {
			s.record(key, change{info: store.Info{Version: store.Absent}}, store.Any)
		}
		return nil
	})
}

// edit calls apply, as the only writer, if the condition holds for key.
func (s *Store) edit(ctx context.Context, key string, ifVersion store.Version, apply func() error) error {
	if !s.options.Writable {
		return store.ErrReadOnly
	}
	if err := store.CheckKey(key); err != nil {
		return err
	}
	s.writing.Lock()
	defer s.writing.Unlock()
	if ifVersion != store.Any {
		if err := s.takeLease(ctx); err != nil {
			return err
		}
		defer s.idleLease()
	}
	if err := s.refresh(); err != nil {
		return err
	}
	if err := ifVersion.Check(s.find(key).Version); err != nil {
		return err
	}
	return apply()
}

func (s *Store) record(key string, c change, ifVersion store.Version) {
	s.mu.Lock()
	defer s.mu.Unlock()
	earlier, staged := s.stage.changes[key]
	c.info.Modified = time.Now()
	c.derived = ifVersion != store.Any && (!staged || earlier.derived)
	if s.stage.changes == nil {
		s.stage.changes = map[string]change{}
	}
	s.stage.changes[key] = c
}
