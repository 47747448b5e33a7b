//go:build !nogpu && !cu

package cuda

const backEndName = "purego"

func newBackEnd(d *dynamic) Driver { return d }
