package login

import (
	"errors"
	"fmt"
	"net"
	"net/netip"
	"strings"
	"syscall"
)

// Connect is the whole work of a ProxyCommand under ProxyUseFdpass: it connects
// to ADDRESS:PORT, and passes the socket to the ssh on its stdout.
func Connect(endpoint string) error {
	to, err := netip.ParseAddrPort(endpoint)
	if err != nil {
		return err
	}
	conn, err := net.DialTCP("tcp", nil, net.TCPAddrFromAddrPort(to))
	if err != nil {
		why := err.Error()
		if errno, ok := errors.AsType[syscall.Errno](err); ok {
			why = strings.ToUpper(errno.Error()[:1]) + errno.Error()[1:] // as ssh says it, so that findings fold
		}
		return fmt.Errorf("%s%s port %d: %s", connectFailure, to.Addr(), to.Port(), why)
	}
	file, err := conn.File()
	if err != nil {
		return err
	}
	return syscall.Sendmsg(syscall.Stdout, []byte{0}, syscall.UnixRights(int(file.Fd())), nil, 0)
}
