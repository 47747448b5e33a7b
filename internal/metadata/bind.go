package metadata

import (
	"cmp"
	"fmt"

	"github.com/zarrfs/zarrfs/internal/chain"
	"github.com/zarrfs/zarrfs/internal/dtype"
	"github.com/zarrfs/zarrfs/internal/grid"
)

// declaration is an array as either format declares it.
type declaration struct {
	shape []int64
	runs  [][]grid.Run // the sizes of stored objects along each axis
	typ   dtype.Type   // with the byte order that v2 declares
	fill  any
	keys  keyEncoding
	names any // of the dimensions
	// codecs is all that decides how an object is encoded, as parsed.
	codecs any
	chain  func(chain.Element) (*chain.Chain, error)
}

func regularRuns(chunk []int64) [][]grid.Run {
	runs := make([][]grid.Run, len(chunk))
	for i, size := range chunk {
		runs[i] = []grid.Run{{Size: size, Count: grid.MaxProduct}}
	}
	return runs
}

// bind validates a declaration into m.Array, and completes the summary. refusal
// is what was found wrong while reading it, which leaves the rest worth showing.
func (m *Metadata) bind(d declaration, refusal error) (err error) {
	d.fill = respellFill(d.fill, d.typ)
	a := &Array{Format: m.Format, Shape: d.shape, Type: d.typ.WithOrder(false), FillIsNull: d.fill == nil, keys: d.keys}
	m.Summary.Shape = d.shape
	m.nameDimensions(a, d.names)
	if d.typ.Kind != 0 {
		m.Summary.DType = a.Type.V2()
		if a.Fill, err = d.typ.ParseFill(strict(d.fill)); err != nil {
			err = fmt.Errorf("fill_value: %w", err)
		} else if !a.FillIsNull {
			m.Summary.FillValue = a.Type.FillJSON(a.Fill, 2)
		}
	}
	if err := cmp.Or(refusal, err); err != nil {
		return err
	}
	if a.Objects, err = grid.Rectilinear(d.shape, d.runs); err != nil {
		return err
	}
	if a.Codec, err = d.chain(chain.Element{Type: d.typ, Fill: a.Fill, Rank: len(d.shape)}); err != nil {
		return err
	}
	m.describeCodecs(a.Codec)
	if err := a.divideShards(d.runs); err != nil {
		return err
	}
	a.layout = fmt.Sprint(d.runs, d.typ, canonical(d.codecs))
	m.Array = a
	return a.checkSizes()
}

// nameDimensions ignores names that do not fit the shape: no byte depends on them.
func (m *Metadata) nameDimensions(a *Array, v any) {
	items, ok := v.([]any)
	if !ok || len(items) != len(a.Shape) {
		return
	}
	a.DimensionNames, m.Summary.DimensionNames = make([]string, len(items)), make([]*string, len(items))
	for i, item := range items {
		if name, ok := item.(string); ok {
			a.DimensionNames[i], m.Summary.DimensionNames[i] = name, &name
		}
	}
}

func (m *Metadata) describeCodecs(chain *chain.Chain) {
	m.Summary.Codecs = append([]string{}, chain.Names()...)
	if chain.Sharding() != nil {
		m.Summary.Shards = m.Summary.Chunks
	}
	for chain != nil && chain.Sharding() != nil {
		m.Summary.Chunks, chain = chain.Sharding().ChunkShape, chain.Sharding().Inner
	}
}

// divideShards sets the grid of chunks, and narrows the codec to one of them.
func (a *Array) divideShards(runs [][]grid.Run) (err error) {
	a.Chunks = a.Objects
	sharding := a.Codec.Sharding()
	if sharding == nil {
		return nil
	}
	chunks, err := grid.Regular(a.Shape, sharding.ChunkShape)
	if err != nil {
		return fmt.Errorf("inner chunks: %w", err)
	}
	counts := make([]int64, len(runs))
	for i, inner := range sharding.ChunkShape {
		for _, r := range runs[i] {
			if inner == 0 || r.Size%inner != 0 {
				return fmt.Errorf("axis %d: the inner chunk size %d does not divide the shard size %d", i, inner, r.Size)
			}
		}
		counts[i] = a.Objects.Largest()[i] / max(inner, 1)
	}
	if n := grid.Volume(counts); n > chain.MaxShardChunks {
		return fmt.Errorf("a shard holds %d chunks, above the limit of %d", n, chain.MaxShardChunks)
	}
	if sharding.Inner != nil {
		a.Chunks, a.Codec, a.Sharding = chunks, sharding.Inner, sharding
	}
	return nil
}

func (a *Array) checkSizes() error {
	width := a.Type.Size
	if a.Type.IsVariable() {
		width = 4 // each item's length
	}
	if _, err := grid.Product(append([]int64{width}, a.Shape...)...); err != nil {
		return fmt.Errorf("an array of shape %v and type %.60s: %w bytes", a.Shape, a.Type, err)
	}
	if grid.Volume(a.Chunks.Largest()) > chain.MaxChunkSize/width {
		return fmt.Errorf("a chunk of shape %v and type %.60s exceeds the limit of %d GiB",
			a.Chunks.Largest(), a.Type, chain.MaxChunkSize>>30)
	}
	if _, err := grid.Product(append([]int64{width}, a.Objects.Largest()...)...); err != nil {
		return fmt.Errorf("a shard of shape %v: %w bytes", a.Objects.Largest(), err)
	}
	return nil
}
