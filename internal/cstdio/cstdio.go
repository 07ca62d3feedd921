// Package cstdio flushes the C library's output buffers, which a Go program leaves
// unwritten when it exits.
//
// It calls fflush directly, and does not import "C": that would have every program
// that uses bossworker linked by the C toolchain. Where cgo is on, package net has
// loaded the C library already, except in a build with both netgo and osusergo. Such a
// build is meant to be static, so nothing is flushed there.
package cstdio
