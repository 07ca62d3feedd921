package sched

import (
	"cmp"
	"fmt"
	"math"
	"slices"
	"strings"
	"time"

	"github.com/bossworker/bossworker/internal/attrs"
	"github.com/bossworker/bossworker/internal/wire"
	pb "github.com/bossworker/bossworker/proto"
)

// tester is what *testing.T and *rapid.T have in common.
type tester interface {
	Helper()
	Fatalf(format string, args ...any)
}

// A world plays everything round a scheduler: the clock, the workers with their
// ledgers and streams, and a client. It keeps its own record of each job, and
// fails the test as soon as the scheduler breaks a promise.
type world struct {
	tester
	*Scheduler
	time        time.Duration
	client      Client
	workers     []*fake // not yet reaped
	spawned     int
	groups      []*script
	jobs        []*job // by id
	results     []string
	gates       []Gate
	mostAhead   int // for a durable client; 0 for no limit
	reloads     []string
	resized     bool
	stickySlots map[string]int
	foreign     bool // new workers have no ledger
}

type script struct {
	*Group
	steps []*pb.Step
	jobs  []*job
}

type job struct {
	id           int
	group        *script
	key          string
	need         need
	starts       []int // of each step
	passed       int   // steps that returned ok
	freeAttempts int
	running      bool
	result       *pb.Results
}

func (j *job) input(step int) string { return fmt.Sprintf("%d.%d;", j.id, step) }

const (
	grace        = 250 * time.Millisecond
	startTimeout = 30 * time.Second
)

func newWorld(t tester, config *pb.Config) *world {
	w := &world{tester: t, time: time.Hour}
	config.GraceNs, config.StartTimeoutNs = int64(grace), int64(startTimeout)
	w.client.Sink = w
	w.Scheduler = New(w, config, w.time)
	w.NumberJobsFrom(0)
	w.Schedule()
	w.boot()
	return w
}

func (w *world) Started(*pb.Failure)       {}
func (w *world) Release([]byte)            {}
func (w *world) Log(*pb.Log)               {}
func (w *world) Output(*pb.Output, []byte) {}

func (w *world) Reloaded(failure *pb.Failure) {
	w.reloads = append(w.reloads, failure.GetStatus().String())
}

// The world is also the recorder of a durable client.
func (w *world) RecordStarts(_, _ uint64, _, _, _ int) {}
func (w *world) Confirm(gate Gate)                     { w.gates = append(w.gates, gate) }
func (w *world) MaxAhead(*pb.Step) int                 { return cmp.Or(w.mostAhead, math.MaxInt) }

// GiveBack keeps the jobs as if they had their result.
func (w *world) GiveBack(u Unfinished) {
	for _, j := range w.groups[u.Group].jobs[u.Index:][:u.Inputs.Len()] {
		if j.result != nil || j.running || string(u.Inputs.Pop()) != j.input(u.Progress.Step) || u.Progress.Starts != j.starts[u.Progress.Step] {
			w.Fatalf("job %d was given back with %+v, but is %+v", j.id, u.Progress, j)
		}
		j.result = new(pb.Results)
		w.results = append(w.results, fmt.Sprint(j.id, " given back for ", u.Wait))
	}
}

func (w *world) Spawn(worker *Worker) Process {
	w.spawned++
	f := &fake{world: w, worker: worker, foreign: w.foreign}
	w.workers = append(w.workers, f)
	return f
}

func (w *world) Deliver(r *pb.Results, outputs []byte) {
	g, batch := w.groups[r.Group], wire.Batch{Sizes: r.Sizes, Data: outputs}
	for _, j := range g.jobs[r.Index:][:r.Count] {
		status := r.Failure.GetStatus()
		switch {
		case j.result != nil:
			w.Fatalf("job %d has a second result", j.id)
		case r.Failure == nil && (j.passed != len(g.steps) || string(batch.Pop()) != j.input(len(g.steps))):
			w.Fatalf("job %d is ok, but did not finish or has another's output", j.id)
		case status == pb.Status_STATUS_SKIPPED && j.starts[0] > 0:
			w.Fatalf("job %d is skipped, but it started", j.id)
		}
		j.result = r
		name := strings.ToLower(strings.TrimPrefix(status.String(), "STATUS_"))
		w.results = append(w.results, fmt.Sprint(j.id, " ", strings.Replace(name, "unspecified", "ok", 1)))
	}
}

