//go:build nogpu

package dynlib

const static = true

// Library is never made: a static binary cannot load libraries.
type Library struct{}

func Load(string, func(*Library) error) error { return ErrStatic }

func (*Library) Bind(map[string]any) error { return ErrStatic }

func Callback(any) uintptr { return 0 }

func BindAddress(any, uintptr) {}

type Function uintptr

func (Function) Call(...uintptr) uintptr { return 0 }
