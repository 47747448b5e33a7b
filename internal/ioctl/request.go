// Package ioctl is the protocol of the ioctl on NAME.raw and NAME.npy: its one
// fixed-size request, and the packed bytes of a list of boxes. include/zarrfs.h
// declares the same layout, and docs/ioctl.md describes it.
//
// A request is untrusted. The package holds no locks, and no memory between calls.
package ioctl

import (
	"encoding/binary"
	"errors"
	"fmt"
	"strings"
	"syscall"

	"github.com/zarrfs/zarrfs/internal/grid"
	"github.com/zarrfs/zarrfs/internal/offload"
)

const (
	// Version is the only version of the request that is understood.
	Version = 1
	// Size is the size of a request. A command cannot name 16 KiB or more.
	Size = payloadAt + payloadBytes
	// Command is _IOWR('Z', 0xA0, struct zarrfs_request).
	Command = 3<<30 | Size<<16 | 'Z'<<8 | 0xA0
	// MaxBoxes is how many boxes a request may have, with those that were listed for it.
	MaxBoxes = 1 << 16

	lengthAt     = 24
	reasonAt     = 128
	payloadAt    = 512
	payloadBytes = 1968 * 8
)

// SelectionOffset is where reads stop being of the file, which is never that long,
// and start being of the handle's selection.
const SelectionOffset = 1 << 62

// Operation is what a request asks for.
type Operation uint32

// The operations.
const (
	Describe Operation = iota + 1
	Select
	ReadGPU
	WriteGPU
	Write
	List
	Read
)

// header is the start of a request, as it lies in memory.
type header struct {
	Version        uint32
	Operation      Operation
	Rank, Boxes    uint32
	Offset, Length int64
	Device         [16]byte
	Handle         [64]byte
	Reserved       [12]byte
	Listed         uint32
}

// Request is a well-formed request. Its boxes are not yet checked against an array.
type Request struct {
	Operation Operation
	Boxes     []grid.Box
	Listed    int // how many boxes of List requests come ahead of these
	// Buffer is the range of GPU memory. Of a Write, only its Offset and Length
	// count: they say which of the boxes' packed bytes Data is.
	Buffer offload.Foreign
	Data   []byte // part of the parsed bytes
}

// RefusalError is a request's failure through the caller's own fault.
type RefusalError struct {
	Errno  syscall.Errno
	Reason string
}

func (r *RefusalError) Error() string { return r.Reason }

// Refuse returns a *RefusalError.
func Refuse(errno syscall.Errno, format string, args ...any) error {
	return &RefusalError{Errno: errno, Reason: fmt.Sprintf(format, args...)}
}

// Parse reads a request. Its errors are refusals.
func Parse(data []byte) (Request, error) {
	var h header
	if _, err := binary.Decode(data, binary.LittleEndian, &h); err != nil || len(data) != Size {
		return Request{}, Refuse(syscall.EINVAL, "the request has %d bytes, not %d", len(data), Size)
	}
	if h.Version != Version {
		return Request{}, Refuse(syscall.EPROTO, "the request has version %d, and this zarrfs knows only %d", h.Version, Version)
	}
	if err := h.check(); err != nil {
		return Request{}, Refuse(syscall.EINVAL, "%v", err)
	}
	rank := int(h.Rank)
	words := make([]int64, 2*rank*int(h.Boxes))
	for i := range words {
		words[i] = int64(binary.LittleEndian.Uint64(data[payloadAt+8*i:]))
	}
	r := Request{
		Operation: h.Operation,
		Boxes:     make([]grid.Box, h.Boxes),
		Listed:    int(h.Listed),
		Buffer:    offload.Foreign{Handle: h.Handle, Device: h.Device, Offset: h.Offset, Length: h.Length},
	}
	for i := range r.Boxes {
		box := words[2*rank*i:][:2*rank]
		r.Boxes[i] = grid.Box{Origin: box[:rank:rank], Shape: box[rank : 2*rank : 2*rank]}
	}
	if h.Operation == Write {
		r.Data = data[payloadAt+8*len(words):][:h.Length]
	}
	return r, nil
}

func (h header) check() error {
	// A box of rank zero takes no room, but is counted like one of rank one.
	boxSize := 16 * max(int64(h.Rank), 1)
	switch {
	case h.Operation < Describe || h.Operation > Read:
		return fmt.Errorf("there is no operation %d", h.Operation)
	case h.Reserved != [12]byte{}:
		return errors.New("the reserved bytes are not zero")
	case int64(h.Listed)+int64(h.Boxes) > MaxBoxes:
		return fmt.Errorf("a batch holds at most %d boxes", MaxBoxes)
	case int64(h.Boxes) > payloadBytes/boxSize:
		return fmt.Errorf("a request holds at most %d boxes of rank %d, not %d", payloadBytes/boxSize, h.Rank, h.Boxes)
	case h.Offset < 0 || h.Offset > grid.MaxProduct || h.Length < 0 || h.Length > grid.MaxProduct:
		return fmt.Errorf("offset %d or length %d is out of range", h.Offset, h.Length)
	case h.Operation == Write && h.Length > payloadBytes-16*int64(h.Rank)*int64(h.Boxes):
		return fmt.Errorf("%d bytes do not fit in the request after its boxes", h.Length)
	}
	return nil
}

// Bytes returns the request as a caller would send it. Its boxes must have one
// rank, and fit.
func (r Request) Bytes() []byte {
	h := header{
		Version: Version, Operation: r.Operation, Boxes: uint32(len(r.Boxes)), Listed: uint32(r.Listed),
		Offset: r.Buffer.Offset, Length: r.Buffer.Length, Device: r.Buffer.Device, Handle: r.Buffer.Handle,
	}
	var words []int64
	for _, b := range r.Boxes {
		h.Rank = uint32(len(b.Shape))
		words = append(append(words, b.Origin...), b.Shape...)
	}
	data := make([]byte, Size)
	_, _ = binary.Encode(data, binary.LittleEndian, h)
	n, _ := binary.Encode(data[payloadAt:], binary.LittleEndian, words)
	copy(data[payloadAt+n:], r.Data)
	return data
}

// SetLength puts the size of what was asked for in a reply.
func SetLength(reply []byte, length int64) {
	binary.LittleEndian.PutUint64(reply[lengthAt:], uint64(length))
}

// Payload returns the part of a reply that takes so many packed bytes, or a refusal.
func Payload(reply []byte, length int64) ([]byte, error) {
	if length > payloadBytes {
		return nil, Refuse(syscall.EINVAL, "the boxes have %d bytes, and a reply holds %d", length, payloadBytes)
	}
	SetLength(reply, length)
	return reply[payloadAt:][:length], nil
}

// Writes reports whether the operation changes the array.
func (op Operation) Writes() bool { return op == Write || op == WriteGPU }

// SetReason puts as much of a failure's reason in a reply as fits.
func SetReason(reply []byte, reason string) {
	field := reply[reasonAt:payloadAt]
	clear(field)
	copy(field, strings.ToValidUTF8(reason[:min(len(reason), len(field)-1)], ""))
}
