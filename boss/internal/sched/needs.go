package sched

import (
	"fmt"

	"github.com/bossworker/bossworker/internal/attrs"
	pb "github.com/bossworker/bossworker/proto"
)

const (
	// At most this many jobs that do not fit are passed over in search of one that does.
	maxUnfit = 64
	// The first of them may be overtaken this many times for each CPU. After that,
	// only jobs that leave room for it start, so it cannot starve.
	overtakesPerCPU = 4
)

// A need is what a job holds while it runs.
type need struct {
	cpus, gpus int
	memory     int64
}

// plainNeed is that of a job that declares nothing.
var plainNeed = need{cpus: 1}

// resources are what the jobs that have been given to workers hold, beyond one
// CPU each.
type resources struct {
	extraCPUs int // of the jobs that have a worker to themselves
	memory    int64
	gpusInUse map[string]bool
	unfit     waitList

	// The devices of a pool whose settings name none are looked for when a job needs one.
	defaultGPUs           []string
	gpusSought, gpusFound bool
}

func needsOf(a *pb.Attributes, count int) []need {
	if len(a.GetCpus())+len(a.GetMemory())+len(a.GetGpus()) == 0 {
		return nil
	}
	needs := make([]need, count)
	for i := range needs {
		needs[i] = need{cpus: max(int(attrs.At(a.Cpus, i)), 1), gpus: int(attrs.At(a.Gpus, i)), memory: attrs.At(a.Memory, i)}
	}
	return needs
}

// firstNeed returns the need of a batch's first job.
func (b *batch) firstNeed() need {
	if needs := b.needs(); needs != nil {
		return needs[0]
	}
	return plainNeed
}

// startsAtOnce reports whether a job must never wait on a worker behind another,
// where it would keep CPUs or devices idle.
func (n need) startsAtOnce() bool { return n.cpus > 1 || n.gpus > 0 }

// cpuCapacity returns how many CPUs a stage's jobs may hold together.
func (s *Scheduler) cpuCapacity(st *stage) int {
	capacity := s.supervisor.size * st.class.perWorker
	if limit := int(st.task.concurrency.limit); limit > 0 {
		capacity = min(capacity, limit)
	}
	return capacity
}

// GPUs returns the ids of the pool's devices.
func (s *Scheduler) GPUs() []string {
	if len(s.config.Gpus) > 0 {
		return s.config.Gpus
	}
	return s.resources.defaultGPUs
}

// SetDefaultGPUs sets the devices that count if the settings name none.
func (s *Scheduler) SetDefaultGPUs(ids []string) {
	s.resources.defaultGPUs, s.resources.gpusFound = ids, true
	s.wakeSoon(&s.resources.unfit)
}

// exceeds explains that a need is more than all there is, if so.
func (n need) exceeds(all need) string {
	const mib = 1 << 20
	switch {
	case n.cpus > all.cpus:
		return fmt.Sprintf("it needs %d CPUs, and only %d may be used at once", n.cpus, all.cpus)
	case n.memory > all.memory:
		return fmt.Sprintf("it needs %d MiB of memory, and only %d MiB may be used at once", (n.memory-1)/mib+1, all.memory/mib)
	case n.gpus > all.gpus:
		return fmt.Sprintf("it needs more GPUs (%d) than the pool has (%d)", n.gpus, all.gpus)
	default:
		return ""
	}
}

// Unmet explains that a boss could never meet the needs of one of some jobs, if so.
func Unmet(a *pb.Attributes, abilities *pb.Abilities) string {
	all := need{cpus: int(abilities.Cpus), memory: abilities.Memory, gpus: int(abilities.Gpus)}
	for _, n := range needsOf(a, max(len(a.GetCpus()), len(a.GetMemory()), len(a.GetGpus()))) {
		if why := n.exceeds(all); why != "" {
			return why
		}
	}
	return ""
}

// unsatisfiable explains why a need can never be met, or returns nil.
func (s *Scheduler) unsatisfiable(st *stage, n need) *pb.Failure {
	all := n // as far as this boss cannot tell
	if limit := int(st.task.concurrency.limit); limit > 0 {
		all.cpus = limit
	}
	if st.window == nil && s.supervisor.size > 0 {
		all.cpus = s.cpuCapacity(st)
		if n.memory > 0 {
			all.memory = s.MemoryCapacity()
		}
		if n.gpus > 0 && s.seekGPUs() {
			all.gpus = len(s.GPUs())
		}
	}
	why := n.exceeds(all)
	if why == "" {
		return nil
	}
	return &pb.Failure{Cause: pb.Cause_CAUSE_UNSATISFIABLE, Message: []byte(why)}
}

