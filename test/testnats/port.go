package testnats

import (
	"errors"
	"fmt"
	"runtime"
	"sync"
	"syscall"
)

// A port is kept for a server, also while that is down. On Linux a socket that is bound
// but does not listen keeps the system from giving the port out, and lets the server in.
// One that listened would not, even after its closing, if a child that was just being
// started had a copy.
type port struct {
	address string
	release func()
}

func reservePort() (*port, error) {
	syscall.ForkLock.RLock()
	fd, err := syscall.Socket(syscall.AF_INET, syscall.SOCK_STREAM, 0)
	syscall.CloseOnExec(fd)
	syscall.ForkLock.RUnlock()
	if err != nil {
		return nil, err
	}
	release := sync.OnceFunc(func() { _ = syscall.Close(fd) })
	reuseErr := syscall.SetsockoptInt(fd, syscall.SOL_SOCKET, syscall.SO_REUSEADDR, 1)
	bindErr := syscall.Bind(fd, &syscall.SockaddrInet4{Addr: [4]byte{127, 0, 0, 1}})
	bound, nameErr := syscall.Getsockname(fd)
	if err := errors.Join(reuseErr, bindErr, nameErr); err != nil {
		release()
		return nil, err
	}
	if runtime.GOOS != "linux" {
		release()
	}
	return &port{fmt.Sprint("127.0.0.1:", bound.(*syscall.SockaddrInet4).Port), release}, nil
}
