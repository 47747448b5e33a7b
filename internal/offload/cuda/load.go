//go:build !nogpu

package cuda

import (
	"fmt"

	"github.com/zarrfs/zarrfs/internal/dynlib"
	"github.com/zarrfs/zarrfs/internal/offload/wire"
)

// The major versions are part of the names because signatures cannot be checked.
const (
	driverName = "libcuda.so.1"
	nvcompName = "libnvcomp.so.5"
)

func wantNVCOMP(name string) dynlib.Wanted {
	return dynlib.Wanted{
		Name: name, Variable: "ZARRFS_NVCOMP", Wheels: []string{"nvidia/*nvcomp/" + name, "nvidia/*nvcomp/lib*/" + name},
	}
}

// Load is the Loader of the real libraries.
func Load() (Driver, Compressor, []wire.Finding) {
	driver, version, driverErr := loadDriver()
	compressor, path, nvcompErr := loadNVCOMP()
	return newBackEnd(driver), compressor, []wire.Finding{
		finding("NVIDIA driver", version, driverErr,
			"install NVIDIA's driver, or start the container with --gpus all"),
		finding("nvCOMP", path, nvcompErr,
			"run `conda install -c conda-forge libnvcomp` or `pip install nvidia-libnvcomp-cu13` (cu12 for a CUDA 12 driver) "+
				"in the active environment, or set ZARRFS_NVCOMP to the library"),
	}
}

func finding(subject, found string, err error, remedy string) wire.Finding {
	if err != nil {
		return wire.Finding{Subject: subject, Detail: fmt.Sprintf("%v; %s", err, remedy)}
	}
	return wire.Finding{Subject: subject, OK: true, Detail: found}
}
