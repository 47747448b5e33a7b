package codec_test

import (
	"bytes"
	"encoding/base64"
	"strings"
	"testing"

	"github.com/zarrfs/zarrfs/codec"
)

// This program has no line that starts decoders. imagecodecs wrote the numbers 0 to 11.
func TestCodecsThatAreOnlyDecoded(t *testing.T) {
	for _, c := range []struct{ id, dtype, stored string }{
		{"blosc2", "<i4", "BQGFBDAAAAAwAAAAQAAAAAAAAAAAAQUAAAAAAAAAAAAkAAAADAAAAAABAgMEBQYHCAkKCwAAAAAAAAAAAAAAAA=="},
		{"zfpy", "<i4", "emZwBTQAACAAAACIHwAAgAACEAAIBAABAAAAAAAAAAA="},
		{"imagecodecs_jpeg2k", "|u1", "/0//UQApAAAAAAAEAAAAAwAAAAAAAAAAAAAABAAAAAMAAAAAAAAAAAABBwEB/1IADAAAAAEAAAQEAAH/XAAEQED/ZAAlAAFDcmVhdGVkIGJ5IE9wZW5KUEVHIHZlcnNpb24gMi41LjT/kAAKAAAAAAAdAAH/k9+AYAal/M1/Z/UCW6txw//Z"},
		{"imagecodecs_jpegxl", "|u1", "/woQMBAUNwIIAAEAMABLGIsVChVboE842AA="},
		{"imagecodecs_png", "|u1", "iVBORw0KGgoAAAANSUhEUgAAAAQAAAADCAAAAACRn/EaAAAAEElEQVQImWNkYAQCFhAGEQAArwAYbk505AAAAABJRU5ErkJggg=="},
	} {
		chain, err := codec.Parse([]byte(`[{"id":"`+c.id+`"}]`), c.dtype, []int64{3, 4})
		if err != nil {
			if c.id == "imagecodecs_png" || !strings.Contains(err.Error(), "conda install") && !strings.Contains(err.Error(), "nogpu") {
				t.Errorf("%s: %v", c.id, err)
			}
			continue
		}
		size := int(c.dtype[2] - '0')
		want := make([]byte, 12*size)
		for i := range 12 {
			want[i*size] = byte(i)
		}
		stored, _ := base64.StdEncoding.DecodeString(c.stored)
		if _, err := chain.Decode(nil, stored[:len(stored)/2]); err == nil {
			t.Errorf("%s: half of a chunk was decoded", c.id)
		}
		if got, err := chain.Decode(nil, stored); err != nil || !bytes.Equal(got, want) {
			t.Errorf("%s: got %v, %v", c.id, got, err)
		}
		if _, err := chain.Encode(nil, want); err == nil || !strings.Contains(err.Error(), "zarrfs copy") {
			t.Errorf("%s: encoding gave %v", c.id, err)
		}
	}
}
