// Package nifti is NAME.nii: an image of two to five dimensions as NIfTI.
//
// NIfTI's axes are X, Y, Z, time and components, from the fastest on, so an array in
// another order is transposed as it is read. The file is NIfTI-1 unless an axis is
// too long for that: ITK reads no NIfTI-2.
package nifti

import (
	"context"
	"encoding/binary"
	"errors"
	"math"
	"slices"

	"github.com/zarrfs/zarrfs/internal/catalog"
	"github.com/zarrfs/zarrfs/internal/meaning"
	"github.com/zarrfs/zarrfs/internal/view"
)

// gap keeps the voxels apart from a reader's buffered read of the header.
const gap = 4096

var typeCodes = map[string]int16{
	"|b1": 2, "|u1": 2, "<i2": 4, "<i4": 8, "<f4": 16, "<c8": 32, "<f8": 64,
	"|i1": 256, "<u2": 512, "<u4": 768, "<i8": 1024, "<u8": 1280, "<c16": 1792,
}

// colourCodes are the types of 3 and 4 interleaved bytes.
var colourCodes = map[int64]int16{3: 128, 4: 2304}

var axes = []meaning.Role{meaning.X, meaning.Y, meaning.Z, meaning.T, meaning.C}

// Kind is NAME.nii.
var Kind = view.Kind{Name: "nii", Applies: applies, Build: build, Inputs: view.ImageInputs}

func applies(n *catalog.Node) bool {
	if !view.HasElements(n) {
		return false
	}
	a := n.Array
	return typeCodes[view.WideType(a.Type).String()] != 0 && len(a.Shape) >= 2 && len(a.Shape) <= len(axes) && a.Size() > 0
}

func build(ctx context.Context, env view.Env, n *catalog.Node) (view.File, error) {
	im, err := view.DescribeImage(ctx, env, n)
	if err != nil {
		return nil, err
	}
	t, shape := view.WideType(im.ValueType()), n.Array.Shape
	roles := im.ImageRoles(meaning.Z, meaning.T, meaning.C)
	h := header{datatype: typeCodes[t.String()], bits: int16(8 * t.Size), slope: 1}
	h.dim = [8]int64{2, 1, 1, 1, 1, 1, 1, 1}
	last := len(shape) - 1
	isColour := im.IsColour() && im.Packing == nil && t.Equal(n.Array.Type)

	var order []int
	for k, role := range slices.Backward(axes) {
		if i := slices.Index(roles, role); i >= 0 && (role != meaning.C || !isColour) {
			order, h.dim[k+1] = append(order, i), shape[i]
			// ITK takes a fifth dimension only for the components of a vector.
			if role != meaning.C || shape[i] > 1 {
				h.dim[0] = max(h.dim[0], int64(k+1))
			}
		}
	}
	if isColour {
		order, h.datatype, h.bits = append(order, last), colourCodes[shape[last]], int16(8*shape[last])
	} else if h.dim[0] == 5 {
		const intentVector = 1007
		h.intent = intentVector
	}
	if p := im.Packing; p != nil {
		// To NIfTI's readers, a slope of zero means that there is none.
		if slope := float64(float32(p.Scale)); slope != 0 && !math.IsInf(slope, 0) {
			h.slope, h.intercept = p.Scale, p.Offset
		} else {
			im.Omit(view.ErrPacked)
		}
	}
	if slices.ContainsFunc(im.Channels, func(c meaning.Channel) bool { return c.Label != "" }) {
		im.Omit(errors.New("the names of its channels"))
	}
	h.place(im, roles)

	extensions := comment(im.Omitted.String())
	h.offset = view.RoundUp(int64(len(h.encode())+len(extensions)), gap)
	if len(extensions) > 4 { // Readers take whatever precedes the voxels for extensions.
		extensions = append(extensions, make([]byte, h.offset-int64(len(h.encode())+len(extensions)))...)
		binary.LittleEndian.PutUint32(extensions[4:], uint32(len(extensions)-4))
	}
	file := view.Concat(view.Bytes(h.encode()), view.Bytes(extensions))
	file.Place(h.offset, view.Transposed(n, order))
	return file, nil
}

// comment returns the four bytes that say whether extensions follow, and then one
// that holds the omissions, if there are any. Its size is still to be set.
func comment(omitted string) []byte {
	const isComment = 6
	if omitted == "" {
		return make([]byte, 4)
	}
	return append([]byte{1, 0, 0, 0, 0, 0, 0, 0, isComment, 0, 0, 0}, view.OmittedAttribute+":\n"+omitted...)
}
