package nifti

import (
	"cmp"
	"errors"
	"math"
	"slices"

	"github.com/zarrfs/zarrfs/internal/meaning"
	"github.com/zarrfs/zarrfs/internal/view"
)

// unitCodes has the few units that NIfTI knows.
var unitCodes = map[string]int32{"m": 1, "mm": 2, "µm": 3, "s": 8, "ms": 16, "µs": 24}

// place sets the spacing, the units, and the mapping from voxels to right, anterior
// and superior. An image with no anatomical orientation has its X, Y and Z there.
func (h *header) place(im *view.Image, roles []meaning.Role) {
	var own [3]int // the dimensions of X, Y and Z, or -1
	var unit meaning.Unit
	for k := range own {
		if own[k] = slices.Index(roles, axes[k]); own[k] >= 0 && im.Dimensions[own[k]].Role == meaning.T {
			im.Omit(errors.New("its time is shown as an axis of space"))
			own[k] = -1
		} else if own[k] >= 0 && unit.Metres == 0 {
			unit = im.Dimensions[own[k]].Unit
		}
	}
	unit = nearest(unit, unit.Metres, "µm", "mm")
	world, signs, isOriented := im.Anatomy()
	if !isOriented {
		if world, signs = own, [3]float64{1, 1, 1}; im.IsOriented() {
			im.Omit(errors.New("its anatomical orientation, which only some axes have"))
		}
	}
	for row, i := range world {
		if i < 0 {
			h.sform[row][row] = 1
			continue
		}
		d := im.Dimensions[i]
		factor := signs[row] * d.Unit.In(unit)
		for column, j := range own {
			if j >= 0 {
				h.sform[row][column] = factor*im.Factor(i, j) + 0
			}
		}
		h.sform[row][3] = factor*d.Start + 0
	}
	h.pixdim = [8]float64{1, 1, 1, 1, 1, 1, 1, 1}
	for k := range own {
		h.pixdim[k+1] = cmp.Or(math.Hypot(math.Hypot(h.sform[0][k], h.sform[1][k]), h.sform[2][k]), 1)
	}
	h.units = unitCodes[unit.Symbol]

	if i := slices.Index(roles, meaning.T); i >= 0 {
		d := im.Dimensions[i]
		unit := nearest(d.Unit, d.Unit.Seconds, "µs", "s")
		h.pixdim[4], h.timeOffset = cmp.Or(im.Spacing(i), 1)*d.Unit.In(unit), d.Start*d.Unit.In(unit)
		h.units |= unitCodes[unit.Symbol]
	}
}

// nearest returns a unit that NIfTI knows for one of some size, or none if that is zero.
func nearest(u meaning.Unit, size float64, small, large string) meaning.Unit {
	switch {
	case size == 0:
		return meaning.Unit{}
	case unitCodes[u.Symbol] != 0:
		return u
	case size < 1e-3:
		return meaning.UnitOf(small)
	}
	return meaning.UnitOf(large)
}
