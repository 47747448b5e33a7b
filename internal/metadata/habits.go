package metadata

import (
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/zarrfs/zarrfs/internal/chain"
	"github.com/zarrfs/zarrfs/internal/dtype"
)

// This file holds writers' habits: spellings that no specification allows, but that
// have one meaning. Each is rewritten, in the parsed document, as the standard
// spelling, so nothing else knows of it and the stored document stays as it is. What
// could mean two things is refused by its field's name, here or by its reader.

// respellV2 rewrites a parsed .zarray in place.
func respellV2(doc, attributes Attributes) error {
	respellSizes(doc.value("chunks"))
	if isNoCompressor(doc.value("compressor")) {
		doc.replace("compressor", nil)
	}
	err := resolveShuffle(doc, attributes) // while its quotes still tell the writer
	for _, codec := range codecObjectsV2(doc) {
		respellCodecV2(codec)
	}
	return err
}

func codecObjectsV2(doc Attributes) []any {
	return append(slices.Clone(field[[]any](doc, "filters")), doc.value("compressor"))
}

// isNoCompressor knows n5-zarr's {"type": "raw"}, its later {"id": "raw"}, and the
// empty object that R writes for null.
func isNoCompressor(v any) bool {
	object, isObject := v.(Attributes)
	name, hasID := object.Get("id")
	if !hasID {
		name = object.value("type")
	}
	return isObject && (len(object) == 0 || name == "raw" && !chain.Known("raw"))
}

func respellCodecV2(v any) {
	if codec, isObject := v.(Attributes); isObject && chain.BuiltIn(field[string](codec, "id")) {
		respellOptions(codec)
		respellCodecV2(codec.value("compressor_config"))
	}
}

// respellV3 rewrites an array's parsed zarr.json, and returns it.
func respellV3(doc Attributes) (Attributes, error) {
	doc = respellCodecsV3(doc, "codecs")
	switch name, config := extension(doc.value("chunk_grid")); name {
	case "rectilinear":
		respellSizes(config.value("chunk_shapes"))
	case "regular":
		axes := field[[]any](config, "chunk_shape")
		respellSizes(axes)
		if !slices.ContainsFunc(axes, isList) {
			break
		}
		// zarr-python 3.2 called a grid regular if its first axis was.
		for _, axis := range axes {
			if edges, _ := axis.([]any); slices.ContainsFunc(edges, isList) {
				return doc, errors.New("chunk_shape holds nested lists, which only a rectilinear grid gives a meaning")
			}
		}
		doc.replace("chunk_grid", named("rectilinear", Attribute{"kind", "inline"}, Attribute{"chunk_shapes", axes}))
	}
	return doc, nil
}

func isList(v any) bool {
	_, ok := v.([]any)
	return ok
}

// respellCodecsV3 rewrites the list of codecs that is a member of an object, and
// returns the object. As in drafts of v3, zarrita.js and older GDAL leave out the
// array-to-bytes codec, or the whole list, and mean little-endian bytes.
func respellCodecsV3(object Attributes, member string) Attributes {
	codecs, ok := object.value(member).([]any)
	if !ok && object.value(member) != nil {
		return object
	}
	names := make([]string, len(codecs))
	for i, codec := range codecs {
		name, config := extension(codec)
		if names[i] = name; config == nil || !chain.BuiltIn(name) {
			continue
		}
		respellOptions(config)
		if name == "sharding_indexed" {
			// Absent index codecs stay an error: in drafts they meant a checksum.
			if config.value("index_codecs") != nil {
				config = respellCodecsV3(config, "index_codecs")
			}
			codec.(Attributes).replace("configuration", respellCodecsV3(config, "codecs"))
		}
	}
	place, lacking := chain.SerializerGap(names)
	if !lacking {
		return object
	}
	codecs = slices.Insert(codecs, place, any(named("bytes", Attribute{"endian", "little"})))
	others := slices.DeleteFunc(object, func(a Attribute) bool { return a.Name == member })
	return append(others, Attribute{member, codecs})
}

