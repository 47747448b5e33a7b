package clib

import (
	"errors"
	"fmt"

	"github.com/zarrfs/zarrfs/internal/dynlib"
)

// blosc2 uses only functions that take no struct: those change with almost every release.
type blosc2 struct {
	sizes      func(src *byte, decoded, stored, block *int32) int32
	decompress func(src *byte, srcSize int32, dst *byte, dstSize int32) int32
	explain    func(code int32) string // nil in old releases
}

func (b *blosc2) bind(lib *dynlib.Library) error {
	var start func()
	err := lib.Bind(map[string]any{"blosc2_init": &start, "blosc2_cbuffer_sizes": &b.sizes, "blosc2_decompress": &b.decompress})
	if err != nil {
		return err
	}
	_ = lib.Bind(map[string]any{"blosc2_error_string": &b.explain})
	start()
	return nil
}

// The last byte of the extended header, which both shuffle flags together announce, can
// say that the chunk was never given values. The library then leaves dst as it is.
const (
	bloscFlagsAt, bloscExtended = 2, 0b101
	bloscSpecialAt, bloscUnset  = 31, 4
)

func (b *blosc2) Decode(dst, src []byte, _ *Job) error {
	var decoded, stored, block int32
	if code := b.sizes(&src[0], &decoded, &stored, &block); code < 0 {
		return b.failure(code)
	}
	switch {
	case int(stored) > len(src):
		return errCutShort
	case len(src) > bloscSpecialAt && src[bloscFlagsAt]&bloscExtended == bloscExtended && src[bloscSpecialAt]>>4&7 == bloscUnset:
		return errors.New("is marked as having no values")
	}
	n := b.decompress(&src[0], stored, &dst[0], int32(len(dst)))
	if n < 0 {
		return b.failure(n)
	}
	if int(n) != len(dst) {
		return fmt.Errorf("decoded to %d bytes where %d were expected", n, len(dst))
	}
	return nil
}

func (b *blosc2) failure(code int32) error {
	if b.explain == nil {
		return fmt.Errorf("the library refuses it with error %d", code)
	}
	return fmt.Errorf("the library refuses it: %s", b.explain(code))
}
