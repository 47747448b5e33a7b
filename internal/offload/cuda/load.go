//go:build !nogpu

package cuda

import (
	"errors"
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
	var cudaMajor uint32
	if driverErr == nil {
		cudaMajor = uint32(driver.version / 1000)
	}
	compressor, path, nvcompErr := loadNVCOMP(cudaMajor)
	if errors.Is(nvcompErr, dynlib.ErrNotFound) {
		if others := wantNVCOMP("libnvcomp.so.*").Candidates(); len(others) > 0 {
			nvcompErr = fmt.Errorf("found only %s, and zarrfs loads only nvCOMP 5", others[0])
		}
	}
	if nvcompErr == nil && !compressor.soundZstd() {
		path += "; zstd stays on the CPU, since releases before 5.1 have faults in it; " + installNVCOMP(cudaMajor)
	}
	return newBackEnd(driver), compressor, []wire.Finding{
		finding("NVIDIA driver", version, driverErr, "install NVIDIA's driver, or start the container with --gpus all"),
		finding("nvCOMP", path, nvcompErr, installNVCOMP(cudaMajor)+", or set ZARRFS_NVCOMP to the library"),
	}
}

// installNVCOMP falls back on the build for CUDA 12, which later drivers run too.
func installNVCOMP(cudaMajor uint32) string {
	return fmt.Sprintf("run `pip install 'nvidia-libnvcomp-cu%d>=5.1,<6'` or `conda install -c conda-forge 'libnvcomp>=5.1,<6'` "+
		"in the active environment", min(max(cudaMajor, 12), 13))
}

func finding(subject, found string, err error, remedy string) wire.Finding {
	if err != nil {
		return wire.Finding{Subject: subject, Detail: fmt.Sprintf("%v; %s", err, remedy)}
	}
	return wire.Finding{Subject: subject, OK: true, Detail: found}
}
