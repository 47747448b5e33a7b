//go:build !amd64

package shuffle

func splitVector(_, _ []byte, _, _ int) int  { return 0 }
func joinVector(_, _ []byte, _, _ int) int   { return 0 }
func splitBitsVector(_, _ []byte, _ int) int { return 0 }
func joinBitsVector(_, _ []byte, _ int) int  { return 0 }
