package worker

import (
	"context"
	"io"
	"os"
	"time"

	"github.com/bossworker/bossworker/internal/clock"
	"github.com/bossworker/bossworker/internal/ledger"
)

// Info is what a handler can know about its job.
type Info struct {
	ID             uint64
	Attempt, Slot  int
	Stdout, Stderr io.Writer
	GPUs           []string

	job *job // nil outside a job
}

// JobInfo describes the job that ctx belongs to; or else a hook, or a job run directly.
func JobInfo(ctx context.Context) Info {
	j, ok := ctx.Value(jobKey{}).(*job)
	if !ok {
		return Info{Attempt: 1, Slot: max(self.slot, 1), Stdout: os.Stdout, Stderr: os.Stderr}
	}
	a := j.assignment
	return Info{
		ID: j.id(), Attempt: int(a.Attempt), Slot: j.slot(), GPUs: a.Gpus,
		Stdout: output{j, ledger.Stdout}, Stderr: output{j, ledger.Stderr}, job: j,
	}
}

func (j *job) id() uint64 { return j.assignment.Id + j.number - j.assignment.Number }

func (j *job) slot() int {
	a := j.assignment
	if len(a.Slots) > 0 {
		return int(a.Slots[j.number-a.Number])
	}
	return int(a.Slot)
}

// Carrier returns what the submitter's middleware sent with the job that ctx belongs to.
func Carrier(ctx context.Context) (carrier []byte, inJob bool) {
	j, inJob := ctx.Value(jobKey{}).(*job)
	if !inJob {
		return nil, false
	}
	return j.assignment.Carrier, true
}

// Retire has the job's worker start no more jobs, and be replaced.
func (i Info) Retire() {
	if i.job != nil {
		self.recycler.retire(i.job.worker)
	}
}

// Heartbeat tells the boss that the job is making progress.
func (i Info) Heartbeat() {
	j := i.job
	if j == nil || j.assignment.StallTimeoutNs == 0 {
		return
	}
	s := j.state()
	s.writing.Lock()
	defer s.writing.Unlock()
	// A tight loop should not flood the boss, and a small part of the limit is not missed.
	now := clock.Now()
	if s.commands.ended() || now-s.heartbeat < min(time.Duration(j.assignment.StallTimeoutNs)/100, 10*time.Millisecond) {
		return
	}
	s.heartbeat = now
	output{j, ledger.Stdout}.put(&ledger.Record{Kind: ledger.Stdout, Number: j.number, Start: j.start})
}
