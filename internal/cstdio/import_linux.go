//go:build cgo && (linux || darwin) && (amd64 || arm64) && !(netgo && osusergo)

package cstdio

//go:cgo_import_dynamic libc_fflush fflush ""
