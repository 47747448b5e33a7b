package offload

import (
	"slices"
	"testing"

	"github.com/zarrfs/zarrfs/internal/offload/wire"
)

func TestABatchTakesItsOwnKindInOrderWhileThereIsRoom(t *testing.T) {
	var b batcher
	for i, kind := range []task{
		{op: wire.Decode}, {op: wire.Decode, apart: true}, {op: wire.Compress}, {op: wire.Decode},
		{op: wire.Decode, apart: true}, {op: wire.Decode},
	} {
		kind.job = wire.Job{Offset: int64(i), Length: 10}
		b.enqueue(&kind)
	}
	for _, want := range [][]int64{{0, 3}, {1, 4}, {2}, {5}} {
		var batch []*task
		var got []int64
		room := int64(25)
		b.extend(&batch, &room)
		for _, task := range batch {
			got = append(got, task.job.Offset)
		}
		if !slices.Equal(got, want) {
			t.Errorf("batch %v, want %v", got, want)
		}
	}
}
