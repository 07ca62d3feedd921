package loop

import (
	"fmt"
	"os"
	"time"

	"golang.org/x/sys/unix"
)

// An alarm is a kernel timer. Go's own are up to a millisecond late on Linux, where an
// idle runtime sleeps for whole milliseconds.
type alarm struct {
	rung chan struct{}
	fd   int
}

// newAlarm returns an alarm that is not set. It lasts as long as the process.
func newAlarm() (*alarm, error) {
	fd, err := unix.TimerfdCreate(unix.CLOCK_MONOTONIC, unix.TFD_NONBLOCK|unix.TFD_CLOEXEC)
	if err != nil {
		return nil, fmt.Errorf("making a timer: %w", err)
	}
	a := &alarm{rung: make(chan struct{}), fd: fd}
	go a.relay(os.NewFile(uintptr(fd), "alarm"))
	return a, nil
}

func (a *alarm) relay(timer *os.File) {
	var expirations [8]byte
	for {
		// A read can fail only if its buffer is too small.
		_, _ = timer.Read(expirations[:])
		a.rung <- struct{}{}
	}
}

// set replaces the alarm's time. It may still ring once for an earlier setting. The
// delay must be positive, and the kernel then has no reason to refuse it.
func (a *alarm) set(delay time.Duration) {
	_ = unix.TimerfdSettime(a.fd, 0, &unix.ItimerSpec{Value: unix.NsecToTimespec(int64(delay))}, nil)
}
