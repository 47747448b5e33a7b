package codec_test

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"math"
	"os"
	"path/filepath"
	"slices"
	"testing"

	"github.com/zarrfs/zarrfs/codec"
	"github.com/zarrfs/zarrfs/zarr"
)

// xor flips bits, and has the fault that its configuration names.
type xor struct {
	Key   byte
	Fault string
}

func configureXOR(config json.RawMessage) (codec.Codec, error) {
	var x xor
	err := json.Unmarshal(config, &x)
	switch x.Fault {
	case "refuses":
		return nil, errors.New("no")
	case "nil":
		return nil, nil
	case "panics at once":
		panic("no")
	}
	return x, err
}

func init() {
	if err := codec.Register("test.xor", configureXOR); err != nil {
		panic(err)
	}
}

func (x xor) MaxEncodedSize(size int64) int64 {
	switch x.Fault {
	case "no bound":
		return math.MaxInt64
	case "low bound":
		return size - 1
	}
	return size
}

func (x xor) Encode(dst, src []byte) ([]byte, error) {
	switch x.Fault {
	case "ignores dst":
		dst = nil
	case "empty":
		return dst, nil
	case "lossy":
		x.Key++
	case "panics":
		panic("no")
	}
	for _, b := range src {
		dst = append(dst, b^x.Key)
	}
	return dst, nil
}

func (x xor) Decode(dst, src []byte) (int, error) {
	switch {
	case len(src) > len(dst):
		return 0, io.ErrShortBuffer
	case x.Fault == "panics":
		panic("no")
	case x.Fault == "fails":
		return 0, zarr.ErrNotFound
	case x.Fault == "idle":
		return len(src), nil
	}
	for i, b := range src {
		dst[i] = b ^ x.Key
	}
	return len(src) + map[string]int{"long": 1 << 30, "short": -1, "negative": -1 << 30}[x.Fault], nil
}

// layouts returns arrays that use the codec: the name of their metadata, and its text.
func layouts(fault string) map[string][2]string {
	config := fmt.Sprintf(`"key": 85, "fault": %q`, fault)
	entry := `{"name": "test.xor", "configuration": {` + config + `}}`
	v3 := func(codecs string) [2]string {
		return [2]string{"zarr.json", `{"zarr_format": 3, "node_type": "array", "shape": [8, 12], "data_type": "int16", "fill_value": 0,
			"chunk_grid": {"name": "regular", "configuration": {"chunk_shape": [8, 12]}}, "chunk_key_encoding": {"name": "v2"}, "codecs": ` + codecs + `}`}
	}
	return map[string][2]string{
		"v2": {".zarray", `{"zarr_format": 2, "shape": [8, 12], "chunks": [8, 12], "dtype": "<i2", "fill_value": 0, "order": "C",
			"filters": null, "compressor": {"id": "test.xor", ` + config + `}}`},
		"v3":         v3(`["bytes", ` + entry + `]`),
		"compressed": v3(`["bytes", ` + entry + `, "zstd", "crc32c"]`),
		"sharded":    v3(sharded("[4, 4]", `["bytes", `+entry+`]`)),
		"nested":     v3(sharded("[4, 12]", sharded("[4, 4]", `["bytes", `+entry+`]`))),
	}
}

func openArray(t *testing.T, dir string, layout [2]string) (*zarr.Array, error) {
	must(t, os.WriteFile(filepath.Join(dir, layout[0]), []byte(layout[1]), 0o666))
	s, err := zarr.Open(t.Context(), dir, zarr.Writable(), zarr.WithScratch(t.TempDir()))
	must(t, err)
	t.Cleanup(func() { _ = s.Close() }) // It repeats a failed write's error.
	return s.Array(t.Context(), "")
}

var origin = []int64{0, 0}

func written(t *testing.T, layout [2]string) (dir string, err error) {
	dir = t.TempDir()
	a, err := openArray(t, dir, layout)
	must(t, err)
	return dir, a.WriteBox(t.Context(), sample(), origin, shape)
}

func TestARegisteredCodecInAStore(t *testing.T) {
	for _, fault := range []string{"", "no bound", "ignores dst"} {
		for name, layout := range layouts(fault) {
			t.Run(fault+"/"+name, func(t *testing.T) {
				dir, err := written(t, layout)
				must(t, err)
				stored, err := os.ReadFile(dir + "/0.0")
				must(t, err)
				if first, _ := (xor{Key: 85}).Encode(nil, sample()[:8]); name != "compressed" && !bytes.HasPrefix(stored, first) {
					t.Errorf("stored %v", stored)
				}
				a, err := openArray(t, dir, layout)
				must(t, err)
				must(t, a.WriteBox(t.Context(), []byte{7, 7}, origin, []int64{1, 1}))
				a, err = openArray(t, dir, layout)
				must(t, err)
				got := make([]byte, len(sample()))
				if must(t, a.ReadBox(t.Context(), got, origin, shape)); !bytes.Equal(got, slices.Replace(sample(), 0, 2, 7, 7)) {
					t.Errorf("read %v", got)
				}
			})
		}
	}
}

func TestAFaultyCodecStoresNothing(t *testing.T) {
	for _, fault := range []string{"low bound", "empty", "lossy", "panics", "fails", "idle", "long", "short"} {
		for name, layout := range layouts(fault) {
			dir, err := written(t, layout)
			if _, missing := os.Stat(dir + "/0.0"); err == nil || missing == nil || errors.Is(err, zarr.ErrNotFound) {
				t.Errorf("%s, %s: the write gave %v, and its chunk %v", fault, name, err, missing)
			}
		}
	}
}

func TestAFaultyCodecReadsNothing(t *testing.T) {
	for name, sound := range layouts("") {
		dir, err := written(t, sound)
		must(t, err)
		for _, fault := range []string{"panics", "fails", "long", "short", "negative"} {
			a, err := openArray(t, dir, layouts(fault)[name])
			must(t, err)
			if err := a.ReadBox(t.Context(), sample(), origin, shape); !errors.Is(err, zarr.ErrCorrupt) || errors.Is(err, zarr.ErrNotFound) {
				t.Errorf("%s, %s: %v", fault, name, err)
			}
		}
		for _, fault := range []string{"refuses", "nil", "panics at once"} {
			if _, err := openArray(t, dir, layouts(fault)[name]); !errors.Is(err, zarr.ErrUnsupported) {
				t.Errorf("%s, %s: %v", fault, name, err)
			}
		}
	}
}

func TestNamesThatCannotBeRegistered(t *testing.T) {
	for _, name := range []string{"", "zstd", "numcodecs.zlib", "pickle", "test.xor"} {
		if codec.Register(name, configureXOR) == nil {
			t.Errorf("registered %q", name)
		}
	}
	if codec.Register("test.other", nil) == nil {
		t.Error("registered no function")
	}
}
