#include "textflag.h"

// Z16-Z19 are the low bytes of the entries, and Z20-Z23 the high ones.
#define ORDER   Z24
#define CODES   Z25 // 0x07ff in each word
#define LOW16   Z26
#define LOW32   Z27
#define SEVEN   Z28
#define ONES    Z29 // 1 in each word
#define SPREAD  Z30 // copies each quadword's first byte to the other seven
#define BITS    Z31 // 0, 8, ... 56 in each quadword
#define ZERO    Z15
#define PLACE   Z14 // the bits so far, in each quadword
#define LEFT    Z13 // in its last quadword, the bits beyond the last whole byte

// JOIN turns the 32 entries of W into eight groups of four codes, with their
// lengths in Z5. 0xea is (a & b) | c.
#define JOIN(W) \
	VPSRLW     $12, W, Z4;            \
	VPANDD     CODES, W, W;           \
	VPSADBW    ZERO, Z4, Z5;          \
	VPSRLD     $16, W, Z6;            \
	VPANDD     LOW16, Z4, Z7;         \
	VPSLLVD    Z7, Z6, Z6;            \
	VPTERNLOGD $0xea, Z6, LOW16, W;   \
	VPMADDWD   ONES, Z4, Z4;          \
	VPSRLQ     $32, W, Z6;            \
	VPANDQ     LOW32, Z4, Z4;         \
	VPSLLVQ    Z4, Z6, Z6;            \
	VPTERNLOGD $0xea, Z6, LOW32, W

// PUT shifts each group to its place within a byte, hands the bits beyond its last
// whole byte to the next group, and packs the whole bytes. Every group completes a
// byte, so no bits are handed on twice.
#define PUT(W) \
	VALIGNQ     $7, ZERO, Z5, Z6;   \
	VPADDQ      Z5, Z6, Z6;         \
	VALIGNQ     $6, ZERO, Z6, Z7;   \
	VPADDQ      Z7, Z6, Z6;         \
	VALIGNQ     $4, ZERO, Z6, Z7;   \
	VPADDQ      Z7, Z6, Z6;         \
	VPADDQ      PLACE, Z6, Z6;      \
	VPERMQ      Z6, SEVEN, PLACE;   \
	VPSUBQ      Z5, Z6, Z6;         \
	VPANDQ      SEVEN, Z6, Z6;      \
	VPSLLVQ     Z6, W, W;           \
	VPADDQ      Z5, Z6, Z6;         \
	VPANDNQ     Z6, SEVEN, Z6;      \
	VPSRLVQ     Z6, W, Z7;          \
	VALIGNQ     $7, LEFT, Z7, Z8;   \
	VMOVDQA64   Z7, LEFT;           \
	VPORQ       Z8, W, W;           \
	VPSHUFB     SPREAD, Z6, Z6;     \
	VPCMPGTB    BITS, Z6, K3;       \
	VPCOMPRESSB W, K3, W;           \
	VMOVDQU64   W, (DI);            \
	KMOVQ       K3, AX;             \
	POPCNTQ     AX, AX;             \
	ADDQ        AX, DI

#define BROADCAST(value, Z) \
	MOVQ         value, AX; \
	VPBROADCASTQ AX, Z

// func encodeVectors(t *vectorTable, out, src *byte, n int) (at, count, pending uint64)
TEXT ·encodeVectors(SB), NOSPLIT, $0-56
	MOVQ t+0(FP), BX
	MOVQ out+8(FP), DI
	MOVQ src+16(FP), SI
	MOVQ n+24(FP), CX

	VMOVDQU64       (BX), Z16
	VMOVDQU64       64(BX), Z17
	VMOVDQU64       128(BX), Z18
	VMOVDQU64       192(BX), Z19
	VMOVDQU64       256(BX), Z20
	VMOVDQU64       320(BX), Z21
	VMOVDQU64       384(BX), Z22
	VMOVDQU64       448(BX), Z23
	VMOVDQU64       order<>(SB), ORDER
	VBROADCASTI32X4 spread<>(SB), SPREAD
	BROADCAST($0x07ff07ff07ff07ff, CODES)
	BROADCAST($0x0000ffff0000ffff, LOW16)
	BROADCAST($0x00000000ffffffff, LOW32)
	BROADCAST($7, SEVEN)
	BROADCAST($0x0001000100010001, ONES)
	BROADCAST($0x3830282018100800, BITS)
	VPXORQ          ZERO, ZERO, ZERO
	VPXORQ          PLACE, PLACE, PLACE
	VPXORQ          LEFT, LEFT, LEFT

loop:
	// The hardware's prefetcher stops at each page.
	PREFETCHT0 -2048(SI)(CX*1)
	PREFETCHT0 2048(DI)
	VPERMB     -64(SI)(CX*1), ORDER, Z0
	VPMOVB2M   Z0, K1
	KNOTQ      K1, K2
	VMOVDQA64  Z0, Z1
	VPERMI2B   Z17, Z16, K2, Z0
	VPERMI2B   Z19, Z18, K1, Z0
	VPERMI2B   Z21, Z20, K2, Z1
	VPERMI2B   Z23, Z22, K1, Z1
	VPUNPCKLBW Z1, Z0, Z2
	VPUNPCKHBW Z1, Z0, Z3
	JOIN(Z2)
	PUT(Z2)
	JOIN(Z3)
	PUT(Z3)
	SUBQ       $64, CX
	JNZ        loop

	SUBQ   out+8(FP), DI
	MOVQ   DI, at+32(FP)
	VMOVQ  X14, AX
	ANDQ   $7, AX
	MOVQ   AX, count+40(FP)
	VPERMQ LEFT, SEVEN, Z0
	VMOVQ  X0, pending+48(FP)
	VZEROUPPER
	RET

// order reverses 64 bytes, and deals them so that unpacking the low halves of the
// four lanes gives the first 32.
DATA order<>+0(SB)/8, $0x38393a3b3c3d3e3f
DATA order<>+8(SB)/8, $0x18191a1b1c1d1e1f
DATA order<>+16(SB)/8, $0x3031323334353637
DATA order<>+24(SB)/8, $0x1011121314151617
DATA order<>+32(SB)/8, $0x28292a2b2c2d2e2f
DATA order<>+40(SB)/8, $0x08090a0b0c0d0e0f
DATA order<>+48(SB)/8, $0x2021222324252627
DATA order<>+56(SB)/8, $0x0001020304050607
GLOBL order<>(SB), RODATA|NOPTR, $64

DATA spread<>+0(SB)/8, $0
DATA spread<>+8(SB)/8, $0x0808080808080808
GLOBL spread<>(SB), RODATA|NOPTR, $16
