#include "textflag.h"

// Each pass takes 32 elements of T bytes in T registers, 16 elements to a lane.
// Number the bytes of a lane across the registers: interleaving register i with
// register i+T/2 then rotates that number left by one bit. Four such rounds turn
// (element, byte) into (byte, element), and log2(T) rounds turn it back.
//
// DI walks the first row and SI the elements. DX is the stride between rows, BX
// three times that, R8 the fifth row, and CX the elements left.

#define ZIP(a, b, lo, hi) \
	VPUNPCKLBW b, a, lo; \
	VPUNPCKHBW b, a, hi

#define ROUND4(a0, a1, a2, a3, b0, b1, b2, b3) \
	ZIP(a0, a2, b0, b1); \
	ZIP(a1, a3, b2, b3)

// A round on eight registers with one spare, which leaves room for constants.
// The result is in t, a0, a4, a1, a5, a2, a6, a3, and a7 becomes the spare.
#define ROUND8(a0, a1, a2, a3, a4, a5, a6, a7, t) \
	ZIP(a0, a4, t, a0);  \
	ZIP(a1, a5, a4, a1); \
	ZIP(a2, a6, a5, a2); \
	ZIP(a3, a7, a6, a3)

// GATHER loads 16 bytes of each half of the elements; half is 16*T.
#define GATHER(at, half, x, y) \
	VMOVDQU     at(SI), x; \
	VINSERTI128 $1, (at+half)(SI), y, y

// SCATTER stores two registers' share of each half of the elements.
#define SCATTER(at, half, a, b) \
	VPERM2I128 $0x20, b, a, Y12; \
	VMOVDQU    Y12, at(SI);      \
	VPERM2I128 $0x31, b, a, Y12; \
	VMOVDQU    Y12, (at+half)(SI)

// EXCHANGE swaps the bits of b under mask with those of a, n places higher.
#define EXCHANGE(a, b, n, mask) \
	VPSRLQ $n, a, Y12;     \
	VPXOR  b, Y12, Y12;    \
	VPAND  mask, Y12, Y12; \
	VPXOR  Y12, b, b;      \
	VPSLLQ $n, Y12, Y12;   \
	VPXOR  Y12, a, a

// TRANSPOSE swaps bit k of register m with bit m of register k, in every byte.
#define TRANSPOSE(a0, a1, a2, a3, a4, a5, a6, a7) \
	EXCHANGE(a0, a1, 1, Y13); EXCHANGE(a2, a3, 1, Y13); EXCHANGE(a4, a5, 1, Y13); EXCHANGE(a6, a7, 1, Y13); \
	EXCHANGE(a0, a2, 2, Y14); EXCHANGE(a1, a3, 2, Y14); EXCHANGE(a4, a6, 2, Y14); EXCHANGE(a5, a7, 2, Y14); \
	EXCHANGE(a0, a4, 4, Y15); EXCHANGE(a1, a5, 4, Y15); EXCHANGE(a2, a6, 4, Y15); EXCHANGE(a3, a7, 4, Y15)

#define MASK(value, x, y) \
	MOVL         $value, AX; \
	VMOVD        AX, x;      \
	VPBROADCASTB x, y

#define MASKS MASK(0x55, X13, Y13); MASK(0x33, X14, Y14); MASK(0x0f, X15, Y15)

#define ARGUMENTS \
	MOVQ rows+0(FP), DI;     \
	MOVQ elements+8(FP), SI; \
	MOVQ stride+16(FP), DX;  \
	MOVQ n+24(FP), CX;       \
	LEAQ (DX)(DX*2), BX

// The elements are a chunk, which is seldom in the processor's caches.
#define AHEAD(at) PREFETCHT0 (2048+at)(SI)

#define NEXT(size) \
	ADDQ $32, DI;        \
	ADDQ $(32*size), SI; \
	SUBQ $32, CX;        \
	JNZ  loop;           \
	VZEROUPPER

// func split2(rows, elements *byte, stride, n int)
TEXT ·split2(SB), NOSPLIT, $0-32
	ARGUMENTS

loop:
	GATHER(0, 32, X0, Y0)
	GATHER(16, 32, X1, Y1)
	ZIP(Y0, Y1, Y2, Y3)
	ZIP(Y2, Y3, Y0, Y1)
	ZIP(Y0, Y1, Y2, Y3)
	ZIP(Y2, Y3, Y0, Y1)
	VMOVDQU Y0, (DI)
	VMOVDQU Y1, (DI)(DX*1)
	AHEAD(0)
	NEXT(2)
	RET

// func join2(rows, elements *byte, stride, n int)
TEXT ·join2(SB), NOSPLIT, $0-32
	ARGUMENTS

loop:
	VMOVDQU (DI), Y0
	VMOVDQU (DI)(DX*1), Y1
	ZIP(Y0, Y1, Y2, Y3)
	SCATTER(0, 32, Y2, Y3)
	AHEAD(0)
	NEXT(2)
	RET

