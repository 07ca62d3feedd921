// Package pipes tunes pipes for bulk data.
package pipes

// Grow gives a pipe a buffer of 1 MiB, the most that Linux allows an ordinary user, so
// that its two ends wake each other less often. It does nothing to other descriptors, or
// where the system refuses.
func Grow(fd int) { setSize(fd, 1<<20) }
