package shuffle

import "golang.org/x/sys/cpu"

// useAVX2 is a variable so that tests can run the portable code.
var useAVX2 = cpu.X86.HasAVX2

// vectorCount returns how many of the elements the kernels take, having checked
// that their rows exist: the assembly checks nothing.
func vectorCount(rows, elements []byte, size, stride int) int {
	n := len(elements) / size &^ 31
	if !useAVX2 || n == 0 || size != 2 && size != 4 && size != 8 {
		return 0
	}
	_ = rows[(size-1)*stride+n-1]
	return n
}

func splitVector(rows, elements []byte, size, stride int) int {
	n := vectorCount(rows, elements, size, stride)
	switch {
	case n == 0:
	case size == 2:
		split2(&rows[0], &elements[0], stride, n)
	case size == 4:
		split4(&rows[0], &elements[0], stride, n)
	default:
		split8(&rows[0], &elements[0], stride, n, false)
	}
	return n
}

func joinVector(elements, rows []byte, size, stride int) int {
	n := vectorCount(rows, elements, size, stride)
	switch {
	case n == 0:
	case size == 2:
		join2(&rows[0], &elements[0], stride, n)
	case size == 4:
		join4(&rows[0], &elements[0], stride, n)
	default:
		join8(&rows[0], &elements[0], stride, n, false)
	}
	return n
}

func splitBitsVector(rows, plane []byte, stride int) int {
	n := vectorCount(rows, plane, 8, stride)
	if n > 0 {
		split8(&rows[0], &plane[0], stride, n, true)
	}
	return n
}

func joinBitsVector(plane, rows []byte, stride int) int {
	n := vectorCount(rows, plane, 8, stride)
	if n > 0 {
		join8(&rows[0], &plane[0], stride, n, true)
	}
	return n
}

//go:noescape
func split2(rows, elements *byte, stride, n int)

//go:noescape
func split4(rows, elements *byte, stride, n int)

//go:noescape
func split8(rows, elements *byte, stride, n int, bits bool)

//go:noescape
func join2(rows, elements *byte, stride, n int)

//go:noescape
func join4(rows, elements *byte, stride, n int)

//go:noescape
func join8(rows, elements *byte, stride, n int, bits bool)
