package writeback

import (
	"slices"
	"testing"
)

func TestSetAgreesWithBooleans(t *testing.T) {
	var bitmaps, lists int
	for seed := range 300 {
		rng := seeded(seed)
		size := 1 + rng.Int64N(3000)
		s, model := set{size: size}, make([]bool, size)
		longest := 1 + rng.Int64N(1+size>>rng.IntN(10))
		for range 60 {
			lo := rng.Int64N(size)
			hi := min(lo+rng.Int64N(longest+1), size)
			s.add(lo, hi)
			for i := lo; i < hi; i++ {
				model[i] = true
			}
			lo = rng.Int64N(size)
			checkSet(t, &s, model, lo, lo+rng.Int64N(size-lo+1))
		}
		if s.bitmap != nil {
			bitmaps++
		} else {
			lists++
		}
	}
	if bitmaps == 0 || lists == 0 {
		t.Errorf("tried %d bitmaps and %d lists, want both", bitmaps, lists)
	}
}

func checkSet(t *testing.T, s *set, model []bool, lo, hi int64) {
	t.Helper()
	want := map[bool][]span{}
	for i := lo; i < hi; i++ {
		if spans := want[model[i]]; i > lo && model[i] == model[i-1] {
			spans[len(spans)-1].hi++
		} else {
			want[model[i]] = append(spans, span{i, i + 1})
		}
	}
	for _, member := range []bool{true, false} {
		var got []span
		for from, to := range s.stretches(lo, hi, member) {
			got = append(got, span{from, to})
		}
		if !slices.Equal(got, want[member]) {
			t.Fatalf("stretches(%d, %d, %v) = %v, want %v", lo, hi, member, got, want[member])
		}
	}
	if s.covers(lo, hi) != (want[false] == nil) || s.overlaps(lo, hi) != (want[true] != nil) {
		t.Fatalf("covers or overlaps (%d, %d) disagrees with %v", lo, hi, want)
	}
	count := len(slices.DeleteFunc(slices.Clone(model), func(member bool) bool { return !member }))
	if s.count != int64(count) {
		t.Fatalf("count = %d, want %d", s.count, count)
	}
}

func TestStridedSetCostsAnEighth(t *testing.T) {
	s := set{size: 1 << 20}
	for i := int64(0); i < s.size; i += 2 {
		s.add(i, i+1)
	}
	if s.memory() != s.size/8 {
		t.Errorf("memory = %d, want %d", s.memory(), s.size/8)
	}
}
