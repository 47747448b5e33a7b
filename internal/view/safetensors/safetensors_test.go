package safetensors

import (
	"bytes"
	"encoding/binary"
	"encoding/json"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/zarrfs/zarrfs/internal/view"
	"github.com/zarrfs/zarrfs/internal/view/viewtest"
)

func TestTensorsAreAlignedWithoutGaps(t *testing.T) {
	s := viewtest.New(t)
	s.Group("", `{"note": "a\"b", "lr": [0.5, NaN]}`)
	s.Array("a", "|u1", "{}", 3)
	s.Array(`b"`, "<f8", "{}")
	s.Array("empty", "<f2", "{}", 0, 2)
	s.Array("wide", "<c16", "{}", 2)
	s.Array(metadataKey, "|u1", "{}", 2)
	file := s.ReadAll(s.Build(Kind, ""))

	end := lengthSize + binary.LittleEndian.Uint64(file)
	var header struct {
		Metadata map[string]string `json:"__metadata__"`
	}
	var tensors map[string]tensor
	for _, into := range []any{&header, &tensors} {
		if err := json.Unmarshal(file[lengthSize:end], into); err != nil {
			t.Fatal(err)
		}
	}
	delete(tensors, metadataKey)
	if diff := cmp.Diff(map[string]tensor{
		`b"`:    {"F64", []int64{}, [2]int64{0, 8}},
		"empty": {"F16", []int64{0, 2}, [2]int64{8, 8}},
		"a":     {"U8", []int64{3}, [2]int64{8, 11}},
	}, tensors); diff != "" {
		t.Error(diff)
	}
	if want := append(viewtest.Pattern(`b"`, 0, 8), viewtest.Pattern("a", 0, 3)...); end%8 != 0 || !bytes.Equal(file[end:], want) {
		t.Errorf("the data at %d is %v, want %v", end, file[end:], want)
	}
	omitted := header.Metadata[view.OmittedAttribute]
	if header.Metadata["note"] != `a"b` || header.Metadata["lr"] != `[0.5,"NaN"]` ||
		!strings.Contains(omitted, "/wide") || !strings.Contains(omitted, metadataKey) {
		t.Errorf("metadata: %q", header.Metadata)
	}
}
