//go:build !(cgo && (linux || darwin) && (amd64 || arm64) && !(netgo && osusergo))

package cstdio

// Flush does nothing in this build.
func Flush() {}
