package catalog

import (
	"context"
	"slices"
	"time"

	"github.com/zarrfs/zarrfs/internal/metadata"
)

// After a listing, "ls -l" looks up every file in it, one at a time. That asks two
// things about temp.npy: whether a group has that name, which is most of the cost even
// on a local disk, and what temp is. The listing has answered both, so it is trusted
// for about as long as such a command takes. Other names still go to the store, so a
// new array is found at once.

// These are generous guesses.
const (
	// What looking up one array's files takes.
	remoteTimePerChild, localTimePerChild = 3 * time.Millisecond, 2 * time.Millisecond
	// maxAbsence is the longest that a listing hides a group that another program makes.
	maxAbsence = time.Minute
)

// listing is what Children found in a group.
type listing struct {
	paths []string // sorted
	ended time.Time
}

func (l listing) has(path string) bool {
	_, found := slices.BinarySearch(l.paths, path)
	return found
}

// noteListing remembers a group's children, which it began to look for at asOf.
// A listing in force stays, since the children may have rested on it.
func (c *Catalog) noteListing(ctx context.Context, group string, children []*Node, asOf time.Time) {
	if c.listingInForce(ctx, group) != nil {
		return
	}
	l := listing{ended: c.now()}
	for _, n := range children {
		l.paths = append(l.paths, n.Path)
	}
	c.cache.put(key{listingKey, group}, entry{asOf: asOf, listing: l, weight: weigh(l.paths)})
}

func weigh(paths []string) (weight int64) {
	for _, p := range paths {
		weight += int64(len(p)) + 32
	}
	return weight
}

// listingInForce returns a remote group's listing if a call from Recent may rest on it, or nil.
func (c *Catalog) listingInForce(ctx context.Context, group string) *entry {
	this, begun := c.callOf(ctx)
	if !c.remote || !begun || this.slack != lifetimeOrTTL {
		return nil
	}
	l := c.cache.get(key{listingKey, group})
	if l == nil || this.began.Sub(l.listing.ended) > remoteLifetime+time.Duration(len(l.listing.paths))*remoteTimePerChild {
		return nil
	}
	return l
}

// isListed reports whether a listing in force supports a node's entry.
func (c *Catalog) isListed(ctx context.Context, path string, e *entry) bool {
	l := c.listingInForce(ctx, metadata.Parent(path))
	return l != nil && e.node != nil && l.listing.has(path) && l.asOf.Sub(e.asOf) < remoteLifetime
}

// RulesOutGroup reports whether a recent listing found no group or plain directory at
// a path, and none has been seen there since. It does no I/O.
func (c *Catalog) RulesOutGroup(path string) bool {
	l, lifetime := c.cache.get(key{listingKey, metadata.Parent(path)}), maxAbsence
	if l == nil {
		return false
	}
	if !c.remote {
		lifetime = min(lifetime, time.Duration(len(l.listing.paths))*localTimePerChild)
	}
	if c.now().Sub(l.listing.ended) >= lifetime && !c.withinTTL(l) {
		return false
	}
	if e := c.cache.get(key{nodeKey, path}); e != nil && e.node != nil {
		return e.node.IsArray
	}
	return !l.listing.has(path)
}
