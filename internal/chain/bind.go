package chain

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/zarrfs/zarrfs/internal/dtype"
)

// role is where a codec may stand in a v3 chain.
type role uint8

const (
	arrayToArray role = iota
	arrayToBytes
	bytesToBytes
	// samplesToBytes is array-to-bytes, except that some writers put it behind the bytes codec.
	samplesToBytes
)

// versions says under which Zarr formats a name means a codec.
type versions uint8

const (
	// fromNumcodecs has its id in v2, and in v3 that with or without "numcodecs.".
	fromNumcodecs versions = iota
	// prefixedInV3 needs the prefix: its bare name is another codec.
	prefixedInV3
	onlyV3
)

type definition struct {
	role     role
	versions versions
	bind     func(b *binder, p *params) error
}

// known is set by init because sharding, which it names, refers back to it.
var known map[string]definition

func init() {
	known = map[string]definition{
		"transpose":        {arrayToArray, onlyV3, (*binder).transpose},
		"scale_offset":     {arrayToArray, onlyV3, (*binder).scaleOffset},
		"cast_value":       {arrayToArray, onlyV3, (*binder).castValue},
		"astype":           {arrayToArray, fromNumcodecs, (*binder).asType},
		"bitround":         {arrayToArray, fromNumcodecs, (*binder).bitRound},
		"categorize":       {arrayToArray, fromNumcodecs, (*binder).categorize},
		"delta":            {arrayToArray, fromNumcodecs, (*binder).delta},
		"fixedscaleoffset": {arrayToArray, fromNumcodecs, (*binder).fixedScaleOffset},
		"packbits":         {arrayToArray, prefixedInV3, (*binder).packBits},
		"quantize":         {arrayToArray, fromNumcodecs, (*binder).quantize},

		"bytes":            {arrayToBytes, onlyV3, (*binder).bytes},
		"endian":           {arrayToBytes, onlyV3, (*binder).bytes}, // its name in drafts
		"sharding_indexed": {arrayToBytes, onlyV3, (*binder).shards},
		"json2":            {arrayToBytes, fromNumcodecs, (*binder).json},
		"vlen-array":       {arrayToBytes, fromNumcodecs, (*binder).vlenArray},
		"vlen-bytes":       {arrayToBytes, fromNumcodecs, (*binder).vlenBytes},
		"vlen-utf8":        {arrayToBytes, fromNumcodecs, (*binder).vlenUTF8},

		"blosc":               {bytesToBytes, fromNumcodecs, (*binder).blosc},
		"bz2":                 {bytesToBytes, fromNumcodecs, (*binder).bzip2},
		"gzip":                {bytesToBytes, fromNumcodecs, (*binder).gzip},
		"lz4":                 {bytesToBytes, fromNumcodecs, (*binder).lz4},
		"lzma":                {bytesToBytes, fromNumcodecs, (*binder).lzma},
		"zlib":                {bytesToBytes, fromNumcodecs, (*binder).zlib},
		"zstd":                {bytesToBytes, fromNumcodecs, (*binder).zstd},
		"shuffle":             {bytesToBytes, fromNumcodecs, (*binder).shuffle},
		"adler32":             {bytesToBytes, fromNumcodecs, (*binder).adler32},
		"crc32":               {bytesToBytes, fromNumcodecs, (*binder).crc32},
		"crc32c":              {bytesToBytes, fromNumcodecs, (*binder).crc32c},
		"fletcher32":          {bytesToBytes, fromNumcodecs, (*binder).fletcher32},
		"jenkins_lookup3":     {bytesToBytes, fromNumcodecs, (*binder).lookup3},
		"cupy_cpu_compressor": {bytesToBytes, fromNumcodecs, (*binder).cupy},
	}
}

var (
	byteType = dtype.Type{Kind: dtype.Uint, Size: 1}

	errNoValueCodec = errors.New("variable-length elements need a codec such as vlen-utf8")
	errCodecOrder   = errors.New("codecs must be array-to-array, then exactly one array-to-bytes, then bytes-to-bytes")
)

// binder builds a Chain. Its Element describes what the next codec is given.
type binder struct {
	Element
	chain *Chain
	v3    bool
	name  string // of the codec being bound
	count *int   // of the array's codecs so far
	// reshaped is set from a reshape codec until the codec that it serves.
	reshaped bool
}

func newBinder(e Element, v3 bool, count *int) *binder {
	return &binder{Element: e, chain: &Chain{rank: e.Rank, itemSize: e.Type.Size}, v3: v3, count: count}
}

