//go:build !nogpu

package dynlib

import (
	"cmp"
	"fmt"

	"github.com/ebitengine/purego"
)

const static = false

// Library is a loaded library.
type Library struct{ handle uintptr }

// Load loads one file, and keeps it for the rest of the process if bind accepts it.
func Load(path string, bind func(*Library) error) error {
	handle, err := purego.Dlopen(path, purego.RTLD_NOW|purego.RTLD_LOCAL)
	if err != nil {
		return err
	}
	if err := bind(&Library{handle}); err != nil {
		_ = purego.Dlclose(handle) // it only frees memory
		return fmt.Errorf("%s %w", path, err)
	}
	return nil
}

// Bind points Go function variables, or Functions, at the C functions of the given names.
func (l *Library) Bind(functions map[string]any) error {
	var missing string
	for name, function := range functions {
		if address, err := purego.Dlsym(l.handle, name); err == nil {
			BindAddress(function, address)
		} else {
			missing = min(cmp.Or(missing, name), name)
		}
	}
	if missing != "" {
		return fmt.Errorf("is too old: it has no %s", missing)
	}
	return nil
}

// BindAddress points a Go function variable at a C function.
func BindAddress(function any, address uintptr) {
	if f, ok := function.(*Function); ok {
		*f = Function(address)
	} else {
		purego.RegisterFunc(function, address)
	}
}

// Function is a C function of integers and pointers. Calling it takes no reflection.
type Function uintptr

// Call keeps alive the pointers that are converted in its list of arguments.
//
//go:uintptrescapes
func (f Function) Call(args ...uintptr) uintptr {
	result, _, _ := purego.SyscallN(uintptr(f), args...)
	return result
}

// Callback returns the address at which C calls a Go function. It is never freed.
func Callback(function any) uintptr { return purego.NewCallback(function) }
