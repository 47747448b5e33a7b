// Package npy is NAME.npy: numpy's own header, then the array's elements.
//
// The header is byte for byte what np.save writes, so that saving over the file
// puts every element where it already is.
package npy

import (
	"context"
	"encoding/binary"
	"fmt"
	"math"
	"strconv"
	"strings"

	"golang.org/x/text/encoding/charmap"

	"github.com/zarrfs/zarrfs/internal/catalog"
	"github.com/zarrfs/zarrfs/internal/dtype"
	"github.com/zarrfs/zarrfs/internal/view"
)

const (
	magic     = "\x93NUMPY"
	alignment = 64
	// growthDigits is the room that numpy leaves for the first axis to grow in place.
	growthDigits = 21
)

// Kind is NAME.npy.
var Kind = view.Kind{
	Name:     "npy",
	Writable: true,
	Applies:  view.HasElements,
	Build: func(_ context.Context, _ view.Env, n *catalog.Node) (view.File, error) {
		return view.NewPlain(Header(n.Array.Type, n.Array.Shape), n), nil
	},
}

// Header returns what np.save writes ahead of a C-order array, in the oldest
// version of the format that can hold it.
func Header(t dtype.Type, shape []int64) []byte {
	text := fmt.Sprintf("{'descr': %s, 'fortran_order': False, 'shape': %s, }", t.Descr(), dtype.Tuple(shape))
	if len(shape) > 0 {
		text += strings.Repeat(" ", growthDigits-len(strconv.FormatInt(shape[0], 10)))
	}
	latin1, err := charmap.ISO8859_1.NewEncoder().String(text)
	if err != nil {
		return wrap(3, text)
	}
	if header := wrap(1, latin1); len(header)-prefixSize(1) <= math.MaxUint16 {
		return header
	}
	return wrap(2, latin1)
}

// prefixSize returns the size of the magic, the version and the length.
func prefixSize(version byte) int {
	if version == 1 {
		return len(magic) + 4
	}
	return len(magic) + 6
}

func wrap(version byte, text string) []byte {
	prefix := prefixSize(version)
	// Like numpy, pad a header that is already aligned by a whole unit.
	text += strings.Repeat(" ", alignment-(prefix+len(text)+1)%alignment) + "\n"
	header := binary.LittleEndian.AppendUint32(append([]byte(magic), version, 0), uint32(len(text)))
	return append(header[:prefix], text...)
}
