package boss

import (
	"bytes"
	"io"
	"os"
	"sync"
	"syscall"
	"time"

	"github.com/bossworker/bossworker/internal/process"
)

// The most that a pipe can be made to hold, unless the system is told otherwise.
const largestPipe = 1 << 20

// A relay passes a worker's stderr on to ours, and keeps what would explain a crash.
type relay struct {
	pipe    *os.File
	drained chan struct{} // all that the worker itself wrote has been passed on

	wholeDumps bool // nothing is withheld

	writing sync.Mutex // keeps text in order; taken before mu
	out     io.Writer

	mu        sync.Mutex
	lastClaim func() time.Duration // nil once the ledger may be gone
	recent    []byte               // the end of what was written, or else a report from its lead on
	opening   int                  // where in recent the report begins; -1 if there is none
	writtenAt time.Duration
	withheld  []byte // not nil once the runtime has gone on to the goroutines that did not crash
	crashed   bool   // the worker has exited as the runtime does after a dump
}

func (c *connection) startRelay(pipe *os.File) *relay {
	r := &relay{pipe: pipe, drained: make(chan struct{}), wholeDumps: wantsWholeDumps(c.config.Env), out: os.Stderr, lastClaim: c.lastClaim, opening: -1}
	go func() {
		defer pipe.Close()
		buffer := make([]byte, 16<<10)
		r.pass(buffer, pipe.Read)
		// The worker is dead, and the rest of what it wrote is in the pipe. Something
		// that it has left behind may go on writing, so no end of file need come.
		_ = pipe.SetReadDeadline(time.Time{})
		left := largestPipe
		r.pass(buffer, func(p []byte) (n int, err error) {
			n, err = readAtOnce(pipe, p[:min(len(p), left)])
			left -= n
			return n, err
		})
		close(r.drained)
		r.pass(buffer, pipe.Read)
	}()
	return r
}

// pass relays text until read gives none.
func (r *relay) pass(buffer []byte, read func([]byte) (int, error)) {
	for n, _ := read(buffer); n > 0; n, _ = read(buffer) {
		r.writing.Lock()
		_, _ = r.out.Write(r.keep(buffer[:n]))
		r.writing.Unlock()
	}
}

func readAtOnce(pipe *os.File, p []byte) (n int, err error) {
	raw, err := pipe.SyscallConn()
	if err == nil {
		_ = raw.Control(func(fd uintptr) { n, err = syscall.Read(int(fd), p) })
	}
	return max(n, 0), err
}

// finish returns what the dead worker wrote during its last job.
func (r *relay) finish(status process.Status) []byte {
	_ = r.pipe.SetReadDeadline(time.Now())
	waitFor(r.drained)
	r.mu.Lock()
	defer r.mu.Unlock()
	r.forgetEarlierJobs()
	r.lastClaim, r.crashed = nil, status.ExitCode == runtimeExitCode
	return bytes.TrimSpace(r.recent)
}
