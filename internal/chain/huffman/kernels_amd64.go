package huffman

import "golang.org/x/sys/cpu"

// These are variables so that tests can run the portable code.
var (
	useAssembly = cpu.X86.HasBMI1 && cpu.X86.HasBMI2
	useVectors  = cpu.X86.HasAVX512BW && cpu.X86.HasAVX512VBMI && cpu.X86.HasAVX512VBMI2
)

// decodeGroups decodes so many groups, at least one, to each lane's out.
//
//go:noescape
func decodeGroups(s *state, frame *byte, groups int)

// encodeGroups codes the n symbols of src, in whole groups, from the last. It
// completes at bytes of out, may spoil 8 more, and has count bits still pending.
//
//go:noescape
func encodeGroups(codes *[256]uint64, out, src *byte, n int) (at, count, pending uint64)

// encodeVectors is encodeGroups for whole vectors. It may spoil a vector's bytes.
//
//go:noescape
func encodeVectors(t *vectorTable, out, src *byte, n int) (at, count, pending uint64)
