package offload_test

import (
	"fmt"
	"testing"

	"github.com/zarrfs/zarrfs/internal/chain"
	"github.com/zarrfs/zarrfs/internal/offload"
	"github.com/zarrfs/zarrfs/internal/offload/gputest"
)

// The kernel takes whole eights of common types one way, and everything else another.
func TestTheGPUUndoesEveryShuffle(t *testing.T) {
	gputest.RequireReal(t)
	r := newRig(t, offload.Config{})
	values := samples()[10]
	for _, shuffle := range []string{"shuffle", "bitshuffle"} {
		for _, typeSize := range []int{1, 2, 3, 4, 8, 16, 24} {
			for _, blockSize := range []int{0, 4096, 5000} {
				f := family{name: fmt.Sprintf(`{"cname":"zstd","clevel":1,"shuffle":%q,"typesize":%d,"blocksize":%d}`, shuffle, typeSize, blockSize)}
				for _, size := range []int{1024, 1028, 100_003, 200_000, len(values)} {
					f.add(t, values[:size], chain.Spec{Name: "bytes"}, chain.Spec{Name: "blosc", Config: []byte(f.name)})
				}
				for _, o := range f.objects {
					r.wantDecoded(t, f.name, o)
				}
			}
		}
	}
}
