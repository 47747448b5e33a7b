package codec_test

import (
	"encoding/hex"
	"encoding/json"
	"fmt"
	"io"

	"github.com/zarrfs/zarrfs/codec"
)

// hexCodec stores bytes as hexadecimal text.
type hexCodec struct{}

func (hexCodec) MaxEncodedSize(size int64) int64        { return 2 * size }
func (hexCodec) Encode(dst, src []byte) ([]byte, error) { return hex.AppendEncode(dst, src), nil }

func (hexCodec) Decode(dst, src []byte) (int, error) {
	if len(src) > 2*len(dst) {
		return 0, io.ErrShortBuffer
	}
	return hex.Decode(dst, src)
}

func init() {
	if err := codec.Register("example.hex", func(json.RawMessage) (codec.Codec, error) { return hexCodec{}, nil }); err != nil {
		panic(err)
	}
}

// A codec is registered once, as in this file's init. Chains and stores then know its name.
func ExampleRegister() {
	chain, err := codec.Parse([]byte(`["bytes", "example.hex"]`), "uint8", []int64{2})
	if err != nil {
		panic(err)
	}
	stored, err := chain.Encode(nil, []byte{0xCA, 0xFE})
	fmt.Println(string(stored), err)
	// Output: cafe <nil>
}
