package compress

import (
	"bytes"
	"testing"

	"github.com/pierrec/lz4/v4"
)

func TestARunOfOneByteIsCodedAsTheLibraryCodesIt(t *testing.T) {
	for size := minLZ4Run - 1; size < 1200; size++ {
		data, want := bytes.Repeat([]byte{byte(size)}, size), make([]byte, 2*size)
		n, _ := new(lz4.CompressorCCompat).CompressBlock(data, want)
		if got, err := EncodeLZ4(nil, data, 1); err != nil || !bytes.Equal(got, want[:n]) {
			t.Fatalf("%d bytes gave %x, want %x; error %v", size, got, want[:n], err)
		}
	}
}
