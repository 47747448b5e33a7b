//go:build !amd64

package huffman

var useAssembly, useVectors bool

func decodeGroups(*state, *byte, int) {}

func encodeGroups(*[256]uint64, *byte, *byte, int) (at, count, pending uint64) { return 0, 0, 0 }

func encodeVectors(*vectorTable, *byte, *byte, int) (at, count, pending uint64) { return 0, 0, 0 }
