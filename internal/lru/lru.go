// Package lru is a cache whose entries have weights. golang-lru keeps the order.
package lru

import (
	"math"

	"github.com/hashicorp/golang-lru/v2/simplelru"
)

// Cache is bounded in weight and in entries, but the newest entry always stays.
// It has no lock: its owners all have more to guard. Peek, Oldest and Len only read.
type Cache[K comparable, V any] struct {
	order             *simplelru.LRU[K, weighed[V]]
	weight, maxWeight int64
	maxLen            int
}

type weighed[V any] struct {
	value  V
	weight int64
}

// New returns an empty Cache.
func New[K comparable, V any](maxWeight int64, maxLen int) *Cache[K, V] {
	order, _ := simplelru.NewLRU[K, weighed[V]](math.MaxInt, nil) // It fails only for a size below one.
	return &Cache[K, V]{order: order, maxWeight: maxWeight, maxLen: maxLen}
}

// Add makes an entry the newest, and returns the values that it replaced or pushed out.
func (c *Cache[K, V]) Add(key K, value V, weight int64) (dropped []V) {
	if old, ok := c.Remove(key); ok {
		dropped = append(dropped, old)
	}
	c.order.Add(key, weighed[V]{value, weight})
	for c.weight += weight; c.Len() > 1 && (c.weight > c.maxWeight || c.Len() > c.maxLen); {
		_, old, _ := c.order.RemoveOldest()
		c.weight -= old.weight
		dropped = append(dropped, old.value)
	}
	return dropped
}

// Get returns a key's value, and makes it the newest.
func (c *Cache[K, V]) Get(key K) (V, bool) {
	e, ok := c.order.Get(key)
	return e.value, ok
}

// Peek is Get without a change of order.
func (c *Cache[K, V]) Peek(key K) (V, bool) {
	e, ok := c.order.Peek(key)
	return e.value, ok
}

// Oldest returns the entry that would be pushed out next.
func (c *Cache[K, V]) Oldest() (K, V, bool) {
	key, e, ok := c.order.GetOldest()
	return key, e.value, ok
}

// Remove returns the value that the key had.
func (c *Cache[K, V]) Remove(key K) (V, bool) {
	e, ok := c.order.Peek(key)
	if ok {
		c.order.Remove(key)
		c.weight -= e.weight
	}
	return e.value, ok
}

// Purge removes every entry, and returns the values, oldest first.
func (c *Cache[K, V]) Purge() (dropped []V) {
	for _, e := range c.order.Values() {
		dropped = append(dropped, e.value)
	}
	c.order.Purge()
	c.weight = 0
	return dropped
}

// Len returns the number of entries.
func (c *Cache[K, V]) Len() int { return c.order.Len() }
