// Package command is the task that runs a program.
package command

import (
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/bossworker/bossworker/client"
	"github.com/bossworker/bossworker/cmd/bossworker/internal/run/spool"
)

// SlotMark stands in an argument for the job's slot, which is known only when
// the job starts. No real argument can hold it.
const SlotMark = "\x00"

// Job is one run of a program. Daemons store jobs, so a field keeps its name and
// meaning for ever, and the zero value of a new one must change nothing.
type Job struct {
	Argv []string
	// Dir and Env replace the worker's directory and environment, if not empty.
	Dir string
	Env []string
	// AddedEnv comes on top of the environment.
	AddedEnv []string
	// Umask and Limits replace what the program would inherit from the worker.
	Umask  *int
	Limits *Limits
	// The program's stdin is Stdin followed by StdinFile. With neither, it is the
	// null device.
	Stdin     []byte
	StdinFile *FilePart
	// StdinBlob, if not nil, takes the place of Stdin.
	StdinBlob *client.Blob `msgpack:",omitempty"`
	// Spool, if not nil, takes stdout when that comes in bulk. Only a local run sets it.
	Spool *spool.Link `msgpack:",omitempty"`
	// Origin is set in a job that a daemon keeps, or that goes to a cluster.
	Origin *Origin
	// Grace is the time from SIGTERM to SIGKILL when the job is stopped. The
	// Grace of its task's options must be PoolGrace of it.
	Grace time.Duration
	// MaxMemory, if not zero, is the most bytes that the program and its
	// descendants may hold together.
	MaxMemory int64
	// Key and Needs are for the task's KeyBy and NeedsBy, in the submitting process.
	Key   string       `msgpack:"-"`
	Needs client.Needs `msgpack:"-"`
	// Refusal, if not empty, is why the job is to fail without running. It lets
	// a job that could not be built have its result in turn, like any other.
	Refusal string
}

// A FilePart is a range of bytes in a file.
type FilePart struct {
	Path           string
	Offset, Length int64
}

// Exit is how a program ended. Only one that succeeded has Ended and no other
// field set, so the zero Exit of a job that timed out never reads as status 0.
type Exit struct {
	Ended  bool
	Code   int    // -1 if a signal ended it; 127 if it was not found, 126 if it could not start
	Signal string // such as "SIGKILL"
}

// WithSlot returns argv with the slot in place of SlotMark.
func WithSlot(argv []string, slot int) []string {
	if !slices.ContainsFunc(argv, func(arg string) bool { return strings.Contains(arg, SlotMark) }) {
		return argv
	}
	argv = slices.Clone(argv)
	for i, arg := range argv {
		argv[i] = strings.ReplaceAll(arg, SlotMark, strconv.Itoa(slot))
	}
	return argv
}

// Status returns the exit code and the signal as JSON shows them: at most one
// is not nil.
func (e Exit) Status() (code *int, signal *string) {
	switch {
	case e.Signal != "":
		return nil, &e.Signal
	case e.Ended:
		return &e.Code, nil
	}
	return nil, nil
}
