// Package safetensors is group.safetensors: a group's own numeric arrays as
// tensors, and its attributes as metadata.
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
}

// Kind is group.safetensors.
var Kind = view.Kind{Name: extension, OfGroup: true, Applies: view.Always, Build: build, Inputs: view.Members}

type tensor struct {
	Type    string   `json:"dtype"`
	Shape   []int64  `json:"shape"`
	Offsets [2]int64 `json:"data_offsets"`
}

func build(ctx context.Context, env view.Env, dir *catalog.Node) (view.File, error) {
	members, err := view.Members(ctx, env.Catalog, dir)
	if err != nil {
		return nil, err
	}
	var omitted view.Omissions
	header, data := map[string]any{}, new(view.Layout)
	for _, n := range selectArrays(members, &omitted) {
		start := data.Size()
		if n.Array.Size() > view.MaxFileSize-start {
			omitted.Node(n, view.ErrFileTooLarge)
			continue
		}
		data.Place(start, view.Elements(n))
		shape := append([]int64{}, n.Array.Shape...) // never null
		header[n.Name()] = tensor{typeNames[n.Array.Type.String()], shape, [2]int64{start, data.Size()}}
	}
	metadata := attributeTexts(dir, &omitted)
	if text := omitted.Report(env.Log, dir, extension); text != "" {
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

// selectArrays puts the widest types first. The format allows no gaps, and this
// is the order that aligns every element without them.
func selectArrays(members []*catalog.Node, omitted *view.Omissions) (arrays []*catalog.Node) {
	for _, n := range members {
		switch {
		case !n.IsArray:
		case n.Array == nil:
			omitted.Node(n, n.Err)
		case typeNames[n.Array.Type.String()] == "":
			omitted.Node(n, fmt.Errorf("safetensors has no type for %.100q", n.Array.Type.String()))
		case n.Name() == metadataKey, !utf8.ValidString(n.Name()):
			omitted.Node(n, errors.New("the name is not allowed in safetensors"))
		default:
			arrays = append(arrays, n)
		}
	}
	slices.SortStableFunc(arrays, func(a, b *catalog.Node) int { return cmp.Compare(b.Array.Type.Size, a.Array.Type.Size) })
	return arrays
}

// attributeTexts gives what is not a string as JSON: metadata holds only strings.
func attributeTexts(dir *catalog.Node, omitted *view.Omissions) map[string]string {
	texts, left := map[string]string{}, MaxMetadata
	attributes, err := view.GroupAttributes(dir)
	if err != nil {
		omitted.Node(dir, err)
	}
	for _, a := range attributes {
		var err error
		text, isString := a.Value.(string)
		if !isString {
			text, err = view.JSONText(a.Value)
		}
		size := len(a.Name) + len(text)
		if err == nil && size > left {
			err = fmt.Errorf("beyond the limit of %d bytes of metadata", MaxMetadata)
		}
		if err != nil {
			omitted.Attribute(dir, a.Name, err)
			continue
		}
		texts[a.Name], left = text, left-size
	}
	return texts
}
