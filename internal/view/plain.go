package view

import "github.com/zarrfs/zarrfs/internal/catalog"

// Plain is a File that is a header and then all of one array's elements, as they
// are. So a write to it is a write to them.
type Plain struct {
	File
	Header []byte
	Array  *catalog.Node
}

// NewPlain returns the Plain file of an array. The header may be empty.
func NewPlain(header []byte, array *catalog.Node) *Plain {
	return &Plain{Concat(Bytes(header), Elements(array)), header, array}
}
