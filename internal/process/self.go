// Package process starts the boss and the workers, each this same binary in
// another role, and makes sure that nothing outlives them.
//
// Each child leads a session of its own, holds a pipe from its parent whose end
// means "clean up", and carries a mark in its environment that all its
// descendants inherit. Marks nest like paths, so a prefix names a whole family.
package process

import (
	"crypto/rand"
	"fmt"
	"os"
	"os/signal"
	"path/filepath"
	"syscall"
)

// A Role is the part that a process plays.
type Role string

// The roles.
const (
	Application Role = ""
	Boss        Role = "boss"
	Worker      Role = "worker"
)

const (
	roleVariable = "BOSSWORKER_ROLE"
	markVariable = "BOSSWORKER_MARK"
)

// The descriptors that a child inherits.
const (
	lifelineFD = 3 + iota
	handshakeFD
	ledgerFD
)

var (
	role = inheritedRole()
	mark = Mark(os.Getenv(markVariable))
)

// This runs before the application's own init functions, so that no process
// started by one of them inherits the role or the descriptors.
func init() {
	if role == Application {
		return
	}
	_ = os.Unsetenv(roleVariable)
	syscall.CloseOnExec(lifelineFD)
	syscall.CloseOnExec(handshakeFD)
	if role == Worker {
		syscall.CloseOnExec(ledgerFD)
	}
	rename(string(role) + ":" + filepath.Base(os.Args[0]))
	// A service manager signals every process, while the application wants to
	// drain. Catching, unlike ignoring, is not passed on to a job's commands.
	caught := []os.Signal{syscall.SIGTERM, syscall.SIGINT, syscall.SIGHUP}
	if role == Boss {
		caught = append(caught, syscall.SIGPIPE)
	}
	signal.Notify(make(chan os.Signal, 1), caught...)
}

// Self returns the role of this process.
func Self() Role { return role }

// A Mark names a process and, as a prefix, everything below it.
type Mark string

// OwnMark returns the mark that this process was started with, if any.
func OwnMark() Mark { return mark }

// Below returns the mark of a numbered part of m.
func (m Mark) Below(n uint64) Mark { return Mark(fmt.Sprintf("%s%d/", m, n)) }

// Unique returns a mark below m that nothing else has.
func (m Mark) Unique() Mark { return m + Mark(rand.Text()[:10]) + "/" }

// Variable returns the environment entry that gives a process the mark.
func (m Mark) Variable() string { return markVariable + "=" + string(m) }

// LedgerFile returns a worker's ledger. Call it once.
func LedgerFile() *os.File { return os.NewFile(ledgerFD, "ledger") }
