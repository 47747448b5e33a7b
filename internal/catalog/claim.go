package catalog

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"regexp"
	"slices"
	"sync"
	"time"

	"github.com/zarrfs/zarrfs/internal/store"
)

// Chunks with no metadata are either an array in the making, the remains of a
// crash, or somebody's only copy. A claim tells which:
//
//  1. Before it writes a new array's first chunk, or removes an old one's
//     metadata, a catalog puts a claim under the path, if there is none.
//  2. It renews the claim while it works, and removes it last.
//  3. A claim is stale once its process is known to be dead or its lease has run
//     out. Only the taker of a stale claim may remove the chunks beside it.
const (
	claimName = ".zarrfs-claim"
	// claimLease allows for many failed renewals and for clocks that disagree.
	claimLease   = 10 * time.Minute
	claimRenewal = time.Minute
	maxClaimSize = 4 << 10
)

var errClaimLost = errors.New("another writer has taken the path")

func isClaim(e store.Entry) bool { return e.Name == claimName }

// claimRecord is the content of a claim.
type claimRecord struct {
	Catalog string    `json:"owner"`
	Process process   `json:"process"`
	Renewed time.Time `json:"renewed"`
}

// claim is a held path. Its holder ends it with release or abandon.
type claim struct {
	catalog *Catalog
	path    string

	mu      sync.Mutex
	renewal *time.Timer // nil once ended
}

// readClaim returns the version store.Absent if there is none. One that cannot
// be parsed is as good as expired.
func (c *Catalog) readClaim(ctx context.Context, path string) (r claimRecord, _ store.Version, _ error) {
	text, info, err := c.store.Get(ctx, store.Join(path, claimName), store.Request{Limit: maxClaimSize})
	if c.isAbsent(ctx, err) {
		return r, store.Absent, nil
	}
	if json.Unmarshal(text, &r) != nil {
		r = claimRecord{}
	}
	return r, info.Version, err
}

func (c *Catalog) writeClaim(ctx context.Context, path string, over store.Version) error {
	text, err := json.Marshal(claimRecord{Catalog: c.id, Process: thisProcess(), Renewed: c.now()})
	if err == nil {
		_, err = c.store.Put(ctx, store.Join(path, claimName), over, text)
	}
	return err
}

// setClaimed reports whether it changed anything.
func (c *Catalog) setClaimed(path string, claimed bool) bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	was := c.claimed[path]
	if delete(c.claimed, path); claimed {
		c.claimed[path] = true
	}
	return was != claimed
}

// claim takes a path, or fails with ErrExists if someone is at work there.
func (c *Catalog) claim(ctx context.Context, path string) (_ *claim, err error) {
	busy := fmt.Errorf("%q %w: it is being created or deleted", path, ErrExists)
	if !c.setClaimed(path, true) {
		return nil, busy
	}
	defer func() { c.setClaimed(path, err == nil) }()
	r, version, err := c.readClaim(ctx, path)
	if err != nil {
		return nil, err
	}
	if left := claimLease - c.now().Sub(r.Renewed); left > 0 && r.Catalog != c.id && !r.Process.isDead() {
		return nil, fmt.Errorf("%w by process %d on %q; if that has died, the name is free in %s",
			busy, r.Process.ID, r.Process.Host, left.Round(time.Second))
	}
	if err := c.writeClaim(ctx, path, version); errors.Is(err, store.ErrChanged) {
		return nil, busy
	} else if err != nil {
		return nil, err
	}
	held := &claim{catalog: c, path: path}
	held.mu.Lock()
	defer held.mu.Unlock()
	held.renewal = time.AfterFunc(claimRenewal, held.keepAlive)
	return held, nil
}

func (h *claim) keepAlive() {
	if err := h.renew(context.Background()); err != nil && !errors.Is(err, errClaimLost) {
		h.catalog.log.Warn("cannot renew the claim on a new array", "path", h.path, "error", err)
	}
}

