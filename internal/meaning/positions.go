package meaning

import (
	"bytes"
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"math"
	"slices"

	"github.com/x448/float16"

	"github.com/zarrfs/zarrfs/internal/dtype"
)

// A coordinate within both limits is read whole, and so may be in any order.
const (
	MaxScanned       = 1 << 18
	MaxScannedChunks = 1024
)

// Positions is where the elements along a dimension lie. A missing one is NaN.
type Positions struct {
	Length int64
	// All is nil if they are many, or follow a formula. At then gives one at a time.
	All []float64
	At  func(i int64) (float64, error)

	isSingle bool    // they are float32
	slack    float64 // by how much computing one may have moved it
}

// Widen returns bounds that take in the positions which would be printed as these bounds.
func (p *Positions) Widen(least, most float64) (float64, float64) {
	if p.isSingle {
		least, most = min(least, float64(float32(least))), max(most, float64(float32(most)))
	}
	return least - p.slack, most + p.slack
}

// IsPlaced reports whether the store says where the dimension's elements lie.
func (d Dimension) IsPlaced() bool { return d.Coordinate != nil || d.Steps != nil }

// CheckPositions says why Positions cannot be had. The array is a coordinate, or its
// dimension has Steps.
func (a *Array) CheckPositions(i int) error {
	switch t := a.Node.Array.Type; {
	case !a.IsCoordinate() && a.Step(i) == 0:
		return errors.New("the grid is rotated, so a position depends on several indices")
	case a.IsCoordinate() && !isNumber(t):
		return fmt.Errorf("its coordinate holds %.60s, not numbers", t.String())
	case a.IsCoordinate() && a.Err != nil:
		return fmt.Errorf("its coordinate cannot be unpacked: %w", a.Err)
	}
	return nil
}

// Positions follows CheckPositions. Those of a coordinate are its values, unpacked.
func (a *Array) Positions(ctx context.Context, r Reader, i int) (*Positions, error) {
	dim := a.Dimensions[i]
	p := &Positions{Length: dim.Length}
	if dim.Length == 0 {
		p.All = []float64{}
		return p, nil
	}
	if !a.IsCoordinate() {
		step := a.Step(i)
		p.At = func(n int64) (float64, error) { return dim.Start + float64(n)*step, nil }
		p.slack = math.Abs(step) * 1e-6
		return p, nil
	}
	t, value := a.Node.Array.Type, a.valueOf()
	if p.isSingle = t.Equal(float32Type); a.Packing != nil && !isFloat(t) {
		p.slack = math.Abs(a.Packing.Scale) / 256 // A float32 scale is that far out at the end of an int16.
	}
	if dim.Length > MaxScanned || a.Node.Array.Chunks.Len() > MaxScannedChunks {
		p.At = func(n int64) (float64, error) {
			element := make([]byte, t.Size)
			err := r.ReadAt(ctx, a.Node, element, n*t.Size)
			return value(element), err
		}
		return p, nil
	}
	elements := make([]byte, a.Node.Array.Size())
	if err := r.ReadAt(ctx, a.Node, elements, 0); err != nil {
		return nil, err
	}
	for element := range slices.Chunk(elements, int(t.Size)) {
		p.All = append(p.All, value(element))
	}
	return p, nil
}

// valueOf returns the function that gives the value of an element of a numeric type.
func (a *Array) valueOf() func(element []byte) float64 {
	t := a.ValueType()
	missing := [][]byte{a.Missing}
	if marks, _ := a.Attributes.Get("missing_value"); marks.Type.Equal(a.Node.Array.Type) {
		const maxMarks = 16
		missing = slices.AppendSeq(missing, slices.Chunk(marks.Numbers[:min(len(marks.Numbers), maxMarks*int(t.Size))], int(t.Size)))
	}
	return func(element []byte) float64 {
		if slices.ContainsFunc(missing, func(mark []byte) bool { return bytes.Equal(mark, element) }) {
			return math.NaN()
		}
		v := numberOf(t, element)
		if a.Packing != nil {
			v = v*a.Packing.Scale + a.Packing.Offset
		}
		return v
	}
}

func numberOf(t dtype.Type, element []byte) float64 {
	var word [8]byte
	copy(word[:], element)
	bits, unused := binary.LittleEndian.Uint64(word[:]), 64-8*t.Size
	switch {
	case t.Kind == dtype.Uint:
		return float64(bits)
	case isTime(t) && int64(bits) == notATime:
		return math.NaN()
	case !isFloat(t):
		return float64(int64(bits) << unused >> unused)
	case t.Kind != dtype.Float: // bfloat16
		return float64(math.Float32frombits(uint32(bits) << 16))
	case t.Size == 2:
		return float64(float16.Frombits(uint16(bits)).Float32())
	case t.Size == 4:
		return float64(math.Float32frombits(uint32(bits)))
	}
	return math.Float64frombits(bits)
}
