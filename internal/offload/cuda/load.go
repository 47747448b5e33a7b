//go:build !nogpu

package cuda

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"

	"github.com/ebitengine/purego"

	"github.com/zarrfs/zarrfs/internal/offload/wire"
)

// The major versions are part of the names because signatures cannot be checked.
const (
	driverName = "libcuda.so.1"
	nvcompName = "libnvcomp.so.5"
)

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

// nvcompCandidates lists where to look, in order. A place that the user names is
// the only one, so that a mistake in it is reported.
func nvcompCandidates() []string {
	if path := os.Getenv("ZARRFS_NVCOMP"); path != "" {
		if info, err := os.Stat(path); err == nil && info.IsDir() {
			path = filepath.Join(path, nvcompName)
		}
		return []string{path}
	}
	candidates := []string{nvcompName}
	for _, variable := range []string{"VIRTUAL_ENV", "CONDA_PREFIX"} {
		prefix := os.Getenv(variable)
		if prefix == "" {
			continue
		}
		for _, dir := range []string{"lib", "lib/python*/site-packages/nvidia/*nvcomp", "lib/python*/site-packages/nvidia/*nvcomp/lib*"} {
			found, _ := filepath.Glob(filepath.Join(prefix, dir, nvcompName))
			candidates = append(candidates, found...)
		}
	}
	return candidates
}

// library binds functions and remembers which are missing.
type library struct {
	handle uintptr
	err    error
}

func openLibrary(candidates ...string) (lib *library, path string, err error) {
	for _, path = range candidates {
		var handle uintptr
		if handle, err = purego.Dlopen(path, purego.RTLD_NOW|purego.RTLD_LOCAL); err == nil {
			return &library{handle: handle}, path, nil
		}
	}
	return nil, "", err
}

func (l *library) bind(function any, name string) {
	address, err := purego.Dlsym(l.handle, name)
	if err != nil {
		l.err = errors.Join(l.err, fmt.Errorf("too old: it has no %s", name))
		return
	}
	purego.RegisterFunc(function, address)
}
