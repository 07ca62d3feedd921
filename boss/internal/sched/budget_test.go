package sched

import (
	"cmp"
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
	"time"

	pb "github.com/bossworker/bossworker/proto"
)

const mib = 1 << 20

// A machine is the monitor of a world whose jobs take memory. Each grows at a steady
// rate to its size, keeps that for a while, and ends.
type machine struct {
	world     *world
	total     int64
	asked     bool
	processes map[JobProcesses]*simulated
	plans     map[int]simulated // by job id
	peak      int64
}

type simulated struct {
	size, held int64
	keep       time.Duration
	waitsFor   int // the id of a job that must have ended first, plus one
	stopped    bool
	killed     bool
}

const (
	tick          = 2 * time.Millisecond
	growthPerTick = 2 * mib
)

func newMachine(t tester, config *pb.Config, total int64) *machine {
	m := &machine{world: newWorld(t, config), total: total, processes: map[JobProcesses]*simulated{}, plans: map[int]simulated{}}
	m.world.SetMonitor(m)
	return m
}

func (m *machine) Machine() (total, available int64) { return m.total, m.total }
func (m *machine) FindGPUs()                         {}
func (m *machine) Sample([]WorkerProcess, bool)      { m.asked = true }

func (m *machine) Signal(job JobProcesses, action Action) {
	if p := m.processes[job]; p != nil {
		p.stopped, p.killed = action == StopProcesses, p.killed || action == KillProcesses
	}
}

func (m *machine) add(g *script, declare bool, plans ...simulated) {
	var jobs []job
	for i, plan := range plans {
		m.plans[len(m.world.jobs)+i] = plan
		jobs = append(jobs, job{})
		if declare {
			jobs[i].need.memory = plan.size
		}
	}
	m.world.addJobs(g, jobs...)
}

// run goes on until all jobs have their results, and returns how long that took.
func (m *machine) run() time.Duration {
	w := m.world
	began := w.time
	for len(w.results) < len(w.jobs) {
		if w.time-began > time.Hour {
			w.Fatalf("only %d of %d jobs have a result", len(w.results), len(w.jobs))
		}
		w.boot()
		sample := Sample{Workers: map[uint64]WorkerSample{}}
		for _, f := range slices.Clone(w.workers) {
			m.step(f, &sample)
		}
		m.peak = max(m.peak, sample.Total)
		if m.asked {
			m.asked, sample.Available = false, m.total-sample.Total
			w.Sampled(sample)
		}
		w.pass(tick)
	}
	return w.time - began
}

func (m *machine) step(f *fake, sample *Sample) {
	for f.claim() {
		continue
	}
	readings := map[uint64]Reading{}
	for _, h := range slices.Clone(f.running) {
		id := JobProcesses{Worker: WorkerProcess{f.worker.id, 1}, Number: h.number, Exclusive: !h.shared}
		if m.processes[id] == nil {
			m.processes[id] = new(m.plans[h.id])
		}
		p := m.processes[id]
		switch {
		case p.killed:
			m.world.end(h.id, failed())
			continue
		case p.stopped:
		case p.held < p.size:
			p.held = min(p.size, p.held+growthPerTick)
		case p.keep > 0:
			p.keep -= tick
		case p.waitsFor == 0 || m.world.jobs[p.waitsFor-1].result != nil:
			m.world.end(h.id, nil)
			continue
		}
		readings[h.number] = Reading{Memory: p.held}
		sample.Total += p.held
	}
	sample.Workers[f.worker.id] = WorkerSample{Jobs: readings}
}

func (m *machine) expectAllOK() {
	m.world.Helper()
	for _, j := range m.world.jobs {
		if j.result.Failure != nil || j.starts[0] != 1 {
			m.world.Fatalf("job %d started %d times, and ended with %v", j.id, j.starts[0], j.result.Failure)
		}
	}
}

func TestUndeclaredJobsStayWithinTheBudget(t *testing.T) {
	const budget = 2000 * mib
	for seed := range uint64(20) {
		random := rand.New(rand.NewPCG(seed, 0))
		m := newMachine(t, &pb.Config{Workers: 2, MemoryBudget: budget}, 100*budget)
		keep := []time.Duration{0, 300 * time.Millisecond, 2 * time.Second}[seed%3]
		plans := make([]simulated, 40)
		for i := range plans {
			plans[i] = simulated{size: (20 + random.Int64N(580)) * mib, keep: keep}
		}
		if seed%2 == 0 { // the small ones first, so that what is learnt misleads
			slices.SortFunc(plans, func(a, b simulated) int { return cmp.Compare(a.size/(300*mib), b.size/(300*mib)) })
		}
		m.add(m.world.openStep(&pb.Step{PerWorker: 16, TimeoutNs: int64(keep + time.Second)}), false, plans...)
		m.run()
		m.expectAllOK()
		if m.peak > budget+budget/20 {
			t.Fatalf("with seed %d, the peak was %d MiB", seed, m.peak/mib)
		}
	}
}

