//go:build !race

package wire

import (
	"runtime"
	"sync"
	"syscall"
	"time"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/bossworker/bossworker/internal/clock"
)

// allSockets is an epoll set of all this process's raw sockets. Without it,
// spin returns at once.
var allSockets = sync.OnceValue(func() int {
	set, _ := unix.EpollCreate1(unix.EPOLL_CLOEXEC)
	return set
})

// spin spins until a time, a message or done. Other goroutines run meanwhile.
func spin(until time.Duration, done func() bool) {
	var event unix.EpollEvent
	for runtime.NumCPU() > 1 && !done() && clock.Now() < until {
		runtime.Gosched()
		if n, _, _ := syscall.RawSyscall6(unix.SYS_EPOLL_PWAIT, uintptr(allSockets()), uintptr(unsafe.Pointer(&event)), 1, 0, 0, 0); n != 0 {
			return
		}
	}
}
