package tiff

import (
	"math"

	"github.com/zarrfs/zarrfs/internal/meaning"
)

const (
	tagSubfileType     = 254
	tagWidth           = 256
	tagHeight          = 257
	tagBitsPerSample   = 258
	tagCompression     = 259
	tagPhotometric     = 262
	tagDescription     = 270
	tagStripOffsets    = 273
	tagSamplesPerPixel = 277
	tagRowsPerStrip    = 278
	tagStripByteCounts = 279
	tagXResolution     = 282
	tagYResolution     = 283
	tagPlanarConfig    = 284
	tagResolutionUnit  = 296
	tagTileWidth       = 322
	tagTileLength      = 323
	tagTileOffsets     = 324
	tagTileByteCounts  = 325
	tagSubIFDs         = 330
	tagExtraSamples    = 338
	tagSampleFormat    = 339
	tagPixelScale      = 33550
	tagTiepoint        = 33922
	tagTransformation  = 34264
	tagGeoKeys         = 34735
	tagGeoText         = 34737
	tagGDALMetadata    = 42112
	tagGDALNoData      = 42113
)

// pixelEntries says what a directory's pixels are, if each has a number of samples.
// Those are separate planes unless the image interleaves them.
func (im *image) pixelEntries(samples int64, isColour bool) []entry {
	const uncompressed, interleaved, separate, blackIsZero, rgb, unspecified = 1, 1, 2, 1, 2, 0
	photometric, colours, planar := int64(blackIsZero), int64(1), int64(interleaved)
	if isColour {
		photometric, colours = rgb, 3
	}
	if samples > im.samples() {
		planar = separate
	}
	entries := []entry{
		long(tagWidth, im.length(meaning.X)),
		long(tagHeight, im.length(meaning.Y)),
		shorts(tagBitsPerSample, samples, 8*im.sampleSize),
		shorts(tagSampleFormat, samples, im.format),
		shorts(tagSamplesPerPixel, 1, samples),
		shorts(tagCompression, 1, uncompressed),
		shorts(tagPlanarConfig, 1, planar),
		shorts(tagPhotometric, 1, photometric),
	}
	if samples > colours {
		entries = append(entries, shorts(tagExtraSamples, samples-colours, unspecified))
	}
	return entries
}

// resolution gives the pixel size to readers that know no OME-XML, such as ImageJ.
func (im *image) resolution() []entry {
	const noUnit, centimetre = 1, 3
	rational := func(tag int64, value float64) entry {
		denominator := math.Floor(math.MaxInt32 / max(value, 1))
		numerator := appendUint(nil, 4, int64(math.Round(value*denominator)))
		return entry{tag: tag, kind: typeRational, count: 1, value: appendUint(numerator, 4, int64(denominator))}
	}
	x, y, metric := im.perUnit()
	unit := int64(noUnit)
	if metric {
		unit = centimetre
	}
	return []entry{rational(tagXResolution, x), rational(tagYResolution, y), shorts(tagResolutionUnit, 1, unit)}
}

// perUnit returns the pixels in a centimetre or, failing that, in X's own unit.
func (im *image) perUnit() (x, y float64, metric bool) {
	width, xUnit := im.scale(meaning.X)
	height, yUnit := im.scale(meaning.Y)
	// A size that is unknown, and so zero, is out of range too.
	inRange := func(x, y float64) bool { return min(x, y) >= 1e-6 && max(x, y) <= math.MaxInt32 }
	if x, y = 0.01/(width*xUnit.Metres), 0.01/(height*yUnit.Metres); inRange(x, y) {
		return x, y, true
	}
	if x, y = 1/width, 1/(height*yUnit.In(xUnit)); inRange(x, y) {
		return x, y, false
	}
	return 1, 1, false
}
