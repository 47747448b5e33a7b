package lru

import (
	"math/rand/v2"
	"slices"
	"testing"
)

func TestAgainstAList(t *testing.T) {
	const maxWeight, maxLen = 20, 5
	type entry struct {
		key, value int
		weight     int64
	}
	var model []entry // oldest first
	weight := func() (sum int64) {
		for _, e := range model {
			sum += e.weight
		}
		return sum
	}
	c, rng := New[int, int](maxWeight, maxLen), rand.New(rand.NewPCG(1, 2))
	for step := range 5000 {
		key := rng.IntN(10)
		var got, want []int
		var old entry
		i := slices.IndexFunc(model, func(e entry) bool { return e.key == key })
		if i >= 0 {
			old = model[i]
			model, want = slices.Delete(model, i, i+1), []int{old.value}
		}
		switch rng.IntN(4) {
		case 0:
			if value, ok := c.Get(key); ok {
				got, model = []int{value}, append(model, old)
			}
		case 1:
			if value, ok := c.Remove(key); ok {
				got = []int{value}
			}
		default:
			e := entry{key, step, rng.Int64N(5) * rng.Int64N(7)}
			got, model = c.Add(key, e.value, e.weight), append(model, e)
			for len(model) > 1 && (weight() > maxWeight || len(model) > maxLen) {
				want, model = append(want, model[0].value), model[1:]
			}
		}
		if !slices.Equal(got, want) || c.Len() != len(model) || c.weight != weight() {
			t.Fatalf("step %d: got %v, want %v; %d entries weigh %d, want %v", step, got, want, c.Len(), c.weight, model)
		}
	}
	if dropped := c.Purge(); len(dropped) != len(model) || c.Len() != 0 || c.weight != 0 {
		t.Errorf("Purge dropped %v of %v", dropped, model)
	}
}
