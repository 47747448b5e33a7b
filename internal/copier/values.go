package copier

import (
	"bytes"
	"encoding/binary"
	"encoding/json"
	"errors"
	"fmt"
	"slices"

	"github.com/zarrfs/zarrfs/internal/arrayio/fetch"
	"github.com/zarrfs/zarrfs/internal/dtype"
	"github.com/zarrfs/zarrfs/internal/grid"
	"github.com/zarrfs/zarrfs/internal/store"
)

// copyValues is copyBlock for strings and byte strings of any length. Each element is
// held as its JSON text.
func (t *transfer) copyValues(out *output, block grid.Box) error {
	from := t.from.meta
	values := slices.Repeat([][]byte{from.Fill}, int(grid.Volume(block.Shape)))
	for p := range from.Chunks.Cut(1, []grid.Part{{Region: t.from.Locate(block), Bytes: 1}}) {
		encoded, err := t.reader.Stored(t.ctx, p.Chunk)
		if errors.Is(err, store.ErrNotFound) {
			continue
		} else if err != nil {
			return err
		}
		decoded, err := from.Codec.DecodeValues(encoded, from.Chunks.Bounds(p.Chunk).Shape)
		if err != nil {
			object, _ := from.Locate(p.Chunk)
			return fmt.Errorf("%s: chunk %q: %w: %w", t.label, t.from.key(object), fetch.ErrCorrupt, err)
		}
		gatherValues(p, values, decoded)
	}
	t.eachChunk(block, func(chunk int64) error {
		box := t.Array.Chunks.Bounds(chunk)
		own := slices.Repeat([][]byte{t.Array.Fill}, int(grid.Volume(box.Shape)))
		gatherValues(block.Within(box, 1), own, values)
		if !t.Array.FillIsNull && !slices.ContainsFunc(own, func(v []byte) bool { return !bytes.Equal(v, t.Array.Fill) }) {
			return nil
		}
		encoded, err := t.encodeValues(own)
		if err != nil {
			return fmt.Errorf("%s: encoding the chunk at %v: %w", t.label, box.Origin, err)
		}
		return out.add(chunk, encoded)
	})
	return nil
}

func gatherValues(p grid.Piece, to, from [][]byte) {
	for at, place := range p.Runs() {
		copy(to[place:], from[at:at+p.Run])
	}
}

// encodeValues frames the elements as vlen-utf8 and vlen-bytes do, and compresses that.
func (t *transfer) encodeValues(values [][]byte) ([]byte, error) {
	compressors, err := t.compressors()
	framed := binary.LittleEndian.AppendUint32(nil, uint32(len(values)))
	for i := 0; i < len(values) && err == nil; i++ {
		var text string
		var blob []byte
		if t.Array.Type.Kind == dtype.Text {
			err = json.Unmarshal(values[i], &text)
		} else {
			err = json.Unmarshal(values[i], &blob)
		}
		framed = append(append(binary.LittleEndian.AppendUint32(framed, uint32(len(text)+len(blob))), text...), blob...)
	}
	if err != nil {
		return nil, err
	}
	return compressors.Encode(nil, framed, []int64{int64(len(framed))})
}