func TestUndeclaredJobsTakeLittleLongerThanDeclaredOnes(t *testing.T) {
	plans := make([]simulated, 60)
	for i := range plans {
		plans[i] = simulated{size: int64(20+i*223%580) * mib, keep: 300 * time.Millisecond}
	}
	took := map[bool]time.Duration{} // on the simulated clock
	for _, declare := range []bool{true, false} {
		m := newMachine(t, &pb.Config{Workers: 2, MemoryBudget: 2000 * mib}, 100_000*mib)
		m.add(m.world.openStep(&pb.Step{PerWorker: 16}), declare, plans...)
		took[declare] = m.run()
		m.expectAllOK()
		if declare && (m.peak > 2000*mib || m.world.memory.everSuspended > 0) {
			t.Errorf("declared jobs reached %d MiB, and %d were suspended", m.peak/mib, m.world.memory.everSuspended)
		}
	}
	if took[false] > took[true]*13/10 {
		t.Errorf("they took %v, and declared ones %v", took[false], took[true])
	}
}

func TestJobThatOutgrowsTheBudgetIsKilledAndRetriedAlone(t *testing.T) {
	m := newMachine(t, &pb.Config{Workers: 1, MemoryBudget: 500 * mib}, 10000*mib)
	small := simulated{size: 10 * mib, keep: time.Second}
	m.add(m.world.openStep(&pb.Step{PerWorker: 4, Attempts: 2}), false, simulated{size: 900 * mib}, small, small)
	m.run()
	culprit := m.world.jobs[0]
	if !culprit.result.Failure.GetOutOfMemory() || culprit.starts[0] != 2 || m.peak > 525*mib {
		t.Fatalf("it ended with %v after %d starts, and the peak was %d MiB", culprit.result.Failure, culprit.starts[0], m.peak/mib)
	}
	m.world.expect("1 ok, 2 ok, 0 crashed")
}

func TestSuspendedJobIsResumedWhenOthersWaitForIt(t *testing.T) {
	m := newMachine(t, &pb.Config{Workers: 1, MemoryBudget: 1000 * mib}, 10000*mib)
	waiter := simulated{size: 330 * mib, waitsFor: 3}
	m.add(m.world.openStep(&pb.Step{PerWorker: 4}), false, waiter, waiter, simulated{size: 300 * mib})
	m.run()
	m.expectAllOK()
	if m.world.memory.everSuspended == 0 {
		t.Fatal("no job was suspended")
	}
}

func TestJobThatOthersWaitForAndThatCannotFitIsKilled(t *testing.T) {
	m := newMachine(t, &pb.Config{Workers: 1, MemoryBudget: 1000 * mib}, 10000*mib)
	waiter := simulated{size: 450 * mib, waitsFor: 3}
	m.add(m.world.openStep(&pb.Step{PerWorker: 4}), false, waiter, waiter, simulated{size: 300 * mib})
	m.run()
	if results := fmt.Sprint(m.world.results); strings.Count(results, "ok") != 2 || m.peak > 1050*mib {
		t.Fatalf("the results were %s, and the peak %d MiB", results, m.peak/mib)
	}
}

func TestWithoutABudgetStartsAreDelayedOnlyWhenMemoryIsShort(t *testing.T) {
	plans := slices.Repeat([]simulated{{size: 200 * mib, keep: time.Second}}, 40)
	for total, short := range map[int64]bool{2000 * mib: true, 20000 * mib: false} {
		m := newMachine(t, &pb.Config{Workers: 2, FitMemory: true}, total)
		m.add(m.world.openStep(&pb.Step{PerWorker: 16}), false, plans...)
		m.run()
		m.expectAllOK()
		if stats := m.world.Stats().Memory; m.peak > total || (stats.ShortNs > 0) != short || stats.EverSuspended > 0 {
			t.Errorf("with %d MiB, the peak was %d MiB; %v", total/mib, m.peak/mib, stats)
		}
	}
}

func TestTimeoutStandsStillWhileAJobIsSuspended(t *testing.T) {
	m := newMachine(t, &pb.Config{Workers: 1}, 0)
	w := m.world
	w.add(w.openStep(&pb.Step{TimeoutNs: int64(time.Second)}), 2)
	w.expectRunning("[0]")
	w.pass(400 * time.Millisecond)
	w.Suspend(&w.client, true)
	w.pass(time.Hour)
	w.Suspend(&w.client, false)
	w.pass(600*time.Millisecond - 1)
	w.expect("")
	w.pass(1)
	w.expect("0 timeout")
}
