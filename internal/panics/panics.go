// Package panics turns a panic into an error. Loads and commits run on goroutines of
// their own, beyond a request's recovery. There, a panic in a parser of stored bytes
// would end the process, and lose everything unsaved.
package panics

import "fmt"

// Contain is deferred. It sets *err if its function panics.
func Contain(err *error) {
	if p := recover(); p != nil {
		*err = fmt.Errorf("panic: %v", p)
	}
}

// Run returns f's error, or its panic as one.
func Run(f func() error) (err error) {
	defer Contain(&err)
	return f()
}
