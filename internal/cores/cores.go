// Package cores says how many cores zarrfs may keep busy.
package cores

import "runtime"

// count is taken before main runs, since a mount raises the runtime's number.
var count = runtime.GOMAXPROCS(0)

// Count follows the CPU affinity and a container's quota. The variable GOMAXPROCS
// overrides both, which is how tests take the paths of a larger machine.
func Count() int { return count }
