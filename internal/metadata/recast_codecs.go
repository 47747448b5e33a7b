package metadata

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/zarrfs/zarrfs/internal/chain"
	"github.com/zarrfs/zarrfs/internal/dtype"
)

const numcodecsPrefix = "numcodecs."

var (
	// coreCompressors have no prefix in format 3, and wrappedCompressors need one.
	coreCompressors    = []string{"blosc", "zstd", "gzip", "crc32c"}
	wrappedCompressors = []string{"zlib", "bz2", "lz4", "lzma", "shuffle", "adler32", "crc32", "fletcher32", "jenkins_lookup3"}
	// portableFilters mean the same in both formats, on little-endian elements in C order.
	portableFilters = []string{"delta", "fixedscaleoffset", "quantize", "bitround"}
)

// step is one codec, under its name in some format.
type step struct {
	name   string
	config Attributes
}

func (s step) id() string { return strings.TrimPrefix(s.name, numcodecsPrefix) }

// encoding is how one chunk is stored, with no shards around it.
type encoding struct {
	format int
	// front makes bytes of the elements, and back is what is then done to those.
	front, back []step
	// In format 2 these two are no codecs.
	fortran, bigEndian bool
	indexAt            string // where the original's shards have their index
}

// chooseEncoding keeps as much of the original's as the copy can have.
func (c *recaster) chooseEncoding() (encoding, error) {
	e, t := c.readEncoding(), c.from.Type
	same := len(c.Axes) == len(c.from.Shape) || !e.fortran && !slices.ContainsFunc(e.front, isTransposition)
	if !same {
		e.fortran, e.front = false, slices.DeleteFunc(e.front, isTransposition)
	}
	wish := c.Codec
	if why := c.from.Codec.ReadOnly(); why != nil && !t.IsVariable() {
		e, same, wish = e.plain(t), false, cmp.Or(wish, "zstd")
		e.back = nil
		c.note("its codecs (%s) can only be read, so it is encoded anew", strings.Join(c.from.Codec.Names(), ", "))
	}
	if c.Format != e.format {
		if t.Kind == dtype.JSON {
			return e, fmt.Errorf("its Python objects cannot be carried to format %d", c.Format)
		}
		var frontKept, backKept bool
		e, frontKept, backKept = e.translate(t, len(c.Shape))
		if !backKept {
			wish = cmp.Or(wish, "zstd")
		}
		if same = same && frontKept && backKept; !frontKept || !backKept {
			c.note("format %d has no equal of its codecs (%s), so it is encoded anew", c.Format, strings.Join(c.from.Codec.Names(), ", "))
		}
	}
	if wish != "" {
		wanted, err := parseCompressor(wish)
		if err != nil {
			return e, err
		}
		if steps := e.stepsOf(wanted, t); !slices.EqualFunc(e.back, steps, compressesAlike) {
			e.back, same = steps, false
		}
	}
	c.out.SameObjects = same && c.sameGrid && (c.shards == nil || c.Layout != TensorStoreLayout)
	c.out.SameCodecs = c.out.SameObjects || same && c.sameChunks && c.from.Codec.Sharding() == nil
	if c.out.SameCodecs && !c.Recut {
		return e, nil
	}
	return c.prepareToEncode(e)
}

// prepareToEncode sees to it that encoding changes no value.
func (c *recaster) prepareToEncode(e encoding) (encoding, error) {
	t := c.from.Type
	if t.Kind == dtype.JSON {
		return e, errors.New("its Python objects can be copied only in the chunks and with the codec that they have")
	}
	lossy := c.from.Codec.Lossy()
	if lossy != "" && slices.ContainsFunc(e.front, func(s step) bool { return s.id() == lossy }) {
		c.note("the filter %s is left out, since encoding with it again could change values", lossy)
	}
	isPlain := !e.fortran && c.from.Codec.Sharding() == nil && slices.EqualFunc(e.front, e.plain(t).front, func(a, b step) bool { return a.name == b.name })
	if lossy != "" || t.IsVariable() && !isPlain {
		e, c.out.SameCodecs, c.out.SameObjects = e.plain(t), false, false
	}
	if t.IsVariable() && !c.setCompressors(e) {
		usual, _ := parseCompressor("")
		e.back, c.out.SameCodecs, c.out.SameObjects = e.stepsOf(usual, t), false, false
		c.setCompressors(e)
	}
	return e, nil
}

