package icechunk

import (
	"encoding/binary"
	"fmt"

	flatbuffers "github.com/google/flatbuffers/go"
	"github.com/klauspost/compress/zstd"
)

// These build the files that Icechunk's own package will not write: damaged ones, and
// the seeds for fuzzing. tests/test_icechunk.py reads the package's.

// fields describe a table. A value is a number, an id, a string, a vector or a table.
type fields map[field]any

// packed is a vector of elements of several uint32s each.
type packed struct {
	each   int
	values []uint32
}

func (f fields) payload() []byte {
	b := flatbuffers.NewBuilder(0)
	b.Finish(f.build(b))
	return b.FinishedBytes()
}

func (f fields) build(b *flatbuffers.Builder) flatbuffers.UOffsetT {
	offsets := map[field]flatbuffers.UOffsetT{}
	for at, value := range f {
		switch v := value.(type) {
		case string:
			offsets[at] = b.CreateString(v)
		case fields:
			offsets[at] = v.build(b)
		case []fields:
			var elements []flatbuffers.UOffsetT
			for _, e := range v {
				elements = append(elements, e.build(b))
			}
			offsets[at] = b.CreateVectorOfTables(elements)
		case packed:
			b.StartVector(4, len(v.values), 4)
			for i := range v.values {
				b.PrependUint32(v.values[len(v.values)-1-i])
			}
			offsets[at] = b.EndVector(len(v.values) / v.each)
		}
	}
	b.StartObject(16)
	for at, value := range f {
		var inline []byte
		switch value.(type) {
		case uint8, uint32, uint64, objectID, nodeID:
			inline, _ = binary.Append(nil, binary.LittleEndian, value)
		default:
			b.PrependUOffsetT(offsets[at])
		}
		for i := range inline {
			b.PrependByte(inline[len(inline)-1-i])
		}
		b.Slot(int(at))
	}
	return b.EndObject()
}

func pack(kind byte, payload []byte) []byte {
	return zstd.EncodeTo(append(fmt.Appendf(nil, "%s%24s", magic, "a test"), 2, kind, 1), payload)
}

var testSnapshot, testArray = objectID{1}, nodeID{2}

func repoOf(snapshot objectID) fields {
	return fields{
		repoFormat: uint8(2), repoTags: []fields{}, repoDeletedTags: []fields{},
		repoBranches: []fields{{refName: "main"}}, repoSnapshots: []fields{{snapshotInfoID: snapshot}},
	}
}

func manifestOf(id objectID, chunks ...fields) fields {
	return fields{manifestID: id, manifestArrays: []fields{{arrayID: testArray, arrayChunks: chunks}}}
}

func inlineAt(data string, index ...uint32) fields {
	return fields{chunkIndex: packed{1, index}, chunkInline: data}
}

// snapshotOf has the array "g/a", of two axes, with the manifest {i} for each row i.
func snapshotOf(rows int, document string) fields {
	var splits []fields
	for i := range uint32(rows) {
		splits = append(splits, fields{splitManifest: objectID{byte(i)}, splitExtents: packed{2, []uint32{i, i + 1, 0, 100}}})
	}
	return fields{snapshotID: testSnapshot, snapshotNodes: []fields{
		{nodeOwnID: nodeID{}, nodePath: "/", nodeDocument: "root", nodeKind: uint8(groupNode)},
		{nodeOwnID: nodeID{}, nodePath: "/g-h", nodeDocument: "", nodeKind: uint8(groupNode)},
		{nodeOwnID: testArray, nodePath: "/g/a", nodeDocument: document, nodeKind: uint8(arrayNode), nodeData: fields{arrayManifests: splits}},
	}}
}
