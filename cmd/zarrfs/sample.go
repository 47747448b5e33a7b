package main

import (
	"context"
	"encoding/binary"
	"errors"
	"os"
	"strings"

	"github.com/zarrfs/zarrfs/zarr"
)

// The demo's array counts the steps that each point takes to leave the
// Mandelbrot set. Its chunks are bands of whole rows.
const (
	sampleName      = "mandelbrot"
	sampleRows      = 768
	sampleColumns   = 1024
	sampleChunkRows = 64
	sampleItemSize  = 2
	sampleSteps     = 40
)

func samplePicture() (elements []byte) {
	for row := range sampleRows {
		for column := range sampleColumns {
			c := complex(3.2*float64(column)/sampleColumns-2.2, 2.4*float64(row)/sampleRows-1.2)
			var steps uint16
			for z := c; steps < sampleSteps && real(z)*real(z)+imag(z)*imag(z) < 4; z = z*z + c {
				steps++
			}
			elements = binary.LittleEndian.AppendUint16(elements, steps)
		}
	}
	return elements
}

func drawSample(elements []byte) string {
	const shades, lines, width = "  .:-=+*#@", 17, 64
	var text strings.Builder
	for line := range lines {
		row := (2*line + 1) * sampleRows / (2 * lines)
		var cells []byte
		for cell := range width {
			steps := binary.LittleEndian.Uint16(elements[sampleItemSize*(row*sampleColumns+cell*sampleColumns/width):])
			cells = append(cells, shades[int(steps)*(len(shades)-1)/sampleSteps])
		}
		text.WriteString(strings.TrimRight(string(cells), " ") + "\n")
	}
	return text.String()
}

// writeSample makes a store in a new directory.
func writeSample(ctx context.Context, dir string, elements []byte) (err error) {
	if err := os.Mkdir(dir, 0o700); err != nil {
		return err
	}
	s, err := zarr.Open(ctx, dir, zarr.Writable(), zarr.WithLog(terminalLog()))
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, s.Close()) }()
	shape := []int64{sampleRows, sampleColumns}
	array, err := s.CreateArray(ctx, sampleName, shape, "uint16", zarr.Layout{Chunks: []int64{sampleChunkRows, sampleColumns}})
	if err != nil {
		return err
	}
	return array.WriteBox(ctx, elements, []int64{0, 0}, shape)
}
