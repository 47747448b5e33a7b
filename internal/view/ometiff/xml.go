package ometiff

import (
	"encoding/xml"
	"fmt"
	"slices"
	"strconv"
	"strings"
)

// MaxChannels is the most channels that are described one by one.
const MaxChannels = 10000

// unit is OME-XML's symbol for one of OME-Zarr's units.
type unit struct {
	symbol string
	metres float64 // zero for a time
}

var units = map[string]unit{
	"picometer": {"pm", 1e-12}, "angstrom": {"Å", 1e-10}, "nanometer": {"nm", 1e-9},
	"micrometer": {"µm", 1e-6}, "micron": {"µm", 1e-6}, "millimeter": {"mm", 1e-3},
	"centimeter": {"cm", 1e-2}, "decimeter": {"dm", 1e-1}, "meter": {"m", 1}, "kilometer": {"km", 1e3},
	"inch": {"in", 0.0254}, "foot": {"ft", 0.3048}, "yard": {"yd", 0.9144}, "mile": {"mi", 1609.344},

	"femtosecond": {symbol: "fs"}, "picosecond": {symbol: "ps"}, "nanosecond": {symbol: "ns"},
	"microsecond": {symbol: "µs"}, "millisecond": {symbol: "ms"}, "second": {symbol: "s"},
	"minute": {symbol: "min"}, "hour": {symbol: "h"}, "day": {symbol: "d"},
}

// element is any XML element. encoding/xml escapes its attributes.
type element struct {
	XMLName    xml.Name
	Attributes []xml.Attr `xml:",any,attr"`
	Children   []*element
}

func newElement(name string, children ...*element) *element {
	return &element{XMLName: xml.Name{Local: name}, Children: children}
}

func (e *element) set(name string, value any) *element {
	e.Attributes = append(e.Attributes, xml.Attr{Name: xml.Name{Local: name}, Value: fmt.Sprint(value)})
	return e
}

// xml returns the OME-XML, ended by the NUL of a TIFF string.
func (im *image) xml() ([]byte, error) {
	planes := newElement("TiffData").set("IFD", 0).set("PlaneCount", im.planes())
	pixels := newElement("Pixels", append(im.channels(), planes)...).
		set("ID", "Pixels:0").set("DimensionOrder", im.dimensionOrder()).set("Type", im.name).
		set("BigEndian", false).set("Interleaved", im.samples() > 1)
	for _, role := range "XYZCT" {
		pixels.set("Size"+string(role), im.length(role))
	}
	for _, role := range "XYZ" {
		im.setScale(pixels, role, "PhysicalSize"+string(role))
	}
	im.setScale(pixels, 'T', "TimeIncrement")

	root := newElement("OME", newElement("Image", pixels).set("ID", "Image:0").set("Name", im.Name)).
		set("xmlns", "http://www.openmicroscopy.org/Schemas/OME/2016-06").set("Creator", "zarrfs")
	text, err := xml.Marshal(root)
	return slices.Concat([]byte(xml.Header), text, []byte{0}), err
}

// dimensionOrder lists the roles from the fastest to the slowest.
func (im *image) dimensionOrder() string {
	order := []byte(im.outerRoles())
	slices.Reverse(order)
	for _, role := range []byte("ZCT") {
		if !slices.Contains(order, role) {
			order = append(order, role)
		}
	}
	return "XY" + string(order)
}

// setScale never leaves the unit unsaid, which would mean micrometres or seconds.
func (im *image) setScale(pixels *element, role rune, name string) {
	_, axis := im.axis(role)
	u, known := units[axis.Unit]
	switch {
	case axis.Scale == 0:
	case known && (u.metres == 0) == (role == 'T'):
		pixels.set(name, axis.Scale).set(name+"Unit", u.symbol)
	case role != 'T':
		pixels.set(name, axis.Scale).set(name+"Unit", "reference frame")
	}
}

func (im *image) channels() []*element {
	count := im.length('C') / im.samples()
	if count > MaxChannels {
		return nil
	}
	channels := make([]*element, count)
	for i := range channels {
		c := newElement("Channel").set("ID", fmt.Sprintf("Channel:0:%d", i)).set("SamplesPerPixel", im.samples())
		channels[i] = c
		if i >= len(im.Channels) || im.samples() > 1 {
			continue
		}
		if label := im.Channels[i].Label; label != "" {
			c.set("Name", label)
		}
		if rgb, err := strconv.ParseUint(strings.TrimPrefix(im.Channels[i].Color, "#"), 16, 24); err == nil {
			c.set("Color", int32(uint32(rgb)<<8|0xff)) // RGBA, signed
		}
	}
	return channels
}
