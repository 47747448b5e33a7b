package tiff

import (
	"encoding/xml"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/zarrfs/zarrfs/internal/meaning"
	"github.com/zarrfs/zarrfs/internal/view"
)

// MaxChannels is the most channels that are described one by one.
const MaxChannels = 10000

// element is any XML element. encoding/xml escapes its attributes.
type element struct {
	XMLName    xml.Name
	Attributes []xml.Attr `xml:",any,attr"`
	Children   []*element
	Text       string `xml:",chardata"`
}

func newElement(name string, children ...*element) *element {
	return &element{XMLName: xml.Name{Local: name}, Children: children}
}

func (e *element) set(name string, value any) *element {
	e.Attributes = append(e.Attributes, xml.Attr{Name: xml.Name{Local: name}, Value: fmt.Sprint(value)})
	return e
}

// xml returns the OME-XML.
func (im *image) xml() (string, error) {
	if im.Packing != nil {
		im.Omit(view.ErrPacked)
	}
	planes := newElement("TiffData").set("IFD", 0).set("PlaneCount", im.planes())
	pixels := newElement("Pixels", append(im.channels(), planes)...).
		set("ID", "Pixels:0").set("DimensionOrder", im.dimensionOrder()).set("Type", im.name).
		set("BigEndian", false).set("Interleaved", im.samples() > 1)
	for _, role := range []meaning.Role("XYZCT") {
		pixels.set("Size"+string(role), im.length(role))
	}
	for _, role := range []meaning.Role("XYZ") {
		im.setScale(pixels, role, "PhysicalSize"+string(role))
	}
	im.setScale(pixels, 'T', "TimeIncrement")
	if first := im.firstPlane(); first != nil {
		pixels.Children = append(pixels.Children, first)
	}

	parts := []*element{pixels}
	if omitted := im.Omitted.String(); omitted != "" {
		parts = []*element{newElement("Description"), pixels}
		parts[0].Text = view.OmittedAttribute + ":\n" + omitted
	}
	root := newElement("OME", newElement("Image", parts...).set("ID", "Image:0").set("Name", im.Title)).
		set("xmlns", "http://www.openmicroscopy.org/Schemas/OME/2016-06").set("Creator", "zarrfs")
	text, err := xml.Marshal(root)
	return xml.Header + string(text), err
}

// dimensionOrder lists the roles from the fastest to the slowest.
func (im *image) dimensionOrder() string {
	order := slices.Clone(im.outerRoles())
	slices.Reverse(order)
	for _, role := range []meaning.Role("ZCT") {
		if !slices.Contains(order, role) {
			order = append(order, role)
		}
	}
	return "XY" + string(order)
}

// symbol returns OME-XML's for a unit, or "" if a role cannot have it. No unit
// may be left unsaid, since that would mean micrometres or seconds.
func symbol(role meaning.Role, u meaning.Unit) string {
	switch {
	case role == meaning.T && u.Seconds != 0, role != meaning.T && u.Metres != 0:
		return u.Symbol
	case role != meaning.T:
		return "reference frame"
	}
	return ""
}

func (im *image) setScale(pixels *element, role meaning.Role, name string) {
	if scale, unit := im.scale(role); scale != 0 && symbol(role, unit) != "" {
		pixels.set(name, scale).set(name+"Unit", symbol(role, unit))
	} else if scale != 0 && scale != 1 {
		im.Omit(errors.New("its time step, which has no known unit"))
	}
}

// firstPlane returns the element that gives the image's origin, or nil.
func (im *image) firstPlane() *element {
	plane, isTurned, isMoved := newElement("Plane").set("TheZ", 0).set("TheT", 0).set("TheC", 0), im.IsOriented(), false
	for _, role := range []meaning.Role("XYZ") {
		if i := im.dimension(role); i >= 0 && im.Dimensions[i].Steps != nil {
			d, name := im.Dimensions[i], "Position"+string(role)
			plane.set(name, d.Start).set(name+"Unit", symbol(role, d.Unit))
			isTurned, isMoved = isTurned || im.Step(i) <= 0, isMoved || d.Start != 0
		}
	}
	if isTurned {
		im.Omit(errors.New("the directions of its axes"))
	}
	if !isMoved {
		return nil
	}
	return plane
}

func (im *image) channels() []*element {
	count := im.length('C') / im.samples()
	if count > MaxChannels {
		if len(im.Channels) > 0 {
			im.Omit(errors.New("the names of its channels"))
		}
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
