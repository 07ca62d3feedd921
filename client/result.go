package client

import (
	"time"

	pb "github.com/bossworker/bossworker/proto"
)

// A Result is the outcome of one job.
type Result[In, Out any] struct {
	In In
	// Out may come with an error that the handler returned.
	Out Out
	// Err is nil, or a [*JobError].
	Err error
	// Index is the job's position in its call or group, from 0.
	Index int
	// Start, Duration, Slot and PID describe the last attempt. They are zero if the
	// job was not running when it ended, and PID is if it ran on another machine.
	Start    time.Time
	Duration time.Duration
	Slot     int
	PID      int
	// Waited is the time from the job's arrival at the boss until Start.
	Waited time.Duration
	// CPU and PeakMemory, in bytes, are what the last attempt used, with its descendants.
	// They are zero for a job too short to measure. PeakMemory is sampled.
	CPU        time.Duration
	PeakMemory int64
	// Attempts is how often the job started; in a chain, its last step.
	Attempts int

	source *source // if there were earlier attempts
}

// An Attempt is a try that was not ok, and was followed by another.
type Attempt struct {
	Start    time.Time
	Duration time.Duration
	Slot     int
	Status   Status
}

// Status says how the job ended.
func (r Result[In, Out]) Status() Status { return StatusOf(r.Err) }

// Earlier returns the attempts before the last, oldest first; at most the latest 100.
func (r Result[In, Out]) Earlier() []Attempt {
	if r.source == nil {
		return nil
	}
	var attempts []Attempt
	for _, a := range r.source.results.Earlier {
		attempts = append(attempts, Attempt{r.source.time(a.StartNs), time.Duration(a.DurationNs), int(a.Slot), Status(a.Status)})
	}
	return attempts
}

// A source is the boss's account of some jobs. It is never changed.
type source struct {
	results *pb.Results
	epoch   int64 // added to a time in results, it gives nanoseconds since 1970
}

func (s *source) time(monotonic int64) time.Time { return time.Unix(0, s.epoch+monotonic) }

// describe fills in what a source, which may be nil, says of the job at a position.
func (r *Result[In, Out]) describe(s *source, index int) {
	r.Index = index
	if s == nil {
		return
	}
	from := s.results
	r.Slot, r.PID, r.Attempts = int(from.Slot), int(from.Pid), int(from.Attempts)
	r.CPU, r.PeakMemory = time.Duration(from.CpuNs), from.PeakMemory
	i := index - int(from.Index)
	if len(from.Slots) > 0 {
		r.Slot = int(from.Slots[i])
	}
	if len(from.Earlier) > 0 {
		r.source = s
	}
	if len(from.StartsNs) == 0 {
		return
	}
	r.Start, r.Duration = s.time(from.StartsNs[i]), time.Duration(from.DurationsNs[i])
	if from.QueuedNs != 0 {
		r.Waited = time.Duration(max(from.StartsNs[i]-from.QueuedNs, 0))
	}
}
