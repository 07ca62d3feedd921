//go:build !race

package wire

import (
	"errors"
	"io"
	"net"
	"os"
	"sync"
	"sync/atomic"
	"syscall"
	"time"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/bossworker/bossworker/internal/clock"
)

// A rawSocket is a unix socket that wakes fewer threads. Waking them, not moving
// bytes, is most of what a small message costs, and package net does it twice more
// than is needed:
//
// It always waits for room to write too, so each read wakes the peer for nothing.
// Here the socket sits in an epoll set of its own, which waits only for data.
//
// Each of its system calls wakes the runtime's monitor if the process was idle. A
// busy socket makes its calls, which never block, without telling the runtime. The
// monitor is what preempts goroutines, so it must not sleep through real work; but
// it never sleeps past a pending timer, and such calls are made only while one is.
//
// There may be one reader and one writer at a time, as there are under gRPC.
type rawSocket struct {
	net.Conn // closed; it still knows the addresses
	fd       int
	set      *os.File
	raw      syscall.RawConn // of set; while one of its calls runs, fd stays open
	closing  sync.Once
	busy     atomic.Bool

	reader, writer transfer
	read           func(uintptr) bool
	write          func(uintptr)
	reads          int
	since          time.Duration
}

const (
	busyWindow = 5 * time.Millisecond
	busyReads  = 4 // in twice that time
)

// A transfer is a read or a write under way. It is kept here, and its callback is
// made once, so that nothing is allocated for it.
type transfer struct {
	buffer []byte
	n      int
	err    error
}

// newRawSocket takes over a socket, unless descriptors are too scarce for that.
func newRawSocket(socket *net.UnixConn) net.Conn {
	s := &rawSocket{Conn: socket}
	raw, err := socket.SyscallConn()
	if err == nil {
		err = errors.Join(raw.Control(func(fd uintptr) { s.fd, err = duplicate(int(fd)) }), err)
	}
	if err != nil {
		return socket
	}
	if err := s.watch(); err != nil {
		_ = unix.Close(s.fd)
		return socket
	}
	_ = socket.Close()
	_ = unix.EpollCtl(allSockets(), unix.EPOLL_CTL_ADD, s.fd, &unix.EpollEvent{Events: unix.EPOLLIN})
	s.read = func(uintptr) bool { return s.try(unix.SYS_RECVFROM, &s.reader) }
	s.write = func(uintptr) {
		s.try(unix.SYS_SENDTO, &s.writer)
		if s.writer.err == nil && s.writer.n < len(s.writer.buffer) {
			s.writeRest(&s.writer)
		}
	}
	return s
}

func duplicate(fd int) (int, error) { return unix.FcntlInt(uintptr(fd), unix.F_DUPFD_CLOEXEC, 0) }

func (s *rawSocket) watch() error {
	set, err := unix.EpollCreate1(unix.EPOLL_CLOEXEC)
	if err != nil {
		return err
	}
	err = errors.Join(unix.SetNonblock(set, true), unix.EpollCtl(set, unix.EPOLL_CTL_ADD, s.fd, &unix.EpollEvent{Events: unix.EPOLLIN}))
	s.set = os.NewFile(uintptr(set), "epoll")
	s.raw, _ = s.set.SyscallConn()
	// This fails if the runtime could not take the set into its own.
	err = errors.Join(err, s.set.SetDeadline(time.Time{}))
	if err != nil {
		_ = s.set.Close()
	}
	return err
}

// try makes one system call, and reports whether the socket was ready for it.
func (s *rawSocket) try(trap uintptr, t *transfer) bool {
	var n uintptr
	var errno syscall.Errno
	data, size := unsafe.SliceData(t.buffer), uintptr(len(t.buffer))
	if s.busy.Load() {
		n, _, errno = syscall.RawSyscall6(trap, uintptr(s.fd), uintptr(unsafe.Pointer(data)), size, unix.MSG_NOSIGNAL, 0, 0)
	} else {
		n, _, errno = syscall.Syscall6(trap, uintptr(s.fd), uintptr(unsafe.Pointer(data)), size, unix.MSG_NOSIGNAL, 0, 0)
	}
	switch errno {
	case 0:
		t.n = int(n)
	case syscall.EAGAIN:
		return false
	default:
		t.err = errno
	}
	return true
}

func (s *rawSocket) Read(p []byte) (int, error) {
	s.count()
	s.reader = transfer{buffer: p}
	if err := s.raw.Read(s.read); err != nil {
		return 0, err
	}
	if s.reader.n == 0 && s.reader.err == nil && len(p) > 0 {
		return 0, io.EOF
	}
	return s.reader.n, s.reader.err
}

// count begins a busy window when reads come often enough.
func (s *rawSocket) count() {
	s.reads++
	if s.busy.Load() || s.reads < busyReads {
		return
	}
	now := clock.Now()
	if now-s.since < 2*busyWindow {
		s.busy.Store(true)
		time.AfterFunc(busyWindow, func() { s.busy.Store(false) })
		// This ordinary call wakes the monitor, which then sees the timer.
		_, _, _ = syscall.Syscall(unix.SYS_GETPID, 0, 0, 0)
	}
	s.reads, s.since = 0, now
}

func (s *rawSocket) Write(p []byte) (int, error) {
	s.writer = transfer{buffer: p}
	if err := s.raw.Control(s.write); err != nil {
		return 0, err
	}
	return s.writer.n, s.writer.err
}

// writeRest lets the runtime wait for room, through a descriptor that lasts only
// as long as that.
func (s *rawSocket) writeRest(t *transfer) {
	fd, err := duplicate(s.fd)
	if err != nil {
		s.pollRest(t)
		return
	}
	file := os.NewFile(uintptr(fd), "socket")
	defer file.Close()
	n, err := file.Write(t.buffer[t.n:])
	t.n, t.err = t.n+n, err
}

// pollRest is writeRest for a process that has no descriptor to spare. It waits on
// a thread instead.
func (s *rawSocket) pollRest(t *transfer) {
	for t.err == nil && t.n < len(t.buffer) {
		_, _ = unix.Poll([]unix.PollFd{{Fd: int32(s.fd), Events: unix.POLLOUT}}, -1) // the write finds what is wrong
		rest := transfer{buffer: t.buffer[t.n:]}
		s.try(unix.SYS_SENDTO, &rest)
		t.n, t.err = t.n+rest.n, rest.err
	}
}

func (s *rawSocket) Close() error {
	err := net.ErrClosed
	s.closing.Do(func() {
		_ = unix.Shutdown(s.fd, unix.SHUT_RDWR) // ends a writeRest
		err = errors.Join(s.set.Close(), unix.Close(s.fd))
	})
	return err
}

// Only reads heed a deadline. gRPC bounds its writes by closing the socket.

func (s *rawSocket) SetDeadline(t time.Time) error     { return s.set.SetReadDeadline(t) }
func (s *rawSocket) SetReadDeadline(t time.Time) error { return s.set.SetReadDeadline(t) }
func (s *rawSocket) SetWriteDeadline(time.Time) error  { return nil }
