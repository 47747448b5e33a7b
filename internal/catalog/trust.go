package catalog

import (
	"context"
	"time"
)

// One call of a file system asks the catalog many things, some of them twice. Its
// context says when it began, and how much older an answer may be. An answer from
// after that moment always serves, so the store is asked once however slow it is.

// slack is how much older than its call an answer may be.
type slack uint8

const (
	lifetimeOrTTL slack = iota
	onlyTTL
	none
)

type call struct {
	began time.Time
	slack slack
}

type callKey struct{}

// Recent begins a call whose nodes and listings may be a moment old.
func (c *Catalog) Recent(ctx context.Context) context.Context {
	this, _ := c.callOf(ctx)
	return context.WithValue(ctx, callKey{}, call{this.began, lifetimeOrTTL})
}

// Since begins a call whose answers are no older than a given time, or within the TTL.
func (*Catalog) Since(ctx context.Context, t time.Time) context.Context {
	return context.WithValue(ctx, callKey{}, call{t, onlyTTL})
}

// Fresh begins a call that changes the store, and so trusts no earlier answer.
func (c *Catalog) Fresh(ctx context.Context) context.Context {
	return context.WithValue(ctx, callKey{}, call{c.now(), none})
}

// callOf reports whether the context has a call. If not, one begins now.
func (c *Catalog) callOf(ctx context.Context) (call, bool) {
	if this, ok := ctx.Value(callKey{}).(call); ok {
		return this, true
	}
	return call{began: c.now()}, false
}

// trusts reports whether an entry, which may be nil, serves a call.
func (c *Catalog) trusts(ctx context.Context, e *entry, lifetime time.Duration) bool {
	if e == nil {
		return false
	}
	this, _ := c.callOf(ctx)
	age := this.began.Sub(e.asOf)
	return age < 0 || this.slack == lifetimeOrTTL && age < lifetime || this.slack != none && c.withinTTL(e)
}

// withinTTL is false of all that was known before a change of ours. A new or deleted
// node alters the listings and plain directories above it, and a failure leaves doubt.
func (c *Catalog) withinTTL(e *entry) bool {
	return c.TTL > 0 && c.now().Sub(e.asOf) < c.TTL && !c.predatesChange(e)
}

func (c *Catalog) predatesChange(e *entry) bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	return !e.asOf.After(c.changed)
}

// noteChange follows each attempt to create or delete a node.
func (c *Catalog) noteChange() {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.changed = c.now()
}

// lifetime is how long a node's entry is trusted without a TTL. Absence is trusted least,
// so that an array that another writer has just made is found.
func (c *Catalog) lifetime(e *entry) time.Duration {
	switch {
	case c.remote && e.node != nil:
		return remoteLifetime
	case c.remote || e.node != nil:
		return time.Second
	}
	return 0
}
