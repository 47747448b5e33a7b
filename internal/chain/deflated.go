package chain

import (
	"bytes"
	"encoding/binary"

	"github.com/zarrfs/zarrfs/internal/chain/compress"
)

// byHeader decodes gzip or zlib, whichever a stream's header says: z5 and others store
// one under the other's name. No header fits both, and both end in a checksum. The
// declared decoder says what is wrong with a stream that is neither.
func byHeader(declared func(dst, src []byte) (int, error)) func(dst, src []byte) (int, error) {
	const methodDeflate = 8
	return func(dst, src []byte) (int, error) {
		switch {
		case bytes.HasPrefix(src, []byte("\x1f\x8b")):
			return compress.DecodeGzip(dst, src)
		case len(src) > 1 && src[0]&15 == methodDeflate && binary.BigEndian.Uint16(src)%31 == 0:
			return compress.DecodeZlib(dst, src)
		}
		return declared(dst, src)
	}
}
