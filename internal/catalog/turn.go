package catalog

import (
	"context"
	"crypto/rand"
	"encoding/json"
	"errors"
	"fmt"
	mathrand "math/rand/v2"
	"slices"
	"sync"
	"time"

	"github.com/zarrfs/zarrfs/internal/metadata"
	"github.com/zarrfs/zarrfs/internal/store"
)

const (
	turnRenewal = 3 * time.Second
	// turnLease is for how long a waiter watches a claim go unrenewed before it takes it.
	// That needs no clocks to agree, and can be short because the loser is fenced off.
	turnLease = 15 * time.Second
	// turnPatience is for how long one holder is waited for.
	turnPatience                  = 30 * time.Second
	firstTurnPause, lastTurnPause = time.Millisecond, 100 * time.Millisecond
)

var (
	// ErrBusy means that another writer did not give up its claim on an array in time.
	ErrBusy = errors.New("another writer is at work on the array")
	// ErrTurnLost means that another writer took a Turn's holder for dead.
	ErrTurnLost = errors.New("another writer has taken over the array's end")
	// ErrInDoubt means that a put of a new length was sent, and may have happened.
	ErrInDoubt = errors.New("the steps may have been appended: look at the array's length before appending them again")
)

// turnRecord is the content of the claim of an append.
type turnRecord struct {
	claimRecord
	Turn string `json:"turn"` // empty in the claim of a creation or a deletion
}

// Turn is the claim on an array that stands: the sole right to store past its end.
// Package arrays has the protocol. It is safe for concurrent use, until End.
type Turn struct {
	// Inherited means that an earlier Turn did not end cleanly. Its requests may yet arrive.
	Inherited bool

	catalog  *Catalog
	path, id string
	stop     func() // ends the renewals, and waits for them

	mu   sync.Mutex
	held time.Time // when the latest look began that found the claim ours
}

// IsClaimed reports whether a path has a claim, live or stale.
func IsClaimed(ctx context.Context, s store.Store, path string) (bool, error) {
	_, err := s.Stat(ctx, store.Join(path, claimName))
	if errors.Is(err, store.ErrNotFound) {
		return false, nil
	}
	return err == nil, err
}

// TakeTurn waits for the claim on the array at a path. The caller ends the Turn.
func (c *Catalog) TakeTurn(ctx context.Context, path string) (*Turn, error) {
	if err := c.checkWritable(ctx, path); err != nil {
		return nil, err
	}
	t := &Turn{catalog: c, path: path, id: rand.Text()}
	var seen turnRecord
	holderSince, renewalSince := time.Now(), time.Now()
	for pause := firstTurnPause; ; pause = min(2*pause, lastTurnPause) {
		began := time.Now()
		r, version, err := t.read(ctx)
		if err != nil {
			return nil, err
		}
		if r.Turn != seen.Turn {
			holderSince = time.Now()
		}
		if r.Turn != seen.Turn || !r.Renewed.Equal(seen.Renewed) {
			renewalSince = time.Now()
		}
		seen = r
		free := c.now().Sub(r.Renewed) >= claimLease || r.Catalog == c.id || r.Process.isDead() ||
			r.Turn != "" && began.Sub(renewalSince) >= turnLease
		if free && c.setClaimed(path, true) {
			if err = t.write(ctx, version, c.now()); err == nil {
				t.Inherited = version != store.Absent
				t.keepAlive()
				return t, nil
			}
			if c.setClaimed(path, false); !errors.Is(err, store.ErrChanged) {
				return nil, err
			}
		} else if began.Sub(holderSince) >= turnPatience {
			return nil, fmt.Errorf("%w: process %d on %q", ErrBusy, r.Process.ID, r.Process.Host)
		}
		select {
		case <-time.After(pause/2 + mathrand.N(pause/2)):
		case <-ctx.Done():
			return nil, ctx.Err()
		}
	}
}

// read is readClaim with the Turn's name.
func (t *Turn) read(ctx context.Context) (r turnRecord, _ store.Version, _ error) {
	text, info, err := t.catalog.store.Get(ctx, store.Join(t.path, claimName), store.Request{Limit: maxClaimSize})
	if t.catalog.isAbsent(ctx, err) {
		return r, store.Absent, nil
	}
	if json.Unmarshal(text, &r) != nil {
		r = turnRecord{}
	}
	return r, info.Version, err
}

