package kerchunk

import (
	"bytes"
	"cmp"
	"context"
	"encoding/base64"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"path"
	"slices"
	"strconv"
	"strings"

	"github.com/klauspost/compress/gzip"
	"github.com/klauspost/compress/zstd"

	"github.com/zarrfs/zarrfs/internal/store"
	"github.com/zarrfs/zarrfs/internal/store/reference"
)

const (
	// entryCost is the memory of an entry beside its key, with room for the slice to grow.
	entryCost = 128
	maxWindow = 128 << 20

	gzipMagic, zstdMagic, parquetMagic = "\x1f\x8b", "\x28\xb5\x2f\xfd", "PAR1"
	byteOrderMark                      = "\uFEFF"
)

var (
	// ErrParquet names the form of references that is not read.
	ErrParquet = errors.New("these are Kerchunk references in Parquet, which zarrfs cannot read; it reads them in JSON")
	// ErrNotReferences means that a file is something else altogether.
	ErrNotReferences = errors.New("not a file of Kerchunk references")
)

// Resembles reports whether a file that starts so is for Open to judge.
func Resembles(start []byte) bool {
	start = bytes.TrimLeft(bytes.TrimPrefix(start, []byte(byteOrderMark)), space)
	return slices.ContainsFunc([]string{"{", gzipMagic, zstdMagic, parquetMagic}, func(magic string) bool {
		return bytes.HasPrefix(start, []byte(magic))
	})
}

// IsParquetIndex reports whether a .zmetadata is that of references in Parquet. It
// looks like consolidated metadata, but its arrays have no chunks.
func IsParquetIndex(document []byte) (found bool) {
	const member = "record_size"
	if bytes.Contains(document, []byte(member)) {
		_ = eachMember(document, func(name string, _ []byte) error {
			found = found || name == member
			return nil
		})
	}
	return found
}

// entry is an object: data, or else a range of a file.
type entry struct {
	key      string
	data     []byte
	location *string // shared among entries
	part     reference.Range
}

// index is sorted by key, and immutable.
type index []entry

func (x index) search(key string) (int, bool) {
	return slices.BinarySearchFunc(x, key, func(e entry, key string) int { return strings.Compare(e.key, key) })
}

// parse reads a file of either version into at most limit bytes of memory.
func parse(ctx context.Context, file []byte, limit int64) (index, error) {
	b := builder{limit: limit, left: limit, locations: map[string]*string{}}
	text, err := b.unpack(file)
	if err != nil {
		return nil, err
	}
	top := map[string][]byte{"version": nil, "templates": nil, "gen": nil, "refs": nil}
	err = eachMember(text, func(name string, value []byte) error {
		if _, wanted := top[name]; wanted {
			top[name] = value
		}
		return nil
	})
	switch {
	case err != nil:
		return nil, fmt.Errorf("%w: %w", ErrNotReferences, err)
	case IsParquetIndex(text):
		return nil, ErrParquet
	case top["version"] == nil:
		err = b.addVersion0(text)
	case string(top["version"]) == "1":
		err = b.addVersion1(ctx, top["refs"], top["templates"], top["gen"])
	default:
		err = fmt.Errorf("version %.20q of Kerchunk references is not supported; 0 and 1 are", top["version"])
	}
	if err != nil {
		return nil, err
	}
	return b.finish()
}

type builder struct {
	limit, left int64 // bytes
	entries     index
	locations   map[string]*string
}

func (b *builder) tooLarge() error {
	return fmt.Errorf("the references need over %d MiB of memory; a larger --cache allows more", b.limit>>20)
}

func (b *builder) spend(bytes int) error {
	if b.left -= int64(bytes); b.left < 0 {
		return b.tooLarge()
	}
	return nil
}

// unpack returns a file's JSON.
func (b *builder) unpack(file []byte) (text []byte, err error) {
	var packed io.Reader
	switch {
	case bytes.HasPrefix(file, []byte(parquetMagic)):
		return nil, ErrParquet
	case bytes.HasPrefix(file, []byte(gzipMagic)):
		packed, err = gzip.NewReader(bytes.NewReader(file))
	case bytes.HasPrefix(file, []byte(zstdMagic)):
		var decoder *zstd.Decoder
		if decoder, err = zstd.NewReader(bytes.NewReader(file), zstd.WithDecoderConcurrency(1), zstd.WithDecoderMaxWindow(maxWindow)); err == nil {
			defer decoder.Close()
		}
		packed = decoder
	}
	if err == nil && packed != nil {
		// An archive of something else need not be unpacked to the limit.
		start := make([]byte, 64)
		n, _ := io.ReadFull(packed, start)
		if !Resembles(start[:n]) {
			return nil, ErrNotReferences
		}
		file, err = io.ReadAll(io.LimitReader(io.MultiReader(bytes.NewReader(start[:n]), packed), b.limit+1))
	}
	if err == nil && int64(len(file)) > b.limit {
		err = b.tooLarge()
	}
	return bytes.TrimPrefix(file, []byte(byteOrderMark)), err
}