// seekGPUs starts the search for the default devices if need be, and reports whether
// the pool's devices are known. Until they are, a job that needs one does not fit.
func (s *Scheduler) seekGPUs() (known bool) {
	r := &s.resources
	known = len(s.config.Gpus) > 0 || r.gpusFound || s.memory.monitor == nil
	if !known && !r.gpusSought {
		r.gpusSought = true
		s.memory.monitor.FindGPUs()
	}
	return known
}

// fits reports whether the first job of a batch can have what it needs now. It is
// the one place that decides so.
func (s *Scheduler) fits(b *batch) bool {
	r, st, n := &s.resources, b.stage, b.firstNeed()
	if !s.memoryAllows(b) {
		s.memory.delayed = true
		return false
	}
	if n == plainNeed && r.extraCPUs == 0 && len(r.unfit.jobs) == 0 {
		return true // a worker is all that it needs
	}
	var kept need // for the job that has been overtaken too often
	taskCPUs, poolCPUs := n.cpus, n.cpus
	if first := s.overtakenTooOften(); first != nil && first.before(b) {
		kept = first.firstNeed()
		if first.stage.task == st.task {
			taskCPUs += kept.cpus
		}
		if !first.stage.shared() {
			poolCPUs += kept.cpus
		}
	}
	switch {
	case taskCPUs > 1 && st.task.active+taskCPUs > s.cpuCapacity(st):
		return false
	case !st.shared() && poolCPUs+r.extraCPUs > 1 && s.busyWorkers()+r.extraCPUs+poolCPUs > s.target():
		return false
	case n.memory > 0 && r.memory+n.memory+kept.memory > s.MemoryCapacity():
		s.memory.delayed = true
		return false
	default:
		return n.gpus == 0 || len(r.gpusInUse)+n.gpus+kept.gpus <= len(s.GPUs())
	}
}

func (s *Scheduler) overtakenTooOften() *batch {
	if unfit := s.resources.unfit.jobs; len(unfit) > 0 {
		if first := unfit[0].job; first.overtaken >= overtakesPerCPU*s.cpuCapacity(first.stage) {
			return first
		}
	}
	return nil
}

func (s *Scheduler) busyWorkers() (busy int) {
	for _, w := range s.workers {
		if !w.Idle() {
			busy++
		}
	}
	return busy
}

// fittingPrefix returns how many of a batch's first n jobs may be sent to one
// worker together, given that the first fits. They run in turn, so they need as
// much as the largest.
func (s *Scheduler) fittingPrefix(b *batch, n int) int {
	for i, need := range b.needs()[:min(n, len(b.needs()))] {
		if i > 0 && (need.startsAtOnce() || !s.mayQueue(need.memory)) {
			return i
		}
	}
	return n
}

// mayQueue reports whether a job that declares some memory may wait on a worker.
func (s *Scheduler) mayQueue(memory int64) bool {
	if memory == 0 {
		return true
	}
	return s.resources.memory+memory <= s.MemoryCapacity() && (!s.governed() || memory < negligibleMemory)
}

// acquireNeeds takes what an assignment's jobs need.
func (s *Scheduler) acquireNeeds(w *Worker, a *assignment) {
	r := &s.resources
	if len(r.unfit.jobs) > 0 {
		r.unfit.jobs[0].job.overtaken++
	}
	if a.jobs.needs() == nil {
		return
	}
	first := a.jobs.firstNeed()
	s.countNeed(a.jobs.stage, first, 1)
	for _, id := range s.GPUs() {
		if len(a.gpus) < first.gpus && !r.gpusInUse[id] {
			r.gpusInUse[id] = true
			a.gpus = append(a.gpus, id)
		}
	}
	if a.jobs.stage.shared() {
		return
	}
	for _, n := range a.jobs.needs() {
		r.memory += max(n.memory-w.load.memory, 0)
		w.load.memory = max(w.load.memory, n.memory)
	}
}

// releaseNeeds undoes acquireNeeds, once the worker's load has been counted down.
func (s *Scheduler) releaseNeeds(w *Worker, a *assignment) {
	r := &s.resources
	s.countNeed(a.jobs.stage, a.jobs.firstNeed(), -1)
	for _, id := range a.gpus {
		delete(r.gpusInUse, id)
	}
	if w.Idle() {
		r.memory -= w.load.memory
		w.load.memory = 0
	}
	s.wakeSoon(&r.unfit)
}

func (s *Scheduler) countNeed(st *stage, n need, sign int) {
	st.task.active += sign * (n.cpus - 1)
	if st.shared() {
		s.resources.memory += int64(sign) * n.memory
	} else {
		s.resources.extraCPUs += sign * (n.cpus - 1)
	}
}
