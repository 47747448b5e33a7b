package clib

import (
	"errors"
	"slices"
)

// store puts a decoded image's components into the chunk.
func (m *opjImage) store(dst []byte, job *Job) error {
	all := m.components()
	if m.profile != 0 {
		return errors.New("has an ICC profile, which is not supported")
	}
	if len(all) == 0 || slices.ContainsFunc(all, func(c opjComponent) bool {
		return c.first == nil || c.precision != all[0].precision || c.signed != all[0].signed
	}) {
		return errors.New("has components that are missing, or of different types")
	}
	stored := Sample{Size: int(all[0].precision+7) / 8, Signed: all[0].signed != 0}
	if stored.Size == 3 {
		stored.Size = 4
	}
	if _, err := job.Sample.Fit(dst, Count(all[0].width, all[0].height, m.count), stored); err != nil {
		return err
	}
	planes := make([][]int32, len(all))
	// Like OpenJPEG's own tools, imagecodecs takes subsampled colours for sYCC.
	converted := 0
	if len(all) >= 3 && m.colorSpace == opjSYCC || len(all) == 3 && all[0].dx == all[0].dy && all[1].dx != 1 {
		converted = copy(planes, toRGB(&all[0], &all[1], &all[2]))
	}
	for i := converted; i < len(all); i++ {
		if all[i].dx != 1 || all[i].dy != 1 {
			return errors.New("is subsampled in a way that is not supported")
		}
		planes[i] = all[i].values()
	}
	switch job.Sample.Size {
	case 1:
		arrange(dst, planes, job.Planar)
	case 2:
		arrange(as[uint16](dst), planes, job.Planar)
	case 4:
		arrange(as[uint32](dst), planes, job.Planar)
	default:
		arrange(as[uint64](dst), planes, job.Planar)
	}
	return nil
}

func arrange[T uint8 | uint16 | uint32 | uint64](dst []T, planes [][]int32, planar bool) {
	for i, plane := range planes {
		at, step := i, len(planes)
		if planar {
			at, step = i*len(plane), 1
		}
		for _, v := range plane {
			dst[at] = T(v)
			at += step
		}
	}
}

// toRGB converts 4:4:4, 4:2:2 or 4:2:0 with the rounding of OpenJPEG's tools, which the
// library itself lacks. It returns nothing for any other sampling.
func toRGB(y, cb, cr *opjComponent) [][]int32 {
	dx, dy := int(cb.dx), int(cb.dy)
	if y.dx != 1 || y.dy != 1 || cr.dx != cb.dx || cr.dy != cb.dy || dx > 2 || dy > dx || y.x0%cb.dx != 0 || y.y0%cb.dy != 0 {
		return nil
	}
	luma, blue, red := y.values(), cb.values(), cr.values()
	r, g, b := make([]int32, len(luma)), make([]int32, len(luma)), make([]int32, len(luma))
	middle, most := int32(1)<<(y.precision-1), int32(1)<<y.precision-1
	for row := range int(y.height) {
		for column := range int(y.width) {
			i, k := row*int(y.width)+column, row>>(dy-1)*int(cb.width)+column>>(dx-1)
			u, v := float64(float32(blue[k]-middle)), float64(float32(red[k]-middle))
			r[i] = max(0, min(most, luma[i]+int32(1.402*v)))
			// The conversions keep the products from being fused with the sum.
			g[i] = max(0, min(most, luma[i]-int32(float64(0.344*u)+float64(0.714*v))))
			b[i] = max(0, min(most, luma[i]+int32(1.772*u)))
		}
	}
	return [][]int32{r, g, b}
}
