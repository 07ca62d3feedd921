//go:build !linux || race

package wire

import (
	"net"
	"time"
)

// The race detector learns of the order of reads and writes from package net, so
// its builds do without the raw socket. The ordinary test run covers that.
func newRawSocket(socket *net.UnixConn) net.Conn { return socket }

func spin(time.Duration, func() bool) {}
