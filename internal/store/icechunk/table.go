package icechunk

import (
	"errors"
	"runtime"
	"slices"

	flatbuffers "github.com/google/flatbuffers/go"
)

var errDamaged = errors.New("the file is damaged")

// Go's FlatBuffers library has no verifier: an offset that leads outside the buffer
// fails a bounds check. So whatever reads a table defers catchDamage, and the
// accessors here allocate nothing.

// catchDamage turns a failed bounds check into errDamaged.
func catchDamage(err *error) {
	switch cause := recover().(type) {
	case nil:
	case runtime.Error:
		*err = errDamaged
	default:
		panic(cause)
	}
}

// field is the position of a field in its table's declaration. A union takes two: its
// type, then its value.
type field int

func (f field) slot() flatbuffers.VOffsetT { return flatbuffers.VOffsetT(4 + 2*f) }

type table struct{ flatbuffers.Table }

func rootTable(payload []byte) table {
	return table{flatbuffers.Table{Bytes: slices.Clip(payload), Pos: flatbuffers.GetUOffsetT(payload)}}
}

func (t table) has(f field) bool { return t.Offset(f.slot()) != 0 }

// at returns a field's position. That of an absent field is outside the buffer, so a
// required one needs no other check.
func (t table) at(f field) flatbuffers.UOffsetT {
	if offset := t.Offset(f.slot()); offset != 0 {
		return t.Pos + flatbuffers.UOffsetT(offset)
	}
	return flatbuffers.UOffsetT(len(t.Bytes))
}

func (t table) id(f field) objectID { return objectID(t.Bytes[t.at(f):]) }

func (t table) nodeID(f field) nodeID { return nodeID(t.Bytes[t.at(f):]) }

func (t table) child(f field) table { return t.follow(t.at(f)) }

func (t table) follow(at flatbuffers.UOffsetT) table {
	return table{flatbuffers.Table{Bytes: t.Bytes, Pos: t.Indirect(at)}}
}

// vector returns the bytes of a required string, or of a required vector whose
// elements have the given size.
func (t table) vector(f field, size int) []byte {
	start := t.Indirect(t.at(f))
	return slices.Clip(t.Bytes[int(start)+4:][:size*int(t.GetUint32(start))])
}

func (t table) optional(f field) []byte {
	if !t.has(f) {
		return nil
	}
	return t.vector(f, 1)
}

// tables is a vector of tables.
type tables struct {
	parent table
	start  flatbuffers.UOffsetT
	len    int
}

func (t table) tables(f field) tables {
	return tables{t, t.Indirect(t.at(f)) + 4, len(t.vector(f, 4)) / 4}
}

func (v tables) get(i int) table { return v.parent.follow(v.start + 4*flatbuffers.UOffsetT(i)) }

// allowance bounds the work on a buffer. Offsets may share a target, so a small buffer
// can describe a vast tree. An honest one has bytes of its own for all that is counted.
type allowance int

func (a *allowance) spend(bytes int) error {
	if *a -= allowance(bytes); *a < 0 {
		return errDamaged
	}
	return nil
}
