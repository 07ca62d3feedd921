// Package early starts a boss's first workers before main.
//
// Most of a Go program's start goes to the init functions of its libraries. This package
// imports next to nothing, so Go initialises it before them. The workers then go
// through those functions while the boss does.
package early

// The variables in a child's environment.
const (
	RoleVariable = "BOSSWORKER_ROLE"
	MarkVariable = "BOSSWORKER_MARK"
	FDsVariable  = "BOSSWORKER_FDS"
	// WorkersVariable tells a boss how many workers to start early.
	WorkersVariable = "BOSSWORKER_EARLY"
)

// A Worker is a process that waits to be taken over, and the boss's descriptors for it.
type Worker struct {
	PID  int
	Mark string
	// The boss's ends of pipes.
	Parent, Handshake, Stderr int
	// The ledger is still empty. The arena is the worker's own open file description.
	Ledger, Arena int
}

// Workers are those that this boss has started, in the order of their numbers from 1.
var Workers []Worker