// respellSizes rewrites a list of sizes or axes, however nested. zarr-python stored
// Python's True and False as it was given them, and some languages have only floats.
func respellSizes(v any) {
	items, _ := v.([]any)
	for i, item := range items {
		respellSizes(item)
		if n, ok := integer(item); ok {
			items[i] = number(n)
		} else if truth, ok := item.(bool); ok {
			items[i] = truthAsNumber[truth]
		}
	}
}

func number(n int64) json.Number { return json.Number(strconv.FormatInt(n, 10)) }

var (
	truthAsNumber = map[bool]json.Number{false: "0", true: "1"}
	// truths are the words that GDAL takes for a boolean, and stores as they were typed.
	truths = map[string]any{
		"yes": true, "true": true, "on": true, "1": true,
		"no": false, "false": false, "off": false, "0": false,
	}
	// shuffles are the words of GDAL, of v3 and of numcodecs' constants, by v2's numbers.
	shuffles = map[string]any{
		"0": number(0), "none": number(0), "noshuffle": number(0), "false": number(0),
		"1": number(1), "byte": number(1), "shuffle": number(1), "true": number(1),
		"2": number(2), "bit": number(2), "bitshuffle": number(2),
		"-1": number(-1), "autoshuffle": number(-1),
	}
)

// respellOptions rewrites a codec's options. netCDF-C quotes their numbers, and GDAL
// stores whatever is not an integer as text.
func respellOptions(config Attributes) {
	for i, option := range config {
		var word string
		switch v := option.Value.(type) {
		case string, bool, json.Number:
			word = strings.ToLower(strings.TrimSpace(fmt.Sprint(v)))
		}
		var meant any
		switch option.Name {
		case "chunk_shape", "order":
			respellSizes(option.Value)
		case "filters": // of LZMA
			for _, filter := range field[[]any](config, option.Name) {
				options, _ := filter.(Attributes)
				respellOptions(options)
			}
		case "checksum":
			meant = truths[word]
		case "shuffle":
			meant = shuffles[word]
		case "cname", "endian", "location", "index_location":
			if _, isText := option.Value.(string); isText {
				meant = word
			}
		case "elementsize":
			if word != "0" { // resolveShuffle's, where it can be resolved
				meant = quotedNumber(word)
			}
		case "level", "clevel", "acceleration", "blocksize", "typesize", "initval",
			"digits", "keepbits", "scale", "offset", "format", "check", "id", "dist", "dict_size", "lc", "lp", "pb":
			meant = quotedNumber(word)
		}
		if meant != nil {
			config[i].Value = meant
		}
	}
}

// quotedNumber returns the number that text spells, or nil.
func quotedNumber(text string) any {
	p := newParser([]byte(text))
	if n, err := p.number(true); err == nil && p.at == len(text) {
		return n
	}
	if n, err := strconv.ParseInt(text, 10, 64); err == nil { // such as +5 or 05
		return number(n)
	}
	return nil
}

// respellFill returns a parsed fill value as its type spells it.
func respellFill(v any, t dtype.Type) any {
	// netCDF-C 4.8.0 wrote _FillValue as the list that every attribute is, and R boxes
	// scalars. For some types a list is a value: of bytes, or any JSON.
	if items, _ := v.([]any); len(items) == 1 && t.Kind != dtype.JSON {
		_, isByte := integer(items[0])
		if !isByte || !slices.Contains([]dtype.Kind{dtype.Bytes, dtype.Void, dtype.Record, dtype.Blob}, t.Kind) {
			v = items[0]
		}
	}
	// netCDF-3 and Java have only signed integers, and mean the same bits. Beyond the
	// signed type's range there are none: readers wrap or clamp.
	if t.Kind == dtype.Uint && v != nil {
		if bits, err := (dtype.Type{Kind: dtype.Int, Size: t.Size}).ParseFill(strict(v)); err == nil {
			return json.Number(t.FillJSON(bits, 2))
		}
	}
	return v
}
