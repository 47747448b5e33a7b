#include "go_asm.h"
#include "textflag.h"

// BX is the state, SI the frame, DI the place in the first lane's out, CX the
// shift that leaves a table index, and R8 to R15 the bits of the lanes.

// REFILL moves a window down by the whole bytes used. Its lowest bit is set to
// one, and rises with each shift, which saves counting them.
#define REFILL(lane, r, k) \
	TZCNTQ r, AX;                         \
	MOVQ   (state_offset+8*lane)(BX), DX; \
	MOVQ   AX, r;                         \
	SHRQ   $3, r;                         \
	SUBQ   r, DX;                         \
	MOVQ   DX, (state_offset+8*lane)(BX); \
	MOVQ   (SI)(DX*1), r;                 \
	ANDL   $7, AX;                        \
	ORQ    $1, r;                         \
	SHLXQ  AX, r, r

#define SYMBOL(lane, r, k) \
	SHRXQ   CX, r, AX;                                                 \
	MOVWLZX (state_tables+(lane>>2)*(2<<const_maxBits))(BX)(AX*2), AX; \
	SHLXQ   AX, r, r;                                                  \
	MOVB    AH, (lane*const_laneSize+k)(DI)

#define LOAD(lane, r, k) MOVQ (state_bits+8*lane)(BX), r
#define SAVE(lane, r, k) MOVQ r, (state_bits+8*lane)(BX)

#define EACH(DO, k) \
	DO(0, R8, k);  DO(1, R9, k);  DO(2, R10, k); DO(3, R11, k); \
	DO(4, R12, k); DO(5, R13, k); DO(6, R14, k); DO(7, R15, k)

// func decodeGroups(s *state, frame *byte, groups int)
TEXT ·decodeGroups(SB), NOSPLIT, $0-24
	MOVQ s+0(FP), BX
	MOVQ frame+8(FP), SI
	LEAQ state_out(BX), DI
	MOVQ $(64-const_maxBits), CX
	EACH(LOAD, 0)

loop:
	EACH(REFILL, 0)
	EACH(SYMBOL, 0)
	EACH(SYMBOL, 1)
	EACH(SYMBOL, 2)
	EACH(SYMBOL, 3)
	EACH(SYMBOL, 4)
	ADDQ $const_group, DI
	DECQ groups+16(FP)
	JNZ  loop

	EACH(SAVE, 0)
	RET
