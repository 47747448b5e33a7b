package fs_test

import (
	"context"
	"fmt"
	"io"
	iofs "io/fs"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"

	"github.com/zarrfs/zarrfs/fs"
	"github.com/zarrfs/zarrfs/zarr"
)

func check(err error) {
	if err != nil {
		panic(err)
	}
}

func ExampleNew() {
	store, err := zarr.Open(context.Background(), "../testdata/cases/vlen_strings.zarr")
	check(err)
	defer store.Close()
	files := fs.New(store)

	fmt.Println(iofs.Glob(files, "station.*"))
	f, err := files.Open("value.npy")
	check(err)
	defer f.Close()
	magic := make([]byte, 5)
	_, err = f.(io.ReaderAt).ReadAt(magic, 1)
	fmt.Println(string(magic), err)
	// Output:
	// [station.json station.jsonl station.nc station.tiled.nc] <nil>
	// NUMPY <nil>
}

// A web server gives out byte ranges of a netCDF file that is stored nowhere.
func ExampleNew_http() {
	store, err := zarr.Open(context.Background(), "../testdata/cases/vlen_strings.zarr")
	check(err)
	defer store.Close()
	handler := http.FileServerFS(fs.New(store))

	request, reply := httptest.NewRequest(http.MethodGet, "/group.nc", nil), httptest.NewRecorder()
	request.Header.Set("Range", "bytes=1-3")
	handler.ServeHTTP(reply, request)
	fmt.Println(reply.Code, reply.Body)
	// Output: 206 HDF
}

// A mount is for other programs.
func ExampleMount() {
	ctx := context.Background()
	store, err := zarr.Open(ctx, "era5.zarr")
	check(err)
	defer store.Close()
	mounted, err := fs.Mount(ctx, store, "/mnt/era5", fs.MountConfig{})
	check(err)

	ncdump := exec.Command("ncdump", "-h", "/mnt/era5/group.nc")
	ncdump.Stdout = os.Stdout
	fmt.Println(ncdump.Run())
	check(mounted.Unmount())
}