// setCompressors reports whether those of an encoding can encode.
func (c *recaster) setCompressors(e encoding) bool {
	c.out.compressors = nil
	for _, s := range e.back {
		if e.format == 2 {
			s, _ = s.compressorIn(3, c.from.Type)
		}
		c.out.compressors = append(c.out.compressors, s.v3())
	}
	codecs, err := c.out.Compressors()
	return err == nil && codecs.ReadOnly() == nil
}

func isTransposition(s step) bool { return s.name == "transpose" }

func (c *recaster) readEncoding() encoding {
	e := encoding{format: c.from.Format}
	var steps []step
	if e.format == 2 {
		declared, _ := dtype.ParseV2(strict(c.doc.value("dtype")))
		e.fortran, e.bigEndian = c.doc.value("order") == "F", declared.SwapUnit() != 1
		for _, item := range append(slices.Clone(field[[]any](c.doc, "filters")), c.doc.value("compressor")) {
			if object, ok := item.(Attributes); ok {
				steps = append(steps, step{field[string](object, "id"), object.omit(func(name string) bool { return name == "id" })})
			}
		}
	} else {
		steps = e.flatten(field[[]any](c.doc, "codecs"))
	}
	split := slices.IndexFunc(steps, func(s step) bool { return chain.TakesBytes(s.name, e.format) })
	if split < 0 {
		split = len(steps)
	}
	e.front, e.back = steps[:split:split], steps[split:]
	return e
}

// flatten puts the codecs inside shards in the place of those.
func (e *encoding) flatten(codecs []any) (steps []step) {
	for _, item := range codecs {
		switch name, config := extension(item); {
		case name == "sharding_indexed":
			e.indexAt = cmp.Or(e.indexAt, field[string](config, "index_location"))
			steps = append(steps, e.flatten(field[[]any](config, "codecs"))...)
		case name == "endian":
			steps = append(steps, step{"bytes", config})
		case chain.Known(name):
			steps = append(steps, step{name, config})
		}
	}
	return steps
}

// plain returns the encoding with no filter or transposition.
func (e encoding) plain(t dtype.Type) encoding {
	switch e.fortran = false; {
	case t.Kind == dtype.Text:
		e.front = []step{{name: "vlen-utf8"}}
	case t.Kind == dtype.Blob:
		e.front = []step{{name: "vlen-bytes"}}
	case e.format == 3:
		e.front = []step{{"bytes", Attributes{{"endian", "little"}}}}
	default:
		e.front = nil
	}
	return e
}

// translate returns the encoding in the other format, and which parts still give the same bytes.
func (e encoding) translate(t dtype.Type, rank int) (to encoding, frontKept, backKept bool) {
	to, backKept = encoding{format: 2 + 3 - e.format}.plain(t), true
	for _, s := range e.back {
		s, ok := s.compressorIn(to.format, t)
		to.back, backKept = append(to.back, s), backKept && ok
	}
	if !backKept {
		to.back = nil
	}
	reversed := identity(rank)
	slices.Reverse(reversed)
	order, bigEndian := identity(rank), e.bigEndian
	if e.fortran {
		order = reversed
	}
	var filters []step
	for _, s := range e.front {
		switch {
		case isTransposition(s):
			order = permute(order, transposition(s.config, rank))
		case s.name == "bytes":
			bigEndian = s.config.value("endian") == "big" && t.WithOrder(true).SwapUnit() != 1
		case !t.IsVariable() || !strings.HasPrefix(s.id(), "vlen-"):
			filters = append(filters, step{s.id(), s.config})
		}
	}
	fortran := !slices.Equal(order, identity(rank))
	if fortran && !slices.Equal(order, reversed) || bigEndian && (t.Kind == dtype.Record || t.Kind == dtype.Extension) ||
		len(filters) > 0 && (fortran || bigEndian || len(filters) > 1 || !filters[0].isPortable(t)) {
		return to, false, backKept
	}
	if to.format == 2 {
		to.fortran, to.bigEndian, to.front = fortran, bigEndian, append(filters, to.front...)
		return to, true, backKept
	}
	if bigEndian {
		to.front = []step{{"bytes", Attributes{{"endian", "big"}}}}
	}
	if fortran {
		to.front = slices.Insert(to.front, 0, step{"transpose", Attributes{{"order", reversed}}})
	}
	for _, s := range filters {
		to.front = slices.Insert(to.front, 0, step{numcodecsPrefix + s.name, s.config})
	}
	return to, true, backKept
}

func (s step) isPortable(t dtype.Type) bool {
	stored, given := field[string](s.config, "astype"), field[string](s.config, "dtype")
	// In format 3, zarr-python overlooks that quantize may change the type.
	return slices.Contains(portableFilters, s.name) && !strings.HasPrefix(stored, ">") &&
		(s.name != "quantize" || stored == "" || stored == given) && (s.name == "bitround" || given == t.V2())
}

