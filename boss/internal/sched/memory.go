package sched

// This file samples the memory of running jobs, and starts only those that will fit.
// budget.go deals with jobs that outgrow that estimate.

import (
	"math"
	"time"

	pb "github.com/bossworker/bossworker/proto"
)

const (
	// A job is first sampled this soon after it is seen to run. The interval then
	// grows with the time since a job last started, up to slowSampling.
	quickSampling = 20 * time.Millisecond
	slowSampling  = 500 * time.Millisecond
	// Under a budget, a job must be caught before it has grown much.
	budgetSampling = 8 * time.Millisecond

	// A job that is expected to take less than this is not held back.
	negligibleMemory = 1 << 20
	// Of the machine's memory, one part in this many is left to other programs.
	machineReserve = 20
	// Of a budget, one part in this many is kept for growth between two samples.
	budgetReserve = 50
)

// A Monitor watches the processes below the boss.
type Monitor interface {
	// Machine returns how many bytes of memory the machine or its container has, and
	// how many of them are available now. Both are 0 if that cannot be known.
	Machine() (total, available int64)
	// Sample asks for Sampled to be called, about these workers.
	Sample(workers []WorkerProcess, withAvailable bool)
	// FindGPUs asks for SetDefaultGPUs to be called.
	FindGPUs()
	// Signal does something to the processes of a running job.
	Signal(JobProcesses, Action)
}

// A WorkerProcess names a worker to the monitor.
type WorkerProcess struct {
	ID  uint64
	PID int
}

// JobProcesses names the processes of a job.
type JobProcesses struct {
	Worker WorkerProcess
	Number uint64
	// Exclusive says that the worker, and all that it has started, count as the job's.
	Exclusive bool
}

// An Action is what a monitor does to a job's processes.
type Action int

// A job stays stopped, with any process that it is found to have later, until it is
// continued or killed.
const (
	StopProcesses Action = iota
	ContinueProcesses
	KillProcesses
)

// A Sample is the memory that cannot be reclaimed, in bytes, at one moment.
type Sample struct {
	Total     int64 // of the boss and all below it
	Available int64 // on the machine, if that was asked for and is known
	Workers   map[uint64]WorkerSample
	Age       time.Duration // since the sample was begun
	Cost      time.Duration // the CPU time of taking it
}

// A WorkerSample is one worker's part of a sample.
type WorkerSample struct {
	Own  Reading            // the worker, and the processes that belong to no one job
	Jobs map[uint64]Reading // the processes of each job, by its number
}

// A Reading is the state of some processes.
type Reading struct {
	Memory int64
	CPU    time.Duration // that they have used so far
}

// memory is what the scheduler knows about the memory in use.
type memory struct {
	monitor   Monitor
	timer     timer
	sampling  bool          // a sample has been asked for
	lastStart time.Duration // of any job
	cost      time.Duration // of the latest sample

	machineKnown bool
	machine      int64
	usable       int64 // without a budget: what the pool held at the latest sample, plus what it could take
	inUse        int64 // at the latest sample
	// That, plus what the jobs under way are expected to add, less what those that have
	// ended since then held.
	claimed int64

	delayed       bool // the latest round of dispatch held a job back for memory
	shortSince    time.Duration
	shortFor      time.Duration
	suspended     int
	everSuspended uint64
	budget        budgetState
}

// SetMonitor must be called before the first job is added. Without a monitor, only
// declared memory counts.
func (s *Scheduler) SetMonitor(m Monitor) {
	s.memory.monitor = m
	s.memory.timer.fire = s.requestSample
}

// governed reports whether measured memory may hold jobs back.
func (s *Scheduler) governed() bool {
	return s.memory.monitor != nil && (s.config.MemoryBudget > 0 || s.config.FitMemory)
}

// MemoryCapacity returns the most memory that jobs may declare together.
func (s *Scheduler) MemoryCapacity() int64 {
	if s.config.MemoryBudget > 0 {
		return s.config.MemoryBudget
	}
	s.learnMachine()
	if s.memory.machine > 0 {
		return s.memory.machine
	}
	return math.MaxInt64 / 2
}

func (s *Scheduler) learnMachine() {
	m := &s.memory
	if m.machineKnown || m.monitor == nil {
		return
	}
	var available int64
	m.machine, available = m.monitor.Machine()
	m.machineKnown = true
	m.setUsable(available)
}

func (m *memory) setUsable(available int64) {
	m.usable = m.inUse + available - m.machine/machineReserve
	if m.machine == 0 {
		m.usable = math.MaxInt64 / 4
	}
}

// memoryLimit returns how much memory may be claimed.
func (s *Scheduler) memoryLimit() int64 {
	if budget := s.config.MemoryBudget; budget > 0 {
		return budget - budget/budgetReserve
	}
	s.learnMachine()
	return s.memory.usable
}

// expectedMemory returns how much the first job of a batch is expected to take, or 0
// if that does not matter.
func (s *Scheduler) expectedMemory(b *batch) int64 {
	if !s.governed() {
		return 0
	}
	bytes := b.firstNeed().memory
	if b.alone {
		bytes = s.MemoryCapacity()
	} else if bytes == 0 {
		bytes = b.stage.task.footprint.expected(0, s.config.MemoryBudget)
	}
	if bytes < negligibleMemory {
		return 0
	}
	return bytes
}

// memoryMayRunShort reports whether a batch's jobs could have to wait for memory. They
// will not if one of them on every worker takes only a small part of what is free.
func (s *Scheduler) memoryMayRunShort(b *batch) bool {
	const smallPart = 8
	expected := s.expectedMemory(b)
	if expected == 0 {
		return false
	}
	if s.config.MemoryBudget > 0 || b.stage.shared() {
		return true
	}
	return expected > (s.memoryLimit()-s.memory.claimed)/smallPart/int64(max(s.target(), 1))
}

