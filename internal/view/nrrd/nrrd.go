// Package nrrd is NAME.nhdr: a detached NRRD header over NAME.raw.
package nrrd

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"unicode"

	"github.com/zarrfs/zarrfs/internal/catalog"
	"github.com/zarrfs/zarrfs/internal/meaning"
	"github.com/zarrfs/zarrfs/internal/metadata"
	"github.com/zarrfs/zarrfs/internal/store"
	"github.com/zarrfs/zarrfs/internal/view"
	"github.com/zarrfs/zarrfs/internal/view/raw"
)

// MaxRank is NRRD's limit on dimensions.
const MaxRank = 16

var typeNames = map[string]string{
	"|b1": "uint8",
	"|i1": "int8", "<i2": "int16", "<i4": "int32", "<i8": "int64",
	"|u1": "uint8", "<u2": "uint16", "<u4": "uint32", "<u8": "uint64",
	"<f4": "float", "<f8": "double",
}

// Kind is NAME.nhdr.
var Kind = view.Kind{Name: "nhdr", Applies: applies, Build: build, Inputs: inputs}

func inputs(ctx context.Context, c *catalog.Catalog, n *catalog.Node) ([]*catalog.Node, error) {
	if err := checkUnmistakable(ctx, c, n); err != nil {
		return nil, err
	}
	return view.ImageInputs(ctx, c, n)
}

// checkUnmistakable refuses the header of ΔT if there is a T. pynrrd drops all but
// ASCII from the name of the data file, and would read the other array.
func checkUnmistakable(ctx context.Context, c view.Catalog, n *catalog.Node) error {
	ascii := strings.Map(func(r rune) rune {
		if r > unicode.MaxASCII {
			return -1
		}
		return r
	}, n.Name())
	if ascii == n.Name() {
		return nil
	}
	for _, name := range []string{ascii, strings.TrimSpace(ascii)} {
		other, err := c.Lookup(ctx, store.Join(metadata.Parent(n.Path), name))
		if err == nil && other.IsArray {
			return fmt.Errorf("pynrrd would read %q for %q, since it drops all but ASCII from a name", name, n.Name())
		} else if err != nil && !errors.Is(err, store.ErrNotFound) {
			return err
		}
	}
	return nil
}

func applies(n *catalog.Node) bool {
	if !view.HasElements(n) {
		return false
	}
	a := n.Array
	// The name of the data file is a line of the header, and has no escapes.
	return len(a.Shape) > 0 && len(a.Shape) <= MaxRank && a.Size() > 0 && typeNames[a.Type.String()] != "" &&
		!strings.ContainsFunc(n.Name(), unicode.IsControl)
}

func build(ctx context.Context, env view.Env, n *catalog.Node) (view.File, error) {
	if err := checkUnmistakable(ctx, env.Catalog, n); err != nil {
		return nil, err
	}
	im, err := view.DescribeImage(ctx, env, n)
	if err != nil {
		return nil, err
	}
	if im.Packing != nil {
		im.Omit(view.ErrPacked)
	}
	fields := append([]field{
		{"type", typeNames[im.ValueType().String()]},
		{"dimension", strconv.Itoa(len(im.Dimensions))},
		perAxis(im, "sizes", func(i int) string { return strconv.FormatInt(im.Dimensions[i].Length, 10) }),
	}, geometry(im)...)
	if slices.ContainsFunc(im.Dimensions, func(d meaning.Dimension) bool { return d.Role != 0 }) {
		fields = append(fields, perAxis(im, "kinds", func(i int) string { return kindOf(im, i) }))
	}
	if slices.ContainsFunc(im.Dimensions, func(d meaning.Dimension) bool { return d.Name != "" }) {
		fields = append(fields, perAxis(im, "labels", func(i int) string { return quote(im.Dimensions[i].Name) }))
	}
	fields = append(fields, field{"endian", "little"}, field{"encoding", "raw"})

	header := []byte("NRRD0004\n")
	for _, f := range fields {
		header = fmt.Appendf(header, "%s: %s\n", f.name, f.value)
	}
	if omitted := im.Omitted.String(); omitted != "" {
		header = fmt.Appendf(header, "%s:=%s\n", view.OmittedAttribute, printable(strings.ReplaceAll(omitted, "\n", "; ")))
	}
	return view.Bytes(fmt.Appendf(header, "data file: %s\n", dataFile(env.FileName(raw.Kind.Name)))), nil
}

type field struct{ name, value string }

// perAxis lists the fastest axis first.
func perAxis(im *view.Image, name string, value func(i int) string) field {
	var values []string
	for i := range slices.Backward(im.Dimensions) {
		values = append(values, value(i))
	}
	return field{name, strings.Join(values, " ")}
}

func kindOf(im *view.Image, i int) string {
	switch d := im.Dimensions[i]; {
	case d.Role == meaning.C && im.IsColour():
		return map[int64]string{3: "RGB-color", 4: "RGBA-color"}[d.Length]
	case d.Role == meaning.C:
		return "list"
	case d.Role == meaning.T:
		return "time"
	case d.Role.IsSpace():
		return "space"
	}
	return "domain"
}

// dataFile keeps readers from trimming a name, or taking it for the keyword LIST.
func dataFile(name string) string {
	if strings.TrimSpace(name) != name || strings.HasPrefix(name, "LIST") {
		return "./" + name
	}
	return name
}

func quote(s string) string { return `"` + printable(strings.ReplaceAll(s, `"`, "_")) + `"` }

// printable replaces what could end the line. Readers disagree about escapes and
// about anything but ASCII.
func printable(s string) string {
	return strings.Map(func(r rune) rune {
		if r < ' ' || r > '~' || r == '\\' {
			return '_'
		}
		return r
	}, s)
}