// compressorIn returns a bytes-to-bytes codec as a format has it, if that does.
func (s step) compressorIn(format int, t dtype.Type) (_ step, ok bool) {
	id, config := s.id(), s.config
	setting := func(name string, usual any) Attribute {
		if v := s.config.value(name); v != nil {
			usual = v
		}
		return Attribute{name, usual}
	}
	// Format 2 lets through levels that format 3 does not, and decoding needs none.
	level := func(name string, usual, lowest, highest int64) Attribute {
		if n, ok := integer(s.config.value(name)); ok && n >= lowest {
			usual = min(n, highest)
		}
		return Attribute{name, usual}
	}
	switch id {
	case "blosc":
		size, shuffle := max(t.Size, 1), s.shuffle()
		if size > 255 {
			size = 1 // as c-blosc takes it
		}
		if shuffle < 0 {
			shuffle = 1 + 1/size // by bits for single bytes
		}
		config = Attributes{setting("cname", "lz4"), level("clevel", 5, 0, 9), {"shuffle", shuffle}, setting("blocksize", 0)}
		if format == 3 {
			config = append(config, Attribute{"typesize", size})
		}
	case "zstd":
		// TensorStore refuses the word in format 2, and every reader takes a checksum.
		if config = (Attributes{level("level", 0, -1<<17, 22)}); format == 3 {
			config = append(config, setting("checksum", false))
		}
	case "gzip":
		config = Attributes{level("level", 6, 0, 9)}
	case "crc32c":
		return step{name: id}, config.value("location") != "start"
	default:
		if format == 3 {
			return step{numcodecsPrefix + id, config}, slices.Contains(wrappedCompressors, id)
		}
	}
	return step{id, config}, slices.Contains(coreCompressors, id) || slices.Contains(wrappedCompressors, id)
}

// shuffle returns Blosc's, by its number in format 2.
func (s step) shuffle() int64 {
	text := string(strict(s.config.value("shuffle")))
	if i := slices.Index(bloscShuffles, strings.Trim(text, `"`)); i >= 0 {
		return int64(i)
	}
	if n, ok := map[string]int64{"0": 0, "2": 2, "-1": -1}[text]; ok {
		return n
	}
	return 1
}

func (e encoding) stepsOf(c compressor, t dtype.Type) []step {
	switch {
	case c.name == noCompressor:
		return nil
	case e.format == 2:
		config, _ := c.v2().(Attributes)
		return []step{{c.name, config[1:]}}
	}
	name, config := extension(c.v3(max(t.Size, 1)))
	return []step{{name, config}}
}

// compressesAlike reports whether two compressors agree in all that --codec can say.
func compressesAlike(a, b step) bool {
	setting := func(s step, name string) string {
		text := string(strict(s.config.value(name)))
		if s.id() == "zstd" && name == "level" && text == "0" {
			return "3" // which is zstd's default
		}
		return text
	}
	return a.id() == b.id() && (a.id() != "blosc" || a.shuffle() == b.shuffle()) &&
		!slices.ContainsFunc([]string{"level", "cname", "clevel"}, func(name string) bool { return setting(a, name) != setting(b, name) })
}

func (e encoding) typeV2(t dtype.Type) any {
	if t.IsVariable() {
		return "|O"
	}
	return t.WithOrder(e.bigEndian).V2()
}

func (e encoding) v2() (filters, compressor any) {
	var items []any
	for _, s := range slices.Concat(e.front, e.back) {
		items = append(items, append(Attributes{{"id", s.name}}, s.config...))
	}
	if last := len(items) - 1; len(e.back) > 0 && chain.TakesBytes(e.back[len(e.back)-1].name, 2) {
		items, compressor = items[:last], items[last]
	}
	if len(items) == 0 {
		return nil, compressor
	}
	return items, compressor
}

func (e encoding) v3() (codecs []any) {
	for _, s := range slices.Concat(e.front, e.back) {
		codecs = append(codecs, s.v3())
	}
	return codecs
}

func (s step) v3() Attributes {
	if shuffle := s.shuffle(); s.name == "blosc" && shuffle >= 0 {
		s.config = s.config.assign(Attribute{"shuffle", bloscShuffles[shuffle]})
	}
	if s.name == "bytes" || s.name == "crc32c" {
		return named(s.name, s.config...)
	}
	// zarr-python needs even an empty one.
	return Attributes{{"name", s.name}, {"configuration", append(Attributes{}, s.config...)}}
}