func (t *Turn) write(ctx context.Context, over store.Version, renewed time.Time) error {
	text, err := json.Marshal(turnRecord{claimRecord{Catalog: t.catalog.id, Process: thisProcess(), Renewed: renewed}, t.id})
	if err == nil {
		_, err = t.catalog.store.Put(ctx, store.Join(t.path, claimName), over, text)
	}
	return err
}

// version returns that of the stored claim, if it is still ours.
func (t *Turn) version(ctx context.Context) (store.Version, error) {
	r, version, err := t.read(ctx)
	if err == nil && r.Turn != t.id {
		err = ErrTurnLost
	}
	return version, err
}

func (t *Turn) keepAlive() {
	done := make(chan struct{})
	var renewing sync.WaitGroup
	t.stop = func() { close(done); renewing.Wait() }
	renewing.Go(func() {
		for ctx := context.Background(); ; {
			select {
			case <-done:
				return
			case <-time.After(turnRenewal):
			}
			if version, err := t.version(ctx); err == nil {
				_ = t.write(ctx, version, t.catalog.now()) // If that costs the Turn, Check tells.
			}
		}
	})
}

// Check returns nil once a look that began after the given time has found the claim ours.
// Concurrent callers share looks.
func (t *Turn) Check(ctx context.Context, after time.Time) error {
	t.mu.Lock()
	defer t.mu.Unlock()
	if after.IsZero() || t.held.After(after) {
		return nil
	}
	began := time.Now()
	if _, err := t.version(ctx); err != nil {
		return err
	}
	t.held = began
	return nil
}

// unchanged refuses metadata that has not the shape and layout of was.
func (t *Turn) unchanged(m metadata.Metadata, was *metadata.Array) error {
	if m.Array == nil || !m.Array.SameLayout(was) || !slices.Equal(m.Array.Shape, was.Shape) {
		return ErrArrayChanged
	}
	return nil
}

// Prepare returns the metadata that SetLength will store, or a SpecError if the array cannot
// have that length. It also sees to it that no earlier Turn's SetLength can still succeed.
func (t *Turn) Prepare(ctx context.Context, was *metadata.Array, length int64) (next *metadata.Array, err error) {
	c := t.catalog
	_, err = c.rewrite(ctx, t.path, func(texts metadata.Texts, m metadata.Metadata) error {
		if err := t.unchanged(m, was); err != nil {
			return err
		}
		longer := describedBy(texts).texts()
		longer.SetLength(length)
		parsed := c.parse(describedBy(longer))
		if next = parsed.Array; next == nil {
			return SpecError{parsed.Err}
		}
		if !next.SameLayout(was) {
			return SpecError{errors.New("its chunk sizes would differ")}
		}
		for _, name := range []string{metadata.NodeV3, metadata.ArrayV2} {
			if t.Inherited && texts[name] != nil {
				texts[name] = append(slices.Clip(texts[name]), '\n') // other bytes, and so another version
			}
		}
		return nil
	})
	return next, err
}

// SetLength makes the chunks durable, and then lengthens the array on condition that it is
// as it was and that the Turn is still held.
func (t *Turn) SetLength(ctx context.Context, was *metadata.Array, length int64) error {
	if err := t.catalog.store.Sync(ctx); err != nil {
		return err
	}
	sent := false
	_, err := t.catalog.edit(ctx, t.path, func(texts metadata.Texts, m metadata.Metadata) error {
		if err := t.unchanged(m, was); err != nil {
			return err
		}
		if err := t.Check(ctx, time.Now()); err != nil {
			return err
		}
		texts.SetLength(length)
		sent = true
		return nil
	})
	if err != nil && sent {
		return fmt.Errorf("%w; %w", err, ErrInDoubt)
	}
	return err
}

// End gives the claim up. Unless the end is clean, the claim stays, expired, so that the
// next Turn is Inherited. So does one that cannot be changed, once it has gone stale.
func (t *Turn) End(ctx context.Context, clean bool) {
	c := t.catalog
	t.stop()
	defer c.setClaimed(t.path, false)
	version, err := t.version(ctx)
	switch key := store.Join(t.path, claimName); {
	case err != nil:
	case !clean:
		err = t.write(ctx, version, time.Time{})
	default:
		if err = c.store.Delete(ctx, key, version); errors.Is(err, store.ErrUnsafeDelete) {
			err = c.store.Delete(ctx, key, store.Any) // At worst a rival loses its Turn.
		}
	}
	if err == nil {
		err = c.store.Sync(ctx)
	}
	if err != nil && !errors.Is(err, ErrTurnLost) && !errors.Is(err, store.ErrChanged) {
		c.log.Warn("cannot give up the claim on an array's end", "path", t.path, "error", err)
	}
}