func (b *builder) addVersion0(text []byte) error {
	err := eachMember(text, func(key string, value []byte) error { return b.addMember(key, value, nil) })
	if err != nil && b.left >= 0 {
		err = fmt.Errorf("%w: %w", ErrNotReferences, err)
	}
	return err
}

func (b *builder) addVersion1(ctx context.Context, refs, templates, gen []byte) error {
	if len(templates) > maxRules || len(gen) > maxRules {
		return fmt.Errorf(`"templates" and "gen" may each have %d MiB`, maxRules>>20)
	}
	names, err := parseTemplates(templates)
	if err != nil {
		return fmt.Errorf("templates: %w", err)
	}
	rendered := map[string]string{}
	expand := func(location string) (string, error) {
		if known, ok := rendered[location]; ok {
			return known, nil
		}
		t, err := parseTemplate(location)
		if err == nil {
			rendered[location], err = t.render(names)
		}
		return rendered[location], cmp.Or(err, b.spend(len(rendered[location])))
	}
	if len(names) == 0 {
		expand = nil
	}
	if refs != nil {
		if err := eachMember(refs, func(key string, value []byte) error { return b.addMember(key, value, expand) }); err != nil {
			return fmt.Errorf("refs: %w", err)
		}
	}
	var generators []generator
	if gen != nil && json.Unmarshal(gen, &generators) != nil {
		return errors.New("gen: expected a list of generators")
	}
	for i, g := range generators {
		if err := b.generate(ctx, g, names); err != nil {
			return fmt.Errorf("gen %d: %w", i, err)
		}
	}
	return nil
}

// addMember takes a function for the templates in a location, or nil.
func (b *builder) addMember(key string, value []byte, expand func(string) (string, error)) error {
	switch value[0] {
	case '{':
		return b.add(entry{key: key, data: bytes.Clone(value)})
	case '[':
		location, part, err := parseReference(value)
		if err == nil && expand != nil && strings.Contains(location, "{{") {
			location, err = expand(location)
		}
		if err != nil {
			return err
		}
		return b.addReference(key, location, part)
	}
	text, err := unquote(value)
	if err != nil {
		return errors.New("expected text, an object or a reference")
	}
	data := []byte(text)
	if encoded, ok := strings.CutPrefix(text, "base64:"); ok {
		if data, err = base64.StdEncoding.DecodeString(encoded); err != nil {
			return err
		}
	}
	return b.add(entry{key: key, data: data})
}

// parseReference reads [URL] or [URL, OFFSET, LENGTH].
func parseReference(value []byte) (location string, part reference.Range, err error) {
	quoted, rest, end := cutValue(value[1:])
	location, err = unquote(quoted)
	if err == nil && end == ']' && len(rest) == 0 {
		return location, reference.Range{Whole: true}, nil
	}
	offset, rest, comma := cutValue(rest)
	length, rest, last := cutValue(rest)
	if err != nil || end != ',' || comma != ',' || last != ']' || len(rest) > 0 {
		return "", part, errors.New("expected [URL] or [URL, OFFSET, LENGTH]")
	}
	part, err = parseRange(string(offset), string(length))
	return location, part, err
}

func parseRange(offset, length string) (reference.Range, error) {
	first, err := strconv.ParseUint(strings.TrimSpace(offset), 10, 62)
	count, lengthErr := strconv.ParseUint(strings.TrimSpace(length), 10, 62)
	if err != nil || lengthErr != nil {
		return reference.Range{}, fmt.Errorf("%.30q and %.30q are no offset and length", offset, length)
	}
	return reference.Range{Offset: int64(first), Length: int64(count)}, nil
}

func (b *builder) addReference(key, location string, part reference.Range) error {
	if b.locations[location] == nil {
		b.left -= int64(entryCost + len(location))
		b.locations[location] = new(location)
	}
	return b.add(entry{key: key, location: b.locations[location], part: part})
}

// add leaves out a key that no reader could ask for.
func (b *builder) add(e entry) error {
	if store.CheckKey(e.key) == nil {
		b.entries = append(b.entries, e)
	}
	return b.spend(entryCost + len(e.key) + len(e.data))
}

// finish keeps the last entry of each key, as Python does.
func (b *builder) finish() (index, error) {
	if !slices.ContainsFunc(b.entries, func(e entry) bool { return isNodeDocument(e.key) }) {
		return nil, fmt.Errorf("%w: it names no Zarr array or group", ErrNotReferences)
	}
	slices.Reverse(b.entries)
	slices.SortStableFunc(b.entries, func(x, y entry) int { return strings.Compare(x.key, y.key) })
	return slices.CompactFunc(b.entries, func(x, y entry) bool { return x.key == y.key }), nil
}

func isNodeDocument(key string) bool {
	name := path.Base(key)
	return name == ".zarray" || name == ".zgroup" || name == "zarr.json"
}
