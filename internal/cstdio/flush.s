//go:build cgo && (linux || darwin) && (amd64 || arm64) && !(netgo && osusergo)

#include "textflag.h"

TEXT fflush<>(SB),NOSPLIT|NOFRAME,$0-0
	JMP	libc_fflush(SB)

GLOBL	·fflushAddress(SB), RODATA|NOPTR, $8
DATA	·fflushAddress(SB)/8, $fflush<>(SB)
