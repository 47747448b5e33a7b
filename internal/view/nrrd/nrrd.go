// Package nrrd is NAME.nhdr: a detached NRRD header over NAME.raw.
package nrrd

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"unicode"

	"github.com/zarrfs/zarrfs/internal/catalog"
	"github.com/zarrfs/zarrfs/internal/metadata"
	"github.com/zarrfs/zarrfs/internal/store"
	"github.com/zarrfs/zarrfs/internal/view"
	"github.com/zarrfs/zarrfs/internal/view/ome"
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
	return ome.Ancestors(ctx, c, n)
}

// checkUnmistakable refuses the header of ΔT if there is a T. pynrrd drops all but
// ASCII from the name of the data file, and would read the other array.
func checkUnmistakable(ctx context.Context, c *catalog.Catalog, n *catalog.Node) error {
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
	image, err := ome.Describe(ctx, env.Catalog, n)
	if err != nil {
		return nil, err
	}
	var sizes, spacings, units, labels []string
	var hasSpacing, hasUnit, hasLabel bool
	for i, axis := range slices.Backward(image.Axes) { // NRRD lists the fastest axis first
		sizes = append(sizes, strconv.FormatInt(n.Array.Shape[i], 10))
		spacings = append(spacings, strconv.FormatFloat(cmp.Or(axis.Scale, 1), 'g', -1, 64))
		units, labels = append(units, quote(axis.Unit)), append(labels, quote(axis.Name))
		hasSpacing, hasUnit, hasLabel = hasSpacing || axis.Scale != 0, hasUnit || axis.Unit != "", hasLabel || axis.Name != ""
	}

	header := []byte("NRRD0004\n")
	for _, field := range []struct {
		name, value string
		known       bool
	}{
		{"type", typeNames[n.Array.Type.String()], true},
		{"dimension", strconv.Itoa(len(sizes)), true},
		{"sizes", strings.Join(sizes, " "), true},
		{"spacings", strings.Join(spacings, " "), hasSpacing},
		{"units", strings.Join(units, " "), hasSpacing && hasUnit},
		{"labels", strings.Join(labels, " "), hasLabel},
		{"endian", "little", true},
		{"encoding", "raw", true},
		{"data file", dataFile(env.FileName(raw.Kind.Name)), true},
	} {
		if field.known {
			header = fmt.Appendf(header, "%s: %s\n", field.name, field.value)
		}
	}
	return view.Bytes(header), nil
}

// dataFile keeps readers from trimming a name, or taking it for the keyword LIST.
func dataFile(name string) string {
	if strings.TrimSpace(name) != name || strings.HasPrefix(name, "LIST") {
		return "./" + name
	}
	return name
}

// quote replaces what could end the string or the line. Readers disagree about
// escapes and about anything but ASCII.
func quote(s string) string {
	return `"` + strings.Map(func(r rune) rune {
		if r < ' ' || r > '~' || r == '"' || r == '\\' {
			return '_'
		}
		return r
	}, s) + `"`
}
