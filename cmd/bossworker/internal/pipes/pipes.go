// Package pipes tunes pipes for bulk data.
package pipes

// The size of a pipe's buffer by default, and the most that Linux allows an ordinary user.
const (
	DefaultSize = 64 << 10
	GrownSize   = 1 << 20
)

// Grow gives a pipe a buffer of GrownSize, so that its two ends wake each other less
// often. It does nothing to other descriptors, or where the system refuses.
func Grow(fd int) { setSize(fd, GrownSize) }
