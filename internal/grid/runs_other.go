//go:build !amd64

package grid

func copyVector(_, _ []byte, _, _, _, _ int64, _ bool) bool { return false }