// NewV2 binds a v2 array's order, filters and compressor, which may be nil. A
// Spec's Name is the codec's id.
func NewV2(e Element, fortran bool, filters []Spec, compressor *Spec) (*Chain, error) {
	b := newBinder(e, false, new(int))
	if fortran {
		b.permute(reversedAxes(e.Rank))
	}
	b.swap(e.Type)
	if compressor != nil {
		filters = append(slices.Clip(filters), *compressor)
	}
	for _, s := range filters {
		if _, err := b.bind(s); err != nil {
			return nil, err
		}
	}
	return b.finish()
}

// NewV3 binds a v3 array's codecs.
func NewV3(e Element, codecs []Spec) (*Chain, error) { return bindV3(e, codecs, new(int)) }

func bindV3(e Element, codecs []Spec, count *int) (*Chain, error) {
	e.Type = e.Type.WithOrder(false)
	b := newBinder(e, true, count)
	serialized := false
	for _, s := range codecs {
		r, err := b.bind(s)
		if err != nil {
			return nil, err
		}
		if r != samplesToBytes && serialized != (r == bytesToBytes) {
			return nil, fmt.Errorf("codec %q is out of place: %w", s.Name, errCodecOrder)
		}
		serialized = r != arrayToArray
	}
	if !serialized {
		return nil, errCodecOrder
	}
	return b.finish()
}

// Known reports whether a v3 codec's name is one that NewV3 understands.
func Known(name string) bool {
	_, _, ok := lookUp(name, true)
	return ok
}

func lookUp(spelling string, v3 bool) (name string, d definition, ok bool) {
	name, prefixed := spelling, false
	if v3 {
		name, prefixed = strings.CutPrefix(spelling, "numcodecs.")
	}
	if d, ok = registered(spelling); ok {
		return spelling, d, true
	}
	if d, ok = known[name]; !ok {
		d, ok = decodedOnly[name]
	}
	switch d.versions {
	case onlyV3:
		ok = v3 && !prefixed
	case prefixedInV3:
		ok = v3 == prefixed
	case fromNumcodecs:
	}
	return name, d, ok
}

func (b *binder) bind(s Spec) (role, error) {
	name, d, ok := lookUp(s.Name, b.v3)
	switch *b.count++; {
	case *b.count > maxCodecs:
		return 0, fmt.Errorf("has more than %d codecs", maxCodecs)
	case name == "pickle":
		return 0, fmt.Errorf("codec %q is refused: decoding it would run code from the store", s.Name)
	case !ok:
		return 0, fmt.Errorf("unsupported codec %.100q", s.Name)
	case d.role == bytesToBytes && b.Type.IsVariable():
		return 0, errNoValueCodec
	}
	b.name = name
	b.chain.names = append(b.chain.names, name)
	if _, ok := decodedOnly[name]; ok && BuiltIn(s.Name) {
		b.forbidWrites(errDecodedOnly)
	}
	p := newParams(s.Config)
	err := d.bind(b, p)
	if err = cmp.Or(p.err, err); err != nil {
		return 0, fmt.Errorf("codec %s: %w", name, err)
	}
	if d.role == bytesToBytes && !b.v3 { // Blosc shuffles by the size of what it is given
		b.Type = byteType
	}
	return d.role, nil
}

func (b *binder) finish() (*Chain, error) {
	if b.Type.IsVariable() {
		return nil, errNoValueCodec
	}
	if b.reshaped {
		return nil, errors.New(`unsupported codec "reshape": it is read only ahead of an image codec or zfp`)
	}
	b.chain.findSharding()
	return b.chain, nil
}

func (b *binder) add(s stage) { b.chain.stages = append(b.chain.stages, namedStage{s, b.name}) }

// forbidWrites records the first reason, if err is one.
func (b *binder) forbidWrites(err error) {
	if err != nil && b.chain.readOnly == nil {
		b.chain.readOnly = fmt.Errorf("codec %s: %w", b.name, err)
	}
}

// onlyForWrites forgives what was wrong with p so far: it cannot hinder reading.
func (b *binder) onlyForWrites(p *params) {
	b.forbidWrites(p.err)
	p.err = nil
}

// cupy unwraps the compressor of a store that zarr-python 2 wrote from a GPU.
func (b *binder) cupy(p *params) error {
	const key = "compressor_config"
	if !p.has(key) {
		return nil
	}
	_, err := b.bind(Spec{param(newParams(p.fields[key]), "id", ""), p.fields[key]})
	return err
}
