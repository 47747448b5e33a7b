// This program is built as a module of its own, which cannot import anything internal.
package main

import (
	"context"
	"fmt"
	"io"

	"github.com/zarrfs/zarrfs/fs"
	"github.com/zarrfs/zarrfs/gpu"
	"github.com/zarrfs/zarrfs/zarr"
)

func check(err error) {
	if err != nil {
		panic(err)
	}
}

func main() {
	gpu.RunIfWorker()
	ctx, buf, origin, shape := context.Background(), make([]byte, 4), []int64{1, 2}, []int64{1, 4}

	store, err := zarr.Open(ctx, "s3://bucket/era5.zarr")
	check(err)
	defer store.Close()
	temp, err := store.Array(ctx, "temp")
	check(err)
	check(temp.ReadBox(ctx, buf, origin, shape))
	fmt.Println(temp.Shape(), buf)

	files := fs.New(store)
	f, err := files.Open("temp.raw")
	check(err)
	_, err = f.(io.ReaderAt).ReadAt(buf, 3)
	fmt.Println(buf, err)
}
