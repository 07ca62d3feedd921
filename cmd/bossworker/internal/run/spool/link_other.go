//go:build !linux

package spool

import "io"

// Share returns nil, since only Linux lets another process open a file that has no name.
func (s *Spool) Share() *Link { return nil }

func (s *Spool) offerBlocks() {}

func (s *Spool) discard(int64) {}

// Send writes data to the job's stdout.
func (l *Link) Send(stdout io.Writer, data []byte, _ int) {
	_, _ = stdout.Write(data) // fails only after the job has been stopped
}
