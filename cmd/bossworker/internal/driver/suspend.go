package driver

import (
	"os"
	"os/signal"
	"syscall"

	"golang.org/x/sys/unix"
)

// catchSuspend suspends the pool at Ctrl-Z before this process stops, and resumes it when
// the process continues. The boss has a session of its own, and would otherwise go on
// starting jobs. release ends the catching.
func (s *Session) catchSuspend() (release func()) {
	if signal.Ignored(syscall.SIGTSTP) || s.console.stderr.terminal && lacksJobControl() {
		return func() {}
	}
	signals := make(chan os.Signal, 4)
	signal.Notify(signals, syscall.SIGTSTP, syscall.SIGCONT)
	go func() {
		for received := range signals {
			if received == syscall.SIGTSTP {
				s.suspend(signals)
			}
		}
	}()
	return func() {
		signal.Stop(signals)
		close(signals)
	}
}

func (s *Session) suspend(signals <-chan os.Signal) {
	resume, err := s.pool.Suspend()
	if err == nil { // a dead boss shows in the results
		defer resume()
	}
	for len(signals) > 0 {
		if <-signals == syscall.SIGCONT { // while the boss was being asked
			return
		}
	}
	s.console.status("")
	// Go cannot give SIGTSTP its default action back.
	_ = syscall.Kill(os.Getpid(), syscall.SIGSTOP)
	for received := range signals {
		if received == syscall.SIGCONT {
			return
		}
	}
}

// lacksJobControl is true where no shell could continue us, as under ssh -t HOST bossworker.
// The system then discards Ctrl-Z.
func lacksJobControl() bool {
	leader, err := unix.Getsid(0)
	return err == nil && leader == syscall.Getpgrp()
}
