//go:build !linux || race

package wire

import (
	"net"
	"time"
)

// The race detector learns of the order of reads and writes from package net.
func quicken(socket *net.UnixConn) net.Conn { return socket }

func stayAwake(time.Duration, func() bool) {}
