package mem

import (
	"math/rand/v2"
	"testing"
)

// BenchmarkAcquire looks up the small chunks of one read: recent ones, any that are
// cached, and ones of which half must evict another.
func BenchmarkAcquire(b *testing.B) {
	const size, cached, batch = 4096, 4096, 64
	for name, keys := range map[string]int64{"recent": batch / 2, "cached": cached / 2, "evicting": 2 * cached} {
		b.Run(name, func(b *testing.B) {
			defer func(was bool) { poison = was }(poison)
			poison = false
			arena, err := NewArena(size*cached, false)
			if err != nil {
				b.Fatal(err)
			}
			c, rng := New[int](arena), rand.New(rand.NewPCG(1, 1))
			defer c.Close()
			wanted := make([]Key, batch)
			for b.Loop() {
				for i := range wanted {
					wanted[i].Chunk = rng.Int64N(keys)
				}
				for _, e := range c.Acquire(wanted, func(int, *int) bool { return false }) {
					if e.Claim() {
						c.Finish(e, 0, c.Alloc(size))
					}
					c.Release(e)
				}
			}
		})
	}
}
