package zarr_test

import (
	"context"
	"errors"
	"fmt"
	"os"

	"github.com/zarrfs/zarrfs/zarr"
)

func check(err error) {
	if err != nil {
		panic(err)
	}
}

// Make an array, write one box, and read another.
func Example() {
	ctx := context.Background()
	dir, err := os.MkdirTemp("", "example")
	check(err)
	defer os.RemoveAll(dir)

	store, err := zarr.Open(ctx, dir, zarr.Writable())
	check(err)
	temp, err := store.CreateArray(ctx, "weather/temp", []int64{3, 4}, "float32", zarr.Layout{Chunks: []int64{2, 2}, Fill: "NaN"})
	check(err)
	check(zarr.Write(ctx, temp, []float32{1, 2, 3, 4}, []int64{1, 1}, []int64{2, 2}))

	row := make([]float32, 4)
	check(zarr.Read(ctx, temp, row, []int64{1, 0}, []int64{1, 4}))
	fmt.Println(row)
	check(store.Close())
	// Output: [NaN 1 2 NaN]
}

func ExampleStore_Walk() {
	ctx := context.Background()
	store, err := zarr.Open(ctx, "../testdata/cases/wrong_size_chunks.zarr")
	check(err)
	defer store.Close()

	check(store.Walk(ctx, "", func(e zarr.Entry) error {
		if !e.IsArray {
			return nil
		}
		array, err := store.Array(ctx, e.Path)
		if err == nil {
			fmt.Println(array.Path(), array.Type(), array.Shape())
		}
		return err
	}))
	// Output:
	// empty_file <u2 [6 10]
	// healthy <u2 [6 10]
	// short_edge <u2 [6 10]
}

func ExampleArray_ReadBox() {
	ctx := context.Background()
	store, err := zarr.Open(ctx, "../testdata/cases/wrong_size_chunks.zarr")
	check(err)
	defer store.Close()

	for _, path := range []string{"healthy", "short_edge"} {
		array, err := store.Array(ctx, path)
		check(err)
		buf := make([]byte, 6*10*array.ItemSize())
		err = array.ReadBox(ctx, buf, []int64{0, 0}, []int64{6, 10})
		fmt.Println(path, "is damaged:", errors.Is(err, zarr.ErrCorrupt))
	}
	// Output:
	// healthy is damaged: false
	// short_edge is damaged: true
}
