package cache_test

import (
	"context"
	"fmt"

	"github.com/zarrfs/zarrfs/cache"
	"github.com/zarrfs/zarrfs/zarr"
)

// Two stores share one budget.
func Example() {
	shared, err := cache.New(cache.Config{Budget: 64 << 20})
	if err != nil {
		panic(err)
	}
	defer shared.Close()
	for _, location := range []string{"../testdata/v2.zip", "../testdata/v3.zip"} {
		store, err := zarr.Open(context.Background(), location, zarr.WithCache(shared))
		if err != nil {
			panic(err)
		}
		defer store.Close()
	}
	fmt.Println(shared.Used(), "of", shared.Budget())
	// Output: 0 of 67108864
}
