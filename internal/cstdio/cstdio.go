// Package cstdio flushes the C library's output buffers, which a Go program leaves
// unwritten when it exits. It does so on Linux, except in a static program whose
// symbols were stripped.
//
// It looks fflush up while the program runs, and does not import "C": that would have
// every program that uses bossworker linked by the C toolchain.
package cstdio
