package client

import (
	"context"
	"time"

	"github.com/bossworker/bossworker/internal/attrs"
	"github.com/bossworker/bossworker/internal/wire"
	pb "github.com/bossworker/bossworker/proto"
)

// State says how far an enqueued job has come.
type State int

// A job with several reasons to wait is Paused rather than Blocked, and Blocked
// rather than Scheduled.
const (
	Queued    State = iota // it waits only for a worker
	Running                // it has been given to a worker
	Ended                  // it has its result
	Blocked                // it waits for other jobs
	Scheduled              // it waits for its time, or for the end of a back-off
	Paused                 // it waits for [Pool.ResumeJobs]
)

var states = map[State]struct {
	name string
	wire pb.State
}{
	Queued: {"queued", pb.State_STATE_READY}, Running: {"running", pb.State_STATE_RUNNING}, Ended: {"ended", pb.State_STATE_DONE},
	Blocked: {"blocked", pb.State_STATE_BLOCKED}, Scheduled: {"scheduled", pb.State_STATE_SCHEDULED}, Paused: {"paused", pb.State_STATE_PAUSED},
}

// String returns "queued", "running", "ended", "blocked", "scheduled" or "paused".
func (s State) String() string { return states[s].name }

func stateOf(run *pb.Run) State {
	switch {
	case run.Outcome != nil:
		return Ended
	case run.Running:
		return Running
	case run.State == pb.State_STATE_BLOCKED:
		return Blocked
	case run.State == pb.State_STATE_SCHEDULED:
		return Scheduled
	case run.State == pb.State_STATE_PAUSED:
		return Paused
	default:
		return Queued
	}
}

// A Record is what a daemon knows of an enqueued job.
type Record struct {
	ID JobID
	// Task is the task's name; for a chain, that of its first step.
	Task string
	// Filing has no Secret. Its After and AfterEnd are empty, and its NotBefore is a
	// time that the job still waits for.
	Filing
	Submitted time.Time
	State     State
	Priority  int
	// Awaited are the first 100 jobs that a blocked one still waits for.
	Awaited []JobID
	// Obstacle says why no live boss can run a queued job, if so.
	Obstacle string
	// Retries is how often [Pool.RetryJobs] has run the job again.
	Retries int
	// Err is nil, or the [*JobError] of a job that has ended and was not ok.
	Err error
	// Start, Duration, Slot and PID describe the last attempt of a job that has ended. A
	// running job has only its Start.
	Start    time.Time
	Duration time.Duration
	Slot     int
	PID      int
	Attempts int
	// CPU and PeakMemory are as in a [Result].
	CPU        time.Duration
	PeakMemory int64

	input, output []byte
	source        *source // if there were earlier attempts
}

var storedCauses = map[pb.Cause]error{
	pb.Cause_CAUSE_CANCEL: context.Canceled, pb.Cause_CAUSE_DEADLINE: context.DeadlineExceeded,
	pb.Cause_CAUSE_FAIL_FAST: ErrFailFast, pb.Cause_CAUSE_CLOSED: ErrClosed, pb.Cause_CAUSE_UNKNOWN_TASK: ErrUnknownTask,
	pb.Cause_CAUSE_DEPENDENCY: ErrDependency, pb.Cause_CAUSE_UNSATISFIABLE: ErrUnsatisfiable,
}

// sharedRecord returns what the records of a run's jobs have in common.
func sharedRecord(run *pb.Run) Record {
	const mostAwaited = 100
	spec, schedule := run.Spec, run.Schedule
	r := Record{
		Task:      spec.Steps[0].Task,
		Filing:    Filing{Key: string(spec.Key), Label: string(spec.Label), Private: spec.Private, WholeOutput: spec.WholeOutput},
		Submitted: time.Unix(0, spec.SubmittedNs), State: stateOf(run), Priority: int(spec.Steps[0].Priority),
		Obstacle: string(run.Obstacle), Retries: int(run.Generation), Slot: int(run.Outcome.GetSlot()), Attempts: int(run.Starts),
	}
	if schedule != nil && schedule.Priority != nil {
		r.Priority = int(*schedule.Priority)
	}
	if r.State != Ended {
		r.Awaited = idsOf(schedule.GetAwaited(), mostAwaited)
		r.NotBefore = optionalTime(schedule.GetDueNs())
	}
	r.PID = int(run.Outcome.GetPid())
	if earlier := run.Outcome.GetEarlier(); len(earlier) > 0 {
		r.source = &source{results: &pb.Results{Earlier: earlier}}
	}
	if r.State == Running {
		r.Start = optionalTime(run.StartedNs)
	}
	if f := run.Outcome.GetFailure(); f != nil {
		r.Err = remoteError(f, spec.Steps[run.Step].Task, r.Attempts, storedCauses[f.Cause])
	}
	return r
}

func optionalTime(nanoseconds int64) time.Time {
	if nanoseconds == 0 {
		return time.Time{}
	}
	return time.Unix(0, nanoseconds)
}

func eachRecord(run *pb.Run, yield func(Record) bool) bool {
	r, outcome := sharedRecord(run), run.Outcome
	inputs := wire.Batch{Sizes: run.Inputs.GetSizes(), Data: run.Inputs.GetData()}
	outputs := wire.Batch{Sizes: outcome.GetOutputs().GetSizes(), Data: outcome.GetOutputs().GetData()}
	if r.Err != nil && int(run.Step) < len(run.Spec.Steps)-1 {
		outputs = wire.Batch{} // those of an earlier step
	}
	for i := range int(run.Count) {
		r.ID = JobID(run.Id) + JobID(i)
		if inputs.Len() > 0 {
			r.input = inputs.Pop()
		}
		if outputs.Len() > 0 {
			r.output = outputs.Pop()
		}
		if len(outcome.GetStartsNs()) > 0 {
			r.Start = time.Unix(0, outcome.StartsNs[i])
			r.Duration = time.Duration(attrs.At(outcome.DurationsNs, i))
			r.CPU, r.PeakMemory = time.Duration(attrs.At(outcome.CpuNs, i)), attrs.At(outcome.PeakMemory, i)
		}
		if !yield(r) {
			return false
		}
	}
	return true
}
