package gpu_test

import (
	"context"
	"errors"
	"fmt"

	"github.com/zarrfs/zarrfs/gpu"
	"github.com/zarrfs/zarrfs/zarr"
)

// An optional Device uses a GPU if there is one, and otherwise the CPU.
func Example() {
	gpu.RunIfWorker() // first in main

	ctx := context.Background()
	device, err := gpu.Open(ctx, gpu.Config{Optional: true})
	if err != nil {
		panic(err)
	}
	defer device.Close()
	store, err := zarr.Open(ctx, "../testdata/v3.zip", zarr.WithDevice(device))
	if err != nil {
		panic(err)
	}
	defer store.Close()
	array, err := store.Array(ctx, "types/float32")
	if err != nil {
		panic(err)
	}
	fmt.Println(array.Type())
	// Output: <f4
}

// Without Optional, Open waits for the GPU, or says why there is none.
func ExampleOpen() {
	gpu.RunIfWorker() // first in main

	switch device, err := gpu.Open(context.Background(), gpu.Config{}); {
	case errors.Is(err, gpu.ErrUnavailable):
		fmt.Println(err)
	case err != nil:
		panic(err)
	default:
		defer device.Close()
		fmt.Println("decoding on", device.State().Name)
	}
}
