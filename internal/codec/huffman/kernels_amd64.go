package huffman

import "golang.org/x/sys/cpu"

// useAssembly is a variable so that tests can run the portable code.
var useAssembly = cpu.X86.HasBMI1 && cpu.X86.HasBMI2

// decodeGroups decodes so many groups, at least one, to each lane's out.
//
//go:noescape
func decodeGroups(s *state, frame *byte, groups int)

// encodeGroups codes the n symbols of src, in whole groups, from the last. It
// completes at bytes of out, may spoil 8 more, and has count bits still pending.
//
//go:noescape
func encodeGroups(codes *[256]uint64, out, src *byte, n int) (at, count, pending uint64)