// memoryAllows reports whether there is memory for the first job of a batch. One job
// can always run.
func (s *Scheduler) memoryAllows(b *batch) bool {
	m := &s.memory
	if !s.governed() {
		return true
	}
	expected := s.expectedMemory(b)
	if expected == 0 && m.budget.alone == 0 {
		return true
	}
	fits := m.suspended == 0 && m.budget.alone == 0 && m.claimed+expected <= s.memoryLimit()
	return fits || s.busyWorkers() == 0
}

func (s *Scheduler) claimMemory(a *assignment) {
	a.claim = s.expectedMemory(a.jobs)
	s.memory.claimed += a.claim
	if a.jobs.alone {
		s.memory.budget.alone++
	}
}

func (s *Scheduler) releaseClaim(a *assignment, ran bool) {
	s.memory.claimed -= a.claim
	if a.jobs.alone {
		s.memory.budget.alone--
	}
	if ran && s.governed() && a.jobs.firstNeed().memory == 0 {
		a.jobs.stage.task.footprint.learn(a.peak)
	}
}

// sampleSoon follows the start of a job.
func (s *Scheduler) sampleSoon() {
	m := &s.memory
	m.lastStart = s.now
	if m.monitor != nil && !m.sampling {
		s.setBy(&m.timer, s.now+s.samplingInterval())
	}
}

func (s *Scheduler) samplingInterval() time.Duration {
	m := &s.memory
	if s.config.MemoryBudget > 0 {
		return max(budgetSampling, 3*m.cost)
	}
	// Jobs that have only just been held back may wait for nothing but the next sample.
	if m.delayed && s.now-m.lastStart < slowSampling {
		return max(quickSampling, 3*m.cost)
	}
	// Otherwise sampling takes no more than about 2% of a CPU.
	return max(min(max((s.now-m.lastStart)/4, quickSampling), slowSampling), 50*m.cost)
}

func (s *Scheduler) requestSample() {
	var workers []WorkerProcess
	needed := false
	for _, w := range s.workers {
		if w.pid > 0 {
			workers = append(workers, WorkerProcess{w.id, w.pid})
		}
		for _, a := range w.running {
			// A stream of jobs that are over before they could be sampled costs nothing.
			needed = needed || s.now-a.start >= s.samplingInterval()/2 || s.memory.delayed
		}
	}
	if needed {
		s.memory.sampling = true
		s.memory.monitor.Sample(workers, s.governed() && s.config.MemoryBudget == 0)
	} else if s.anyRunning() {
		s.set(&s.memory.timer, s.now+s.samplingInterval())
	}
}

func (s *Scheduler) anyRunning() bool {
	for _, w := range s.workers {
		if len(w.running) > 0 {
			return true
		}
	}
	return false
}

// Sampled takes in the answer to a monitor's Sample.
func (s *Scheduler) Sampled(sample Sample) {
	m := &s.memory
	m.sampling, m.cost, m.inUse = false, sample.Cost, sample.Total
	var running []*attempt
	for _, w := range s.workers {
		s.poll(w) // or what a job has used would be put down to the one before
		reading, found := sample.Workers[w.id]
		for _, a := range w.running {
			if found && a.start <= s.now-sample.Age {
				s.measure(a, reading)
			}
			running = append(running, a)
		}
		w.ownMemory = reading.Own.Memory
	}
	if s.governed() {
		s.govern(sample, running)
	}
	if len(running) > 0 {
		s.set(&m.timer, s.now+s.samplingInterval())
	}
}

// govern renews the estimates, and enforces the budget.
func (s *Scheduler) govern(sample Sample, running []*attempt) {
	m, budget := &s.memory, s.config.MemoryBudget
	if budget == 0 {
		s.learnMachine()
		m.setUsable(sample.Available)
	}
	for _, a := range running {
		a.job.stage.task.footprint.forgetRunning()
	}
	for _, a := range running {
		if a.job.firstNeed().memory == 0 {
			a.job.stage.task.footprint.noteRunning(a.growth.held, s.now-a.start, s.settled(a))
		}
	}
	m.claimed = sample.Total
	for _, a := range running {
		a.assignment.claim = s.expectedPeak(a)
		m.claimed += a.assignment.claim - a.growth.held
	}
	for _, w := range s.workers {
		for _, a := range w.ahead {
			m.claimed += a.claim
		}
	}
	if budget > 0 {
		s.enforceBudget(running)
	}
	s.wakeSoon(&s.resources.unfit)
}

// expectedPeak returns how much a running job is expected to hold at most from now on.
func (s *Scheduler) expectedPeak(a *attempt) int64 {
	held := a.growth.held
	if declared := a.job.firstNeed().memory; declared > 0 {
		return max(held, declared)
	}
	if s.settled(a) {
		return held
	}
	return a.job.stage.task.footprint.expected(held, s.config.MemoryBudget)
}

// timeShortage keeps count of how long memory has held jobs back.
func (s *Scheduler) timeShortage() {
	m := &s.memory
	if m.shortSince != 0 {
		m.shortFor += s.now - m.shortSince
	}
	m.shortSince = 0
	if m.delayed || m.suspended > 0 {
		m.shortSince = s.now
	}
}

func (s *Scheduler) memoryStats() *pb.MemoryStats {
	m := &s.memory
	s.timeShortage()
	return &pb.MemoryStats{
		InUse: m.inUse, Short: m.shortSince != 0, ShortNs: int64(m.shortFor),
		Suspended: uint32(m.suspended), EverSuspended: m.everSuspended,
	}
}
