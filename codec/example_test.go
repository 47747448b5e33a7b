package codec_test

import (
	"fmt"

	"github.com/zarrfs/zarrfs/codec"
)

func ExampleParse() {
	chain, err := codec.Parse([]byte(`[{"name": "bytes"}, {"name": "zstd"}]`), "uint8", []int64{2, 3})
	if err != nil {
		panic(err)
	}
	stored, err := chain.Encode(nil, []byte{1, 2, 3, 4, 5, 6})
	if err != nil {
		panic(err)
	}
	fmt.Println(chain.Decode(nil, stored))
	// Output: [1 2 3 4 5 6] <nil>
}
