package sched

import (
	"slices"
	"time"
)

const (
	// A footprint remembers the peaks of this many jobs.
	rememberedPeaks = 32
	// With fewer, the running jobs must also be heeded.
	enoughPeaks = 4
	// Until one of a task's jobs has ended or run for firstImpression, each is taken
	// to need this much, or this part of a budget.
	unknownMemory     = 256 << 20
	unknownBudgetPart = 8
	firstImpression   = 100 * time.Millisecond

	// A job has stopped growing once it has not for this long, and for twice as long
	// as any job of its task has paused before it grew again.
	leastPlateau = 60 * time.Millisecond
	// Growth by less than this, or than one part in growthPart of the job, is noise.
	leastGrowth = 2 << 20
	growthPart  = 50
)

// A footprint is what has been learnt about the memory that a task's jobs take.
type footprint struct {
	recent       [rememberedPeaks]int64 // a ring
	finished     int
	sorted       []int64 // the same; nil when out of date
	longestPause time.Duration

	// About the jobs that are running.
	observed bool  // one has run for firstImpression
	largest  int64 // counting one that is still growing twice
}

// growth is the course of one attempt's memory.
type growth struct {
	sampled       bool
	everSuspended bool // for memory
	hasProcesses  bool
	baseline      int64 // what its worker held before it
	held          int64 // beyond that, at the latest sample
	peak          int64
	step          int64 // the most that it has added between two samples lately

	level     int64 // what it held when it last grew
	grewAt    time.Duration
	cpu       time.Duration
	cpuBefore time.Duration // its worker's, at the first sample
	activeAt  time.Duration // when it last used CPU time or changed its size
}

// measure takes in an attempt's part of a sample.
func (s *Scheduler) measure(a *attempt, sample WorkerSample) {
	g, reading := &a.growth, sample.Jobs[a.number]
	if !g.sampled {
		g.sampled, g.grewAt, g.activeAt, g.baseline = true, a.start, s.now, a.worker.ownMemory
		g.cpuBefore = sample.Own.CPU
	}
	g.hasProcesses = g.hasProcesses || reading.Memory > 0
	held, reported := reading.Memory, reading.Memory
	if !a.job.stage.shared() {
		g.baseline = min(g.baseline, sample.Own.Memory)
		if g.baseline == 0 {
			g.baseline = min(sample.Own.Memory, bareWorker)
		}
		inWorker := sample.Own.Memory - g.baseline
		held += inWorker
		reading.CPU += sample.Own.CPU - g.cpuBefore
		// A worker that only waits for a command is no part of that command's size.
		if !g.hasProcesses || inWorker > bareWorker {
			reported += sample.Own.Memory
		}
	}
	a.usage = Usage{CPU: max(a.usage.CPU, reading.CPU), PeakMemory: max(a.usage.PeakMemory, reported)}
	if held != g.held || reading.CPU != g.cpu {
		g.activeAt = s.now
	}
	if a.suspendedBy == 0 {
		g.step = max(held-g.held, g.step/2)
	}
	g.held, g.peak, g.cpu = held, max(g.peak, held), reading.CPU
	g.level = min(g.level, held)
	if held-g.level >= max(leastGrowth, g.level/growthPart) {
		f := &a.job.stage.task.footprint
		f.longestPause = max(f.longestPause, s.now-g.grewAt)
		g.level, g.grewAt = held, s.now
	}
}

// About the most that a worker holds when it does nothing.
const bareWorker = 8 << 20

// settled reports whether a job seems to have reached its size.
func (s *Scheduler) settled(a *attempt) bool {
	f := &a.job.stage.task.footprint
	return a.growth.sampled && a.suspendedBy == 0 && s.now-a.growth.grewAt >= max(leastPlateau, 2*f.longestPause)
}

// learn takes in the peak of a job that has ended.
func (f *footprint) learn(peak int64) {
	slot := &f.recent[f.finished%rememberedPeaks]
	if *slot != peak || f.finished < rememberedPeaks {
		f.sorted = nil
	}
	*slot = peak
	f.finished++
	// A pause that only old jobs have made is forgotten by and by.
	f.longestPause -= f.longestPause / rememberedPeaks
}

func (f *footprint) forgetRunning() { f.largest = 0 }

func (f *footprint) noteRunning(held int64, age time.Duration, settled bool) {
	if !settled {
		held *= 2
	}
	f.largest = max(f.largest, held)
	f.observed = f.observed || age >= firstImpression
}

func (f *footprint) peaks() []int64 {
	if f.sorted == nil {
		f.sorted = slices.Sorted(slices.Values(f.recent[:min(f.finished, rememberedPeaks)]))
	}
	return f.sorted
}

// expected returns the likely peak of a job that holds so much and may still grow.
// Under a budget it is the median of the greater peaks, since a job that takes more can
// be suspended. Without one, it is a peak that only one in ten of them exceeds.
func (f *footprint) expected(held, budget int64) int64 {
	if f.finished == 0 && !f.observed {
		if budget > 0 {
			return max(held, budget/unknownBudgetPart)
		}
		return max(held, unknownMemory)
	}
	peaks := f.peaks()
	from, _ := slices.BinarySearch(peaks, held)
	guess := held + held/4
	if greater := peaks[from:]; len(greater) > 0 && budget > 0 {
		guess = greater[len(greater)/2]
	} else if len(greater) > 0 {
		guess = greater[len(greater)*9/10]
	}
	// Quick jobs end first, so those that have ended may all be smaller than those that run.
	if len(peaks) < enoughPeaks || f.largest > 2*peaks[len(peaks)-1] {
		guess = max(guess, f.largest)
	}
	return guess
}

// worst returns the most that one job is reckoned to need under a budget.
func (f *footprint) worst(budget int64) int64 {
	peaks := f.peaks()
	var largest int64
	if len(peaks) > 0 {
		largest = peaks[len(peaks)-1]
	}
	allowance := budget / 2
	if len(peaks) == rememberedPeaks {
		allowance = min(allowance, 2*max(largest, f.largest))
	}
	return max(allowance, largest+largest/4)
}
