#include "go_asm.h"
#include "textflag.h"

// DI and SI are the run in dst and src, and BX whichever is in the chunk. AX is
// the place within the run, and R10 that of its last 64 bytes.
#define COPY64(at) \
	PREFETCHT1 const_prefetchDistance(BX)(at*1); \
	VMOVDQU    (SI)(at*1), Y0;                   \
	VMOVDQU    32(SI)(at*1), Y1;                 \
	VMOVDQU    Y0, (DI)(at*1);                   \
	VMOVDQU    Y1, 32(DI)(at*1)

// func copyRunsAVX2(dst, src *byte, dstStride, srcStride, run, count int64, toChunk bool)
TEXT ·copyRunsAVX2(SB), NOSPLIT, $0-49
	MOVQ    dst+0(FP), DI
	MOVQ    src+8(FP), SI
	MOVQ    dstStride+16(FP), R8
	MOVQ    srcStride+24(FP), R9
	MOVQ    run+32(FP), R10
	MOVQ    count+40(FP), CX
	MOVBLZX toChunk+48(FP), DX
	SUBQ    $64, R10

nextRun:
	MOVQ    SI, BX
	TESTL   DX, DX
	CMOVQNE DI, BX
	XORL    AX, AX

nextLine:
	COPY64(AX)
	ADDQ $64, AX
	CMPQ AX, R10
	JLT  nextLine

	COPY64(R10)
	ADDQ R8, DI
	ADDQ R9, SI
	DECQ CX
	JNZ  nextRun

	VZEROUPPER
	RET
