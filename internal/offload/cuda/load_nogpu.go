//go:build nogpu

package cuda

import "github.com/zarrfs/zarrfs/internal/offload/wire"

// Load finds nothing: a static binary cannot load libraries.
func Load() (Driver, Compressor, []wire.Finding) {
	return nil, nil, []wire.Finding{{Subject: "GPU", Detail: "this binary was built with -tags nogpu; build it without"}}
}
