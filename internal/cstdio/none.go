//go:build !(cgo && linux)

package cstdio

// Flush does nothing in this build.
func Flush() {}
