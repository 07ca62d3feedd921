// Package process starts the boss and the workers, each this same binary in
// another role, and makes sure that nothing outlives them.
//
// Each child leads a session of its own, holds a pipe from its parent whose end
// means "clean up", and carries a mark in its environment that all its
// descendants inherit. Marks nest like paths, so a prefix names a whole tree.
package process

import (
	"crypto/rand"
	"errors"
	"fmt"
	"os"
	"os/signal"
	"path/filepath"
	"syscall"

	"github.com/bossworker/bossworker/internal/process/early"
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
	roleVariable    = early.RoleVariable
	markVariable    = early.MarkVariable
	programVariable = "BOSSWORKER_PROGRAM"
	fdsVariable     = early.FDsVariable
)

var (
	fds     = early.OwnFDs
	role    = inheritedRole()
	mark    = Mark(os.Getenv(markVariable))
	program string
	// belowBoss is true in a worker whose parent is the boss, with no shell or wrapper between.
	belowBoss = Role(os.Getenv(roleVariable)) == Worker
)

// argument is what ps shows after the name of a child in this role.
func (r Role) argument() string { return "bossworker-" + string(r) }

// This runs before the application's own init functions, so that no process
// started by one of them inherits the role or the descriptors.
func init() {
	if role == Application {
		// Left to go on, such a worker would run main, and start a pool of its own.
		if len(os.Args) == 2 && os.Args[1] == Worker.argument() {
			Exit(errors.New("the command in Config.Wrap must pass on the environment and the open descriptors"))
		}
		return
	}
	_ = os.Unsetenv(roleVariable)
	_ = os.Unsetenv(fdsVariable)
	program = os.Getenv(programVariable)
	_ = os.Unsetenv(programVariable)
	for _, fd := range []int{fds.Parent, fds.Handshake, fds.Ledger, fds.Arena} {
		syscall.CloseOnExec(fd)
	}
	rename(string(role) + ":" + filepath.Base(os.Args[0]))
	// A service manager signals every process, while the application wants to
	// drain. Catching, unlike ignoring, is not passed on to a job's commands.
	caught := []os.Signal{syscall.SIGTERM, syscall.SIGINT, syscall.SIGHUP}
	if role == Boss {
		caught = append(caught, syscall.SIGPIPE)
	}
	signal.Notify(make(chan os.Signal, 1), caught...)
	registerEarlyWorkers()
	go watchParent()
	surviveParent()
}

// Self returns the role of this process.
func Self() Role { return role }

// Program returns the name of the private pool that this boss or worker belongs to.
// It is empty in the application, and in the processes of an ordinary pool.
func Program() string { return program }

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
func LedgerFile() *os.File { return os.NewFile(uintptr(fds.Ledger), "ledger") }

// ArenaFile returns the shared memory for large values that the parent passed on,
// or nil. Call it once.
func ArenaFile() *os.File { return os.NewFile(uintptr(fds.Arena), "arena") }
