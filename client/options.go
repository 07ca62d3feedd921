package client

import (
	"cmp"
	"math"
	"reflect"
	"slices"
	"time"

	pb "github.com/bossworker/bossworker/proto"
	"github.com/bossworker/bossworker/worker"
)

// Options change how a task's jobs run. A zero field leaves things as they are,
// and a negative one (Priority apart) lifts what was set before.
type Options struct {
	// Timeout limits each attempt, from when it starts. It replaces the pool's.
	Timeout time.Duration
	// StallTimeout ends an attempt, like Timeout, once it has neither written to its
	// job's streams nor called [JobInfo.Heartbeat] for that long.
	StallTimeout time.Duration
	// Grace replaces the pool's Grace for these jobs.
	Grace time.Duration
	// Backoff is the wait before the second attempt, and doubles for each one
	// after that, up to a minute. Without it, a retry is due at once.
	Backoff time.Duration
	// Attempts is how often a job may start, if it fails, times out or crashes.
	Attempts int
	// Priority puts waiting jobs ahead of those with a lower one.
	Priority int
	// Concurrency is the most jobs of this task's name that run at once in a pool.
	// If calls under way ask for different limits, the lowest holds.
	Concurrency int
	// PerWorker above 1 runs that many of the task's jobs at once in each worker,
	// for jobs that mostly wait. They share a process only with other such jobs,
	// and they share its fate: if it dies they all crash, and one that ignores
	// its timeout is killed only when the others have ended.
	PerWorker int
	// Rate is the most starts a second, evenly spaced. It is shared like Concurrency.
	Rate float64
	// ConcurrencyPerKey and RatePerKey are Concurrency and Rate for the jobs that have
	// the same key; see [Task.KeyBy]. A key at its limit delays no other.
	ConcurrencyPerKey int
	RatePerKey        float64
	// Sticky runs the jobs of a key on one worker, one at a time and in order, so
	// that the worker can keep a cache for the key.
	Sticky bool
	// AwaitStop has the result of a job that times out or is cancelled wait until its
	// handler has returned, or its grace is over. What it writes meanwhile is kept.
	AwaitStop bool
	// Idempotent says that running a job again does no harm. When a shared worker
	// dies, such jobs are rerun in groups that halve each time, without using up
	// Attempts, until the job that crashes runs alone.
	Idempotent bool
	// FailFast ends a whole call or group at its first failure.
	FailFast bool
}

func (o Options) or(defaults Options) Options {
	return Options{
		Timeout:           cmp.Or(o.Timeout, defaults.Timeout),
		Backoff:           cmp.Or(o.Backoff, defaults.Backoff),
		Attempts:          cmp.Or(o.Attempts, defaults.Attempts),
		Priority:          cmp.Or(o.Priority, defaults.Priority),
		Concurrency:       cmp.Or(o.Concurrency, defaults.Concurrency),
		PerWorker:         cmp.Or(o.PerWorker, defaults.PerWorker),
		Rate:              cmp.Or(o.Rate, defaults.Rate),
		StallTimeout:      cmp.Or(o.StallTimeout, defaults.StallTimeout),
		Grace:             cmp.Or(o.Grace, defaults.Grace),
		ConcurrencyPerKey: cmp.Or(o.ConcurrencyPerKey, defaults.ConcurrencyPerKey),
		RatePerKey:        cmp.Or(o.RatePerKey, defaults.RatePerKey),
		Sticky:            o.Sticky || defaults.Sticky,
		AwaitStop:         o.AwaitStop || defaults.AwaitStop,
		Idempotent:        o.Idempotent || defaults.Idempotent,
		FailFast:          o.FailFast || defaults.FailFast,
	}
}

type step struct {
	task    string
	out     reflect.Type
	options Options
	handler worker.Task // nil for a Remote task
}

// A plan is a task without its types. It is never changed.
type plan struct {
	steps    []step
	defaults Options
	carrier  string // from the middleware of one call

	failFast  bool
	limited   bool // by Concurrency or Rate, for the task or for each key
	perKey    bool // it has an option that needs keys
	perWorker int  // how many of its jobs one worker can hold
}

func newPlan(steps []step, defaults Options) *plan {
	p := &plan{steps: steps, defaults: defaults, perWorker: 1}
	for i := range steps {
		o := steps[i].options.or(defaults)
		p.failFast = p.failFast || o.FailFast
		p.perKey = p.perKey || o.ConcurrencyPerKey > 0 || o.RatePerKey > 0 || o.Sticky
		p.limited = p.limited || p.perKey || o.Concurrency > 0 || o.Rate > 0
		p.perWorker = max(p.perWorker, int(count(o.PerWorker)))
	}
	return p
}

// carrying returns the plan with a carrier.
func (p *plan) carrying(carrier string) *plan {
	if carrier == "" {
		return p
	}
	with := *p
	with.carrier = carrier
	return &with
}

// resolved returns the steps with the defaults filled in.
func (p *plan) resolved() []step {
	steps := slices.Clone(p.steps)
	for i := range steps {
		steps[i].options = steps[i].options.or(p.defaults)
	}
	return steps
}

// wire returns the steps for a pool with the given timeout.
func (p *plan) wire(timeout time.Duration) []*pb.Step {
	steps := make([]*pb.Step, len(p.steps))
	for i, s := range p.steps {
		o := s.options.or(p.defaults)
		steps[i] = &pb.Step{
			Task: s.task, TimeoutNs: int64(max(cmp.Or(o.Timeout, timeout), 0)), BackoffNs: int64(max(o.Backoff, 0)),
			Attempts: count(o.Attempts), Priority: int64(o.Priority), Concurrency: count(o.Concurrency),
			PerWorker: count(o.PerWorker), Rate: max(o.Rate, 0), Idempotent: o.Idempotent,
			GraceNs: int64(max(o.Grace, 0)), AwaitStop: o.AwaitStop, StallTimeoutNs: int64(max(o.StallTimeout, 0)),
			ConcurrencyPerKey: count(o.ConcurrencyPerKey), RatePerKey: max(o.RatePerKey, 0), Sticky: o.Sticky,
			Carrier: []byte(p.carrier),
		}
	}
	return steps
}

func count(n int) uint32 { return uint32(min(max(n, 0), math.MaxInt32)) }
