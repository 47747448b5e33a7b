package chain

import (
	"encoding/json"
	"fmt"
	"slices"
)

// reshapeStage gives a chunk the axes of an image, or the few that zfp takes. No element moves.
type reshapeStage struct {
	unwritable
	axes []reshapedAxis
}

// reshapedAxis is as long as the product of a size and of some of the given axes.
type reshapedAxis struct {
	size  int64 // or -1, for whatever is left
	given []int
}

func (b *binder) reshape(p *params) error {
	const maxAxes = 32
	p.require("shape")
	var s reshapeStage
	next := 0
	for _, raw := range param[[]json.RawMessage](p, "shape", nil) {
		a := reshapedAxis{size: 1}
		valid := json.Unmarshal(raw, &a.size) == nil || json.Unmarshal(raw, &a.given) == nil
		for _, axis := range a.given {
			valid, next = valid && axis >= next && axis < b.Rank, axis+1
		}
		if !valid || a.size < 1 && a.size != -1 || len(s.axes) == maxAxes {
			p.reject("shape")
			return nil
		}
		s.axes = append(s.axes, a)
	}
	b.add(s)
	b.Rank, b.reshaped = len(s.axes), true
	return nil
}

func (s reshapeStage) encodedForm(f form) (form, error) {
	shape, count := make([]int64, len(s.axes)), product(1, f.shape, MaxChunkSize)
	for i, a := range s.axes {
		shape[i] = a.size
		for _, axis := range a.given {
			shape[i] *= f.shape[axis]
		}
	}
	if free := slices.Index(shape, -1); free >= 0 {
		shape[free] = 1
		shape[free] = count / max(1, product(1, shape, MaxChunkSize))
	}
	if product(1, shape, MaxChunkSize) != count {
		return f, fmt.Errorf("cannot give a chunk of shape %v the shape %v", f.shape, shape)
	}
	f.shape = shape
	return f, nil
}

func (reshapeStage) unwrap(src []byte) ([]byte, error) { return src, nil }
