package driver

import (
	"os"
	"os/signal"
	"syscall"
	"time"

	"golang.org/x/sys/unix"
)

// NotifyEnd relays the signals that ask the program to end.
func NotifyEnd(signals chan<- os.Signal) {
	// With SIGPIPE caught, a closed stdout is an error from Write, and the run
	// can end in order. Ignoring it instead would pass on to commands.
	signal.Notify(make(chan os.Signal, 1), syscall.SIGPIPE)

	signal.Notify(signals, syscall.SIGINT, syscall.SIGTERM)
	if !signal.Ignored(syscall.SIGHUP) { // as it is under nohup
		signal.Notify(signals, syscall.SIGHUP)
	}
}

// catchSignals calls stop at the first signal that asks the program to end. At
// a second, or if the program is still there after delay (as when nobody
// reads its stdout), it calls kill and exits. release ends the catching.
func catchSignals(delay time.Duration, stop func(error), kill func()) (release func()) {
	signals := make(chan os.Signal, 2)
	NotifyEnd(signals)
	go func() {
		first, ok := (<-signals).(syscall.Signal)
		if !ok {
			return
		}
		exit := &ExitError{Code: 128 + int(first), Reason: "interrupted by " + unix.SignalName(first)}
		stop(exit)
		select {
		case _, ok := <-signals:
			if !ok {
				return
			}
		case <-time.After(delay):
		}
		kill()
		os.Exit(exit.Code)
	}()
	return func() {
		signal.Stop(signals)
		close(signals)
	}
}