func (w *world) open(open *pb.Open) *script {
	open.Group = uint64(len(w.groups))
	g := &script{Group: w.Open(&w.client, open), steps: open.Steps}
	w.groups = append(w.groups, g)
	return g
}

// add submits n jobs that have no attributes.
func (w *world) add(g *script, n int) { w.addJobs(g, make([]job, n)...) }

// addJobs submits jobs with the keys and needs of the given ones.
func (w *world) addJobs(g *script, models ...job) {
	added := Jobs{Index: uint64(len(g.jobs))}
	for _, model := range models {
		j := &job{id: len(w.jobs), group: g, starts: make([]int, len(g.steps)), key: model.key, need: model.need}
		w.jobs, g.jobs = append(w.jobs, j), append(g.jobs, j)
		added.Attributes = attrs.Append(added.Attributes, added.Inputs.Len(), j.attributes(), 1)
		added.Inputs.Sizes = append(added.Inputs.Sizes, uint32(len(j.input(0))))
		added.Inputs.Data = append(added.Inputs.Data, j.input(0)...)
	}
	w.Add(g.Group, added)
	w.Schedule()
}

func (j *job) attributes() *pb.Attributes {
	if j.key == "" && j.need == (need{}) {
		return nil
	}
	a := &pb.Attributes{KeySizes: []uint32{uint32(len(j.key))}, Keys: []byte(j.key)}
	if n := j.need; n != (need{}) {
		a.Cpus, a.Memory, a.Gpus = []uint32{uint32(n.cpus)}, []int64{n.memory}, []uint32{uint32(n.gpus)}
	}
	return a
}

// pass lets time go by, and wakes the scheduler only when it has asked for that.
func (w *world) pass(d time.Duration) {
	for end := w.time + d; w.time < end; {
		wake, ok := w.Schedule()
		w.time = end
		if ok {
			w.time = min(wake, end)
		}
		w.Advance(w.time)
	}
	w.Schedule()
}

// boot reaps the workers that were killed, and makes new ones ready.
func (w *world) boot() {
	for again := true; again; {
		again = false
		for _, f := range slices.Clone(w.workers) {
			switch {
			case f.killed:
				f.die()
			case !f.ready:
				f.hello()
			default:
				continue
			}
			again = true
		}
	}
}

// A fake is a worker process. Nothing happens in it until the test says so.
type fake struct {
	world                          *world
	worker                         *Worker
	ready, killed, foreign, pinged bool

	next    uint64 // the ledger
	started time.Duration
	outbox  []Report
	read    int // reports that the boss has accepted

	queue       []handed // on the stream, or received
	running     []handed
	interrupted []uint64
	meanwhile   func() // runs once, between two of the boss's reads of the ledger
}

type handed struct {
	*job
	number uint64
	step   int
	shared bool
	gpus   []string
	start  time.Duration
}

func (f *fake) hello() {
	f.ready = true
	var ledger Ledger = f
	if f.foreign {
		ledger = nil
	}
	if !f.foreign {
		f.worker.AllowBatches()
	}
	f.world.Ready(f.worker, 1, ledger, []string{"a", "b", "limited", "paced", "keyed", "sticky"})
	f.world.Schedule()
}

func (f *fake) Assign(a *pb.Assignment, inputs []byte) {
	batch := wire.Batch{Sizes: a.Sizes, Data: inputs}
	for i := range uint64(batch.Len()) {
		h := handed{number: a.Number + i, shared: a.Shared, gpus: a.Gpus}
		var id uint64
		if _, err := fmt.Sscanf(string(batch.Pop()), "%d.%d;", &id, &h.step); err != nil || id != a.Id+i {
			f.world.Fatalf("job %d came with the input of job %d (%v)", a.Id+i, id, err)
		}
		h.job = f.world.jobs[id]
		f.queue = append(f.queue, h)
	}
	if f.foreign && (!f.claim() || len(f.queue) > 0) {
		f.world.Fatalf("a worker without a ledger was sent work ahead")
	}
}

func (f *fake) Interrupt(number uint64) { f.interrupted = append(f.interrupted, number) }
func (f *fake) Credit(uint64)           {}
func (f *fake) NoteSuspension()         {}
func (f *fake) Ping()                   { f.pinged = true }
func (f *fake) Kill(bool)               { f.killed = true }

