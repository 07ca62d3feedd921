//go:build cgo && (linux || darwin) && (amd64 || arm64) && !(netgo && osusergo)

package cstdio

import (
	_ "runtime/cgo" // so that the runtime can call C
	"unsafe"
)

// fflushAddress is that of a jump to fflush. The assembly files set it.
var fflushAddress unsafe.Pointer

//go:linkname cgocall runtime.cgocall
func cgocall(fn, arg unsafe.Pointer) int32

// Flush calls fflush(NULL).
func Flush() { cgocall(fflushAddress, nil) }