// func split4(rows, elements *byte, stride, n int)
TEXT ·split4(SB), NOSPLIT, $0-32
	ARGUMENTS

loop:
	GATHER(0, 64, X0, Y0)
	GATHER(16, 64, X1, Y1)
	GATHER(32, 64, X2, Y2)
	GATHER(48, 64, X3, Y3)
	ROUND4(Y0, Y1, Y2, Y3, Y4, Y5, Y6, Y7)
	ROUND4(Y4, Y5, Y6, Y7, Y0, Y1, Y2, Y3)
	ROUND4(Y0, Y1, Y2, Y3, Y4, Y5, Y6, Y7)
	ROUND4(Y4, Y5, Y6, Y7, Y0, Y1, Y2, Y3)
	VMOVDQU Y0, (DI)
	VMOVDQU Y1, (DI)(DX*1)
	VMOVDQU Y2, (DI)(DX*2)
	VMOVDQU Y3, (DI)(BX*1)
	AHEAD(0)
	AHEAD(64)
	NEXT(4)
	RET

// func join4(rows, elements *byte, stride, n int)
TEXT ·join4(SB), NOSPLIT, $0-32
	ARGUMENTS

loop:
	VMOVDQU (DI), Y0
	VMOVDQU (DI)(DX*1), Y1
	VMOVDQU (DI)(DX*2), Y2
	VMOVDQU (DI)(BX*1), Y3
	ROUND4(Y0, Y1, Y2, Y3, Y4, Y5, Y6, Y7)
	ROUND4(Y4, Y5, Y6, Y7, Y0, Y1, Y2, Y3)
	SCATTER(0, 64, Y0, Y1)
	SCATTER(32, 64, Y2, Y3)
	AHEAD(0)
	AHEAD(64)
	NEXT(4)
	RET

// func split8(rows, elements *byte, stride, n int, bits bool)
TEXT ·split8(SB), NOSPLIT, $0-33
	ARGUMENTS
	MASKS

loop:
	GATHER(0, 128, X0, Y0)
	GATHER(16, 128, X1, Y1)
	GATHER(32, 128, X2, Y2)
	GATHER(48, 128, X3, Y3)
	GATHER(64, 128, X4, Y4)
	GATHER(80, 128, X5, Y5)
	GATHER(96, 128, X6, Y6)
	GATHER(112, 128, X7, Y7)
	ROUND8(Y0, Y1, Y2, Y3, Y4, Y5, Y6, Y7, Y8)
	ROUND8(Y8, Y0, Y4, Y1, Y5, Y2, Y6, Y3, Y7)
	ROUND8(Y7, Y8, Y5, Y0, Y2, Y4, Y6, Y1, Y3)
	ROUND8(Y3, Y7, Y2, Y8, Y4, Y5, Y6, Y0, Y1)
	CMPB bits+32(FP), $0
	JEQ  store
	TRANSPOSE(Y1, Y3, Y4, Y7, Y5, Y2, Y6, Y8)

store:
	LEAQ    (DI)(DX*4), R8
	VMOVDQU Y1, (DI)
	VMOVDQU Y3, (DI)(DX*1)
	VMOVDQU Y4, (DI)(DX*2)
	VMOVDQU Y7, (DI)(BX*1)
	VMOVDQU Y5, (R8)
	VMOVDQU Y2, (R8)(DX*1)
	VMOVDQU Y6, (R8)(DX*2)
	VMOVDQU Y8, (R8)(BX*1)
	AHEAD(0)
	AHEAD(64)
	AHEAD(128)
	AHEAD(192)
	NEXT(8)
	RET

// func join8(rows, elements *byte, stride, n int, bits bool)
TEXT ·join8(SB), NOSPLIT, $0-33
	ARGUMENTS
	MASKS

loop:
	LEAQ    (DI)(DX*4), R8
	VMOVDQU (DI), Y0
	VMOVDQU (DI)(DX*1), Y1
	VMOVDQU (DI)(DX*2), Y2
	VMOVDQU (DI)(BX*1), Y3
	VMOVDQU (R8), Y4
	VMOVDQU (R8)(DX*1), Y5
	VMOVDQU (R8)(DX*2), Y6
	VMOVDQU (R8)(BX*1), Y7
	CMPB    bits+32(FP), $0
	JEQ     zip
	TRANSPOSE(Y0, Y1, Y2, Y3, Y4, Y5, Y6, Y7)

zip:
	ROUND8(Y0, Y1, Y2, Y3, Y4, Y5, Y6, Y7, Y8)
	ROUND8(Y8, Y0, Y4, Y1, Y5, Y2, Y6, Y3, Y7)
	ROUND8(Y7, Y8, Y5, Y0, Y2, Y4, Y6, Y1, Y3)
	SCATTER(0, 128, Y3, Y7)
	SCATTER(32, 128, Y2, Y8)
	SCATTER(64, 128, Y4, Y5)
	SCATTER(96, 128, Y6, Y0)
	AHEAD(0)
	AHEAD(64)
	AHEAD(128)
	AHEAD(192)
	NEXT(8)
	RET
