// Package hdf5 encodes the metadata of a read-only HDF5 file whose datasets are
// contiguous or in unfiltered chunks, in the structures of libhdf5 1.8. It knows
// nothing of Zarr or netCDF.
//
// Objects are appended and never moved, so each must be written before anything
// that refers to it, and the root group last.
package hdf5

import (
	"encoding/binary"

	"github.com/zarrfs/zarrfs/internal/chain/checksum"
)

const (
	// MaxRank is the most dimensions of a dataset.
	MaxRank = 32
	// MaxName is the longest name of a link or an attribute, and MaxFill the largest
	// fill value. Both leave room in a header message.
	MaxName, MaxFill = 65000, 65000
)

// Address is an offset in the file.
type Address int64

// Undefined is the Address of what is not stored.
const Undefined Address = -1

// The types of object header message.
const (
	msgDataspace     = 0x01
	msgLinkInfo      = 0x02
	msgDatatype      = 0x03
	msgFillValue     = 0x05
	msgLink          = 0x06
	msgLayout        = 0x08
	msgGroupInfo     = 0x0a
	msgAttribute     = 0x0c
	msgAttributeInfo = 0x15
)

const utf8Charset = 1

// encoder appends little-endian fields.
type encoder []byte

func (e encoder) u8(b ...byte) encoder  { return append(e, b...) }
func (e encoder) u16(n int) encoder     { return binary.LittleEndian.AppendUint16(e, uint16(n)) }
func (e encoder) u32(n int) encoder     { return binary.LittleEndian.AppendUint32(e, uint32(n)) }
func (e encoder) u64(n int64) encoder   { return binary.LittleEndian.AppendUint64(e, uint64(n)) }
func (e encoder) at(a Address) encoder  { return e.u64(int64(a)) }
func (e encoder) text(s string) encoder { return append(e, s...) }
func (e encoder) zeros(n int) encoder   { return append(e, make([]byte, n)...) }
func (e encoder) summed() encoder       { return binary.LittleEndian.AppendUint32(e, checksum.Lookup3(e, 0)) }

func (e encoder) message(kind byte, body []byte) encoder {
	return e.u8(kind).u16(len(body)).u8(0).u8(body...)
}

// Writer collects metadata as one block, which ends the file.
type Writer struct {
	base Address
	buf  []byte

	heap      *Collection // the one being filled
	heapStart int         // its offset in buf
}

// NewWriter returns a Writer whose block will lie at base.
func NewWriter(base Address) *Writer { return &Writer{base: base} }

// Finish returns the superblock, which starts the file, and the block.
func (w *Writer) Finish(root Address) (superblock, block []byte) {
	const version, offsetSize, lengthSize = 2, 8, 8
	return encoder("\x89HDF\r\n\x1a\n").u8(version, offsetSize, lengthSize, 0).
		at(0).at(Undefined).at(w.end()).at(root).summed(), w.buf
}

func (w *Writer) end() Address { return w.base + Address(len(w.buf)) }

func (w *Writer) put(b []byte) Address {
	at := w.end()
	w.buf = append(w.buf, b...)
	return at
}

// Link names a member of a group.
type Link struct {
	Name   string
	Target Address
}

// Group writes a group. Names must be unique, non-empty and free of NUL.
//
// Links stay in the header however many they are, in the order given. To name
// the target of a reference libhdf5 opens every link before it, so such targets
// belong first, which dense storage would not allow.
func (w *Writer) Group(links []Link, attributes []Attribute) Address {
	const hasCharset, twoByteLength = 0x10, 0x01
	messages := encoder{}.message(msgLinkInfo, storage(Undefined, Undefined)).message(msgGroupInfo, []byte{0, 0})
	for _, l := range links {
		messages = messages.message(msgLink,
			encoder{1, hasCharset | twoByteLength, utf8Charset}.u16(len(l.Name)).text(l.Name).at(l.Target))
	}
	return w.object(messages, attributes)
}

// storage says where links or attributes are, if not in the object's header.
func storage(heap, index Address) []byte { return encoder{0, 0}.at(heap).at(index) }

// Dataset is an array whose elements lie in C order at Data, unless they are
// the Value's own.
type Dataset struct {
	Value
	Data       Address
	Fill       []byte // one element, or nil
	Attributes []Attribute

	// Chunk, unless nil, is the shape of the chunks that lie at Data instead, and
	// Index is where the nodes of their [Index] lie.
	Chunk []int64
	Index Address
	// IsUnlimited says that the first dimension could grow. HDF5 wants chunks for
	// that, so a dataset that has none becomes one, which must be under 4 GiB.
	IsUnlimited bool
}

// Dataset writes a dataset.
func (w *Writer) Dataset(d Dataset) Address {
	size := d.Type.size
	for _, n := range d.Shape {
		size *= n
	}
	if own := w.data(d.Value); size == 0 {
		d.Data = Undefined
	} else if len(own) > 0 {
		d.Data = w.put(own)
	}
	if d.Chunk == nil && d.IsUnlimited {
		w.asOneChunk(&d)
	}
	const version, contiguous, chunked = 3, 1, 2
	layout := encoder{version, contiguous}.at(d.Data).u64(size)
	if d.Chunk != nil {
		layout = encoder{version, chunked, byte(len(d.Chunk) + 1)}.at(d.Index)
		for _, n := range d.Chunk {
			layout = layout.u32(int(n))
		}
		layout = layout.u32(int(d.Type.size))
	}
	return w.object(encoder{}.
		message(msgDataspace, dataspace(d.Shape, d.IsUnlimited)).
		message(msgDatatype, d.Type.encoded).
		message(msgFillValue, d.fillValue()).
		message(msgLayout, layout), d.Attributes)
}

func (d *Dataset) fillValue() []byte {
	const version, allocateLate, allocateByChunk, writeIfSet, defined = 3, 0x02, 0x03, 0x08, 0x20
	flags := byte(allocateLate | writeIfSet)
	if d.Chunk != nil {
		flags = allocateByChunk | writeIfSet
	}
	if d.Fill == nil {
		return []byte{version, flags}
	}
	return encoder{version, flags | defined}.u32(len(d.Fill)).u8(d.Fill...)
}

// object writes an object header with the given messages and attributes.
func (w *Writer) object(messages encoder, attributes []Attribute) Address {
	messages = append(messages, w.attributes(attributes)...)
	const version, fourByteSize = 2, 0x02
	return w.put(encoder("OHDR").u8(version, fourByteSize).u32(len(messages)).u8(messages...).summed())
}
