package arrays

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"log/slog"
	"os"
	"strings"
	"sync"
	"time"

	"github.com/zarrfs/zarrfs/internal/arrayio"
	"github.com/zarrfs/zarrfs/internal/budget"
	"github.com/zarrfs/zarrfs/internal/catalog"
	"github.com/zarrfs/zarrfs/internal/metadata"
	"github.com/zarrfs/zarrfs/internal/store/consolidated"
	"github.com/zarrfs/zarrfs/internal/store/locate"
	"github.com/zarrfs/zarrfs/internal/writeback"
)

// Options are a user's choices about a store.
type Options struct {
	locate.Options
	TransposedShards metadata.ShardLayout
	Consolidated     bool          // take metadata from the consolidated copy
	TTL              time.Duration // for which the store's answers are trusted
	AllowLossy       bool
	DirtyBytes       int64           // zero chooses a default
	Engine           *arrayio.Engine // nil for one of the Store's own
	Log              *slog.Logger
}

// DefaultScratch avoids /tmp, which is often in RAM.
func DefaultScratch() string {
	const onDisk = "/var/tmp"
	if _, err := os.Stat(onDisk); err != nil || os.Getenv("TMPDIR") != "" {
		return os.TempDir()
	}
	return onDisk
}

// OpenCatalog returns the hierarchy at a location, for work on metadata alone. The
// caller closes its store.
func OpenCatalog(ctx context.Context, location string, o Options) (*catalog.Catalog, error) {
	if o.Consolidated && o.Writable {
		return nil, errors.New("--consolidated cannot go with --rw: a writer must see each array as it is")
	}
	s, err := locate.Open(ctx, location, o.Options)
	if err != nil {
		return nil, err
	}
	if o.Consolidated && !s.Traits().Indexed {
		switch copied, err := consolidated.Open(ctx, s, o.TTL); {
		case s.Traits().Indexed: // That has shown it to be a repository.
		case err != nil:
			return nil, errors.Join(fmt.Errorf("store %q: %w", locate.Redact(location), err), s.Close())
		default:
			s = copied
		}
	}
	c := catalog.New(s, o.Log)
	c.TransposedShards, c.TTL = o.TransposedShards, o.TTL
	return c, nil
}

// Open returns the Store at a location, which then owns every layer under it.
func Open(ctx context.Context, location string, o Options) (_ *Store, err error) {
	wish := budget.Wish{Dirty: o.DirtyBytes, Writable: o.Writable, CacheExists: o.Engine != nil}
	if wish.CacheExists {
		wish.Cache = o.Engine.Config().CacheBytes
	}
	b, err := budget.Plan(wish)
	if err != nil {
		return nil, err
	}
	if o.Engine == nil {
		if o.Engine, err = arrayio.NewEngine(arrayio.Config{Device: arrayio.CPU, CacheBytes: b.Cache, Scratch: o.Scratch, Log: o.Log}); err != nil {
			return nil, err
		}
		defer o.Engine.Close() // The Store's hold outlasts this.
	}
	if err := o.Engine.Hold(); err != nil {
		return nil, err
	}
	o.IndexBytes = b.Index()
	c, err := OpenCatalog(ctx, location, o)
	if err != nil {
		return nil, errors.Join(err, o.Engine.Release())
	}
	c.Admit = b.Admit
	cfg := Config{
		Catalog: c, Engine: o.Engine, Scratch: o.Scratch, AllowLossy: o.AllowLossy, SingleWriter: o.SingleWriter,
		Log: o.Log, Stats: o.Engine.Config().Stats,
	}
	if o.Writable {
		cfg.Writes = writeback.NewPool(writeback.Config{
			DirtyBytes: b.Dirty, AddressBytes: b.DirtyAddresses, Scratch: o.Scratch, Log: o.Log, Stats: cfg.Stats,
		})
	}
	s := New(cfg)
	s.location = locate.Redact(location)
	return s, nil
}

// Location returns what the Store was opened with, without credentials.
func (s *Store) Location() string { return s.location }

// life lets a Store that was opened be closed under its users.
type life struct {
	mu     sync.Mutex
	calls  sync.WaitGroup
	mounts int
	closed bool
	owned  sync.Map // has a *func() for each Own

	ending sync.Once
	err    error // of the end
}

// Begin precedes a call that touches the Store's memory, and End follows it.
func (s *Store) Begin() error { return s.begin(0) }

func (s *Store) begin(mounts int) error {
	s.life.mu.Lock()
	defer s.life.mu.Unlock()
	if s.life.closed {
		return fmt.Errorf("the store: %w", fs.ErrClosed)
	}
	s.life.calls.Add(1)
	s.life.mounts += mounts
	return nil
}

// End follows Begin.
func (s *Store) End() { s.life.calls.Done() }

// await runs the rest of a call. If the context ends first, only Close waits for it.
func (s *Store) await(ctx context.Context, rest func() error) error {
	done := make(chan error, 1)
	s.life.calls.Go(func() { done <- rest() })
	select {
	case err := <-done:
		return err
	case <-ctx.Done():
		return ctx.Err()
	}
}

// Attach is Begin for a mount, which Close would wait for in vain. Detach ends it.
func (s *Store) Attach() (detach func(), err error) {
	if err := s.begin(1); err != nil {
		return nil, err
	}
	return sync.OnceFunc(func() {
		s.life.mu.Lock()
		defer s.life.mu.Unlock()
		s.life.mounts--
		s.End()
	}), nil
}

// Own has Close release something that holds the Store's memory between calls, unless
// the function that it returns has done so. Both are used between Begin and End.
func (s *Store) Own(release func()) (releaseNow func()) {
	s.life.owned.Store(&release, nil)
	return func() {
		if _, owned := s.life.owned.LoadAndDelete(&release); owned {
			release()
		}
	}
}

// Close waits for the calls in progress, commits, and ends every layer of a Store
// that was opened. Its error lists what could not be saved, to every caller.
func (s *Store) Close() error {
	s.life.mu.Lock()
	mounted := s.life.mounts > 0
	s.life.closed = !mounted
	s.life.mu.Unlock()
	if mounted {
		return errors.New("the store is still mounted")
	}
	s.life.ending.Do(func() {
		s.life.calls.Wait()
		for release := range s.life.owned.Range {
			(*release.(*func()))()
		}
		s.life.owned.Clear()
		s.Drain(context.Background())
		s.life.err = s.Stop(true)
		if lost := s.Lost(); len(lost) > 0 {
			s.life.err = errors.Join(errors.New(strings.Join(lost, "\n")), s.life.err)
		}
	})
	return s.life.err
}

// Stop is the end of Close, with no commit. Unless the Store is idle, calls may still
// be using its memory, which then goes with the process.
func (s *Store) Stop(idle bool) (err error) {
	s.GiveUp()
	if idle && s.cfg.Writes != nil {
		s.cfg.Writes.Close()
	}
	if idle {
		err = s.cfg.Engine.Release()
	}
	return errors.Join(err, s.cfg.Catalog.Store().Close())
}
