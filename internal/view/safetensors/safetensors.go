// Package safetensors is group.safetensors: the numeric arrays in and below a
// group as tensors, named by their paths, and its attributes as metadata.
package safetensors

import (
	"bytes"
	"cmp"
	"context"
	"encoding/binary"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"unicode/utf8"

	"github.com/zarrfs/zarrfs/internal/catalog"
	"github.com/zarrfs/zarrfs/internal/meaning"
	"github.com/zarrfs/zarrfs/internal/view"
)

const (
	// MaxMetadata is the most text taken from attributes. Even escaped, it stays
	// well within the 100 MB header that readers accept.
	MaxMetadata = 8 << 20

	extension   = "safetensors"
	metadataKey = "__metadata__"
	lengthSize  = 8
	pageSize    = 4096
)

var typeNames = map[string]string{
	"|b1": "BOOL",
	"|i1": "I8", "<i2": "I16", "<i4": "I32", "<i8": "I64",
	"|u1": "U8", "<u2": "U16", "<u4": "U32", "<u8": "U64",
	"<f2": "F16", "<f4": "F32", "<f8": "F64", "<c8": "C64",
	"bfloat16": "BF16", "float8_e4m3fn": "F8_E4M3", "float8_e5m2": "F8_E5M2",
	"float8_e4m3fnuz": "F8_E4M3FNUZ", "float8_e5m2fnuz": "F8_E5M2FNUZ", "float8_e8m0fnu": "F8_E8M0",
}

// Kind is group.safetensors.
var Kind = view.Kind{Name: extension, OfGroup: true, Nested: true, Applies: view.Always, Build: build, Inputs: view.TreeInputs}

type tensor struct {
	Type    string   `json:"dtype"`
	Shape   []int64  `json:"shape"`
	Offsets [2]int64 `json:"data_offsets"`
}

func build(ctx context.Context, env view.Env, dir *catalog.Node) (view.File, error) {
	tree, err := view.Explore(ctx, env, dir)
	if err != nil {
		return nil, err
	}
	var omitted view.Omissions
	header, data := map[string]any{}, new(view.Layout)
	// The format allows no gaps. With the widest types first, every element is aligned without them.
	arrays := collect(nil, tree.Group, "", &omitted)
	slices.SortStableFunc(arrays, func(a, b named) int { return cmp.Compare(b.Array.Type.Size, a.Array.Type.Size) })
	for _, a := range arrays {
		n, start := a.Node, data.Size()
		if n.Array.Size() > view.MaxFileSize-start {
			omitted.Node(n, view.ErrFileTooLarge)
			continue
		}
		data.Place(start, view.Elements(n))
		shape := append([]int64{}, n.Array.Shape...) // never null
		header[a.key] = tensor{typeNames[n.Array.Type.String()], shape, [2]int64{start, data.Size()}}
	}
	group, err := meaning.DescribeGroup(ctx, tree, dir)
	if err != nil {
		return nil, err
	}
	omitted.Node(dir, group.Ignored...)
	metadata := attributeTexts(dir, group.Attributes, &omitted)
	if text := omitted.Report(env, dir, extension); text != "" {
		metadata[view.OmittedAttribute] = text
	}
	if len(metadata) > 0 {
		header[metadataKey] = metadata
	}

	text, err := json.Marshal(header)
	if err != nil {
		return nil, err
	}
	length := view.RoundUp(int64(lengthSize+len(text)), pageSize) - lengthSize
	text = append(text, bytes.Repeat([]byte{' '}, int(length)-len(text))...)
	return view.Concat(view.Bytes(binary.LittleEndian.AppendUint64(nil, uint64(length))), view.Bytes(text), data), nil
}

// named is an array and its key in the header.
type named struct {
	*catalog.Node
	key string
}

// collect appends the arrays in and below a group that can be tensors.
func collect(arrays []named, g *view.Group, prefix string, omitted *view.Omissions) []named {
	if g.Err != nil {
		omitted.Node(g.Node, g.Err)
	}
	for _, n := range g.Members {
		switch key := prefix + n.Name(); {
		case !n.IsArray:
		case n.Array == nil:
			omitted.Node(n, n.Err)
		case typeNames[n.Array.Type.String()] == "":
			omitted.Node(n, fmt.Errorf("safetensors has no type for %.100q", n.Array.Type.String()))
		case key == metadataKey, !utf8.ValidString(key):
			omitted.Node(n, errors.New("the name is not allowed in safetensors"))
		default:
			arrays = append(arrays, named{n, key})
		}
	}
	for _, sub := range g.Groups {
		arrays = collect(arrays, sub, prefix+sub.Node.Name()+"/", omitted)
	}
	return arrays
}

// attributeTexts gives what is not a string as JSON: metadata holds only strings.
func attributeTexts(dir *catalog.Node, attributes meaning.Attributes, omitted *view.Omissions) map[string]string {
	texts, left := map[string]string{}, MaxMetadata
	for _, a := range attributes {
		text := a.String()
		if size := len(a.Name) + len(text); size > left {
			omitted.Attribute(dir, a.Name, fmt.Errorf("beyond the limit of %d bytes of metadata", MaxMetadata))
		} else {
			texts[a.Name], left = text, left-size
		}
	}
	return texts
}