// version returns that of the stored claim, if it is still ours. The caller holds h.mu.
func (h *claim) version(ctx context.Context) (store.Version, error) {
	r, version, err := h.catalog.readClaim(ctx, h.path)
	if err == nil && (h.renewal == nil || r.Catalog != h.catalog.id) {
		err = fmt.Errorf("%q %w: %w", h.path, ErrExists, errClaimLost)
	}
	return version, err
}

// check proves that the path is ours. It writes nothing, so it works on a full disk.
func (h *claim) check(ctx context.Context) error {
	h.mu.Lock()
	defer h.mu.Unlock()
	_, err := h.version(ctx)
	return err
}

// renew proves that the path has been ours all along, and keeps it for a lease.
func (h *claim) renew(ctx context.Context) error {
	h.mu.Lock()
	defer h.mu.Unlock()
	version, err := h.version(ctx)
	if !errors.Is(err, errClaimLost) && h.renewal != nil {
		h.renewal.Reset(claimRenewal)
	}
	if err != nil {
		return err
	}
	return h.catalog.writeClaim(ctx, h.path, version)
}

// release removes the claim if it is still ours, and its directory if nothing
// else is there. After a failure it may be called again.
func (h *claim) release(ctx context.Context, vacant bool) error {
	h.mu.Lock()
	defer h.mu.Unlock()
	_, err := h.version(ctx)
	switch s := h.catalog.store; {
	case errors.Is(err, errClaimLost):
		err = nil
	case err != nil:
	case vacant && h.path != "":
		err = s.DeletePrefix(ctx, h.path)
	default:
		err = s.Delete(ctx, store.Join(h.path, claimName), store.Any)
	}
	if err == nil {
		h.end()
	}
	return err
}

// abandon leaves the claim, unless it was released, to go stale: the next taker
// then clears up.
func (h *claim) abandon() {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.end()
}

func (h *claim) end() {
	if h.renewal != nil {
		h.renewal.Stop()
		h.renewal = nil
		h.catalog.setClaimed(h.path, false)
	}
}

// chunkName matches the first part of a chunk's key, in any key encoding.
var chunkName = regexp.MustCompile(`^(c|\d+)(\.\d+)*$`)

// isArrayPart reports whether an entry could belong to an array beside it.
func isArrayPart(e store.Entry) bool {
	return chunkName.MatchString(e.Name) || store.IsMetadata(e.Name)
}

// partialName matches what zarr-python writes an object to, before it renames it.
var partialName = regexp.MustCompile(`\.[0-9a-f]{8}(-?[0-9a-f]{4}){4}[0-9a-f]{8}\.partial$`)

// isDebris reports whether an entry is what a writer that was killed has left.
func isDebris(e store.Entry) bool { return !e.IsDir && partialName.MatchString(e.Name) }

// removeLeftovers removes what an array that is not there has left under the path, and
// reports whether only the claim remains. Anything else that people keep there
// stays. If the path does hold a node, removeLeftovers fails with ErrExists.
func (h *claim) removeLeftovers(ctx context.Context) (vacant bool, err error) {
	s := h.catalog.store
	entries, err := s.List(ctx, h.path)
	if err != nil {
		return false, err
	}
	if slices.ContainsFunc(entries, func(e store.Entry) bool { return slices.Contains(nodeDocuments[:3], e.Name) }) {
		return false, exists(h.path)
	}
	err = each(ctx, len(entries), func(ctx context.Context, i int) error {
		switch e := entries[i]; {
		case !isArrayPart(e) && !isDebris(e):
			return nil
		case e.IsDir:
			return s.DeletePrefix(ctx, store.Join(h.path, e.Name))
		default:
			return s.Delete(ctx, store.Join(h.path, e.Name), store.Any)
		}
	})
	return !slices.ContainsFunc(entries, func(e store.Entry) bool { return !isArrayPart(e) && !isDebris(e) && !isClaim(e) }), err
}

// vacate clears the path, unless it holds a node, and ends the claim.
func (h *claim) vacate(ctx context.Context) error {
	defer h.abandon()
	vacant, err := h.removeLeftovers(ctx)
	if err != nil && !errors.Is(err, ErrExists) {
		return err
	}
	return h.release(ctx, vacant)
}