func (f *fake) Progress() (uint64, time.Duration) { return f.next, f.started }

func (f *fake) TakeBack(sent uint64) (next uint64, started time.Duration) {
	next, f.next = f.next, sent
	return next, f.started
}

func (f *fake) Unread() ([]Report, error) {
	if meanwhile := f.meanwhile; meanwhile != nil {
		f.meanwhile = nil
		meanwhile()
	}
	return f.unread(), nil
}

// unread gathers results that were ok into runs, as the boss does.
func (f *fake) unread() (reports []Report) {
	for _, r := range f.outbox[f.read:] {
		if n := len(reports) - 1; n >= 0 && r.Failure == nil && reports[n].Failure == nil && reports[n].Number+uint64(reports[n].Values.Len()) == r.Number {
			last := &reports[n]
			last.Values.Sizes, last.Values.Data = append(last.Values.Sizes, r.Values.Sizes...), append(last.Values.Data, r.Values.Data...)
			last.Starts, last.Durations = append(last.Starts, r.Starts...), append(last.Durations, r.Durations...)
		} else {
			reports = append(reports, r)
		}
	}
	f.read = len(f.outbox)
	return reports
}

// claim starts the next job that is still the worker's, if it may.
func (f *fake) claim() bool {
	for len(f.queue) > 0 && (len(f.running) == 0 || f.queue[0].shared) {
		h := f.queue[0]
		f.queue, f.started = f.queue[1:], f.world.time
		if h.number == f.next || f.foreign {
			f.next, h.start = h.number+1, f.world.time
			f.world.begin(f, h)
			f.running = append(f.running, h)
			return true
		}
	}
	return false
}

// running counts the jobs of a task that have started and not returned.
func (w *world) running(task string) (n int) {
	for _, f := range w.workers {
		for _, h := range f.running {
			if h.group.steps[h.step].Task == task {
				n++
			}
		}
	}
	return n
}

// begin checks and records the start of a job.
func (w *world) begin(f *fake, h handed) {
	step := h.group.steps[h.step]
	allowed := max(int(step.Attempts), 1) + h.freeAttempts
	if step.Idempotent && h.shared {
		allowed += 4
	}
	alike := w.running(step.Task)
	h.starts[h.step]++
	switch {
	case h.starts[h.step] > allowed:
		w.Fatalf("job %d started %d times", h.id, h.starts[h.step])
	case h.running:
		w.Fatalf("job %d started beside its earlier attempt", h.id)
	case h.result != nil:
		w.Fatalf("job %d started after its result", h.id)
	case len(f.running) > 0 && !f.running[0].shared:
		w.Fatalf("job %d joined one that runs alone", h.id)
	case step.Concurrency > 0 && alike >= int(step.Concurrency):
		w.Fatalf("job %d started beside %d others", h.id, alike)
	}
	w.checkAttributes(f, h)
	h.running = true
}

// finish makes the i-th running job return.
func (f *fake) finish(i int, failure *pb.Failure) {
	h := f.running[i]
	f.running, h.running = slices.Delete(f.running, i, i+1), false
	if failure.GetFreeAttempt() {
		h.freeAttempts++
	}
	if failure == nil {
		h.passed = h.step + 1
	}
	output := slices.Clip([]byte(h.input(h.step + 1)))
	f.outbox = append(f.outbox, Report{
		Number: h.number, Values: wire.Batch{Sizes: []uint32{uint32(len(output))}, Data: output},
		Starts: []int64{int64(h.start)}, Durations: []int64{int64(f.world.time - h.start)}, Failure: failure,
	})
	if f.foreign {
		f.flush()
	}
}

// work runs up to n jobs to their end, and says nothing.
func (f *fake) work(n int) {
	for ; n > 0 && (len(f.running) > 0 || f.claim()); n-- {
		f.finish(0, nil)
	}
}

func (f *fake) flush() {
	f.pinged = false
	f.world.Reported(f.worker, f.unread())
	f.world.Schedule()
}

func (f *fake) die() {
	w := f.world
	for _, h := range f.running {
		h.running = false
	}
	f.running, f.meanwhile = nil, nil
	w.workers = slices.DeleteFunc(w.workers, func(other *fake) bool { return other == f })
	w.Exited(f.worker, new(pb.Failure))
	w.Schedule()
}

func failed() *pb.Failure { return &pb.Failure{Status: pb.Status_STATUS_FAILED} }
