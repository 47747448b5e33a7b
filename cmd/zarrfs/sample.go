package main

import (
	"context"
	"encoding/binary"
	"errors"
	"os"
	"strings"

	"github.com/zarrfs/zarrfs/internal/catalog"
	"github.com/zarrfs/zarrfs/internal/dtype"
	"github.com/zarrfs/zarrfs/internal/metadata"
	"github.com/zarrfs/zarrfs/internal/store"
	"github.com/zarrfs/zarrfs/internal/store/locate"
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
	s, err := locate.Open(ctx, dir, locate.Options{Writable: true})
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, s.Close()) }()
	c := catalog.New(s, terminalLog())
	chunkShape := []int64{sampleChunkRows, sampleColumns}
	draft, err := c.Draft(ctx, sampleName, catalog.NewArray{
		Shape:    []int64{sampleRows, sampleColumns},
		Type:     dtype.Type{Kind: dtype.Uint, Size: sampleItemSize},
		Template: metadata.Template{Chunks: chunkShape},
	})
	if err != nil {
		return err
	}
	const chunkSize = sampleChunkRows * sampleColumns * sampleItemSize
	meta := draft.Node.Array
	for chunk := range meta.Chunks.Len() {
		encoded, err := meta.Codec.Encode(nil, elements[chunk*chunkSize:][:chunkSize], chunkShape)
		if err != nil {
			return err
		}
		if _, err := s.Put(ctx, store.Join(sampleName, meta.Key(chunk)), store.Any, encoded); err != nil {
			return err
		}
	}
	_, err = c.Publish(ctx, draft)
	return err
}
