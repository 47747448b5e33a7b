#include "go_asm.h"
#include "textflag.h"

// BX is the codes, SI+CX the end of what is left of src, DI the place in out, and
// R10 holds the R11 pending bits.

// A group is gathered at the top of R8, apart from the pending bits, so that
// groups overlap in time. Whole entries are ORed and added: their lengths spoil
// only low bits of R8, and their codes only high bits of the count in R9.
#define SYMBOL(back) \
	MOVBLZX -back(SI)(CX*1), AX; \
	MOVQ    (BX)(AX*8), AX;      \
	SHRXQ   AX, R8, R8;          \
	ORQ     AX, R8;              \
	ADDL    AX, R9

// func encodeGroups(codes *[256]uint64, out, src *byte, n int) (at, count, pending uint64)
TEXT ·encodeGroups(SB), NOSPLIT, $0-56
	MOVQ codes+0(FP), BX
	MOVQ out+8(FP), DI
	MOVQ src+16(FP), SI
	MOVQ n+24(FP), CX
	XORL R10, R10
	XORL R11, R11

loop:
	MOVBLZX -1(SI)(CX*1), AX
	MOVQ    (BX)(AX*8), R8
	MOVL    R8, R9
	SYMBOL(2)
	SYMBOL(3)
	SYMBOL(4)
	SYMBOL(5)

	// Bring the group down, and put it above the pending bits.
	MOVL  R9, AX
	NEGL  AX
	SHRXQ AX, R8, R8
	SHLXQ R11, R8, R8
	ORQ   R8, R10
	ADDL  R9, R11
	MOVQ  R10, (DI)

	MOVL  R11, AX
	ANDL  $56, AX
	SHRXQ AX, R10, R10
	SHRL  $3, AX
	ADDQ  AX, DI
	ANDL  $7, R11
	SUBQ  $const_group, CX
	JNZ   loop

	SUBQ out+8(FP), DI
	MOVQ DI, at+32(FP)
	MOVQ R11, count+40(FP)
	MOVQ R10, pending+48(FP)
	RET
