// Package monitor looks at the processes below the boss for the scheduler: it samples
// their memory, and stops, continues and kills those of single jobs.
package monitor

import (
	"runtime"
	"sync"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"github.com/bossworker/bossworker/boss/internal/loop"
	"github.com/bossworker/bossworker/boss/internal/sched"
	"github.com/bossworker/bossworker/internal/process"
	"github.com/bossworker/bossworker/internal/wire"
)

// A Monitor is the scheduler's [sched.Monitor]. Its methods queue orders for one
// goroutine, which starts with the first.
type Monitor struct {
	loop    *loop.Loop
	orders  *wire.Sender[orders]
	started sync.Once

	// These belong to that goroutine.
	census  process.Census
	members []process.Member                    // at the latest count
	stopped map[sched.JobProcesses]map[int]bool // the pids of each job that have been stopped
}

// orders are carried out in the order of their fields.
type orders struct {
	signals []signal
	sample  *sampleOrder
}

type signal struct {
	job    sched.JobProcesses
	action sched.Action
}

type sampleOrder struct {
	workers       []sched.WorkerProcess
	withAvailable bool
}

// sampled is the answer to Sample.
type sampled struct {
	scheduler *sched.Scheduler
	sample    sched.Sample
}

func (e sampled) Handle() { e.scheduler.Sampled(e.sample) }

// Attach gives a loop's scheduler a monitor.
func Attach(l *loop.Loop) {
	l.Scheduler.SetMonitor(&Monitor{loop: l, orders: wire.NewSender[orders](), stopped: map[sched.JobProcesses]map[int]bool{}})
}

// Machine reads a few small files that the kernel keeps in memory.
func (*Monitor) Machine() (total, available int64) { return process.MachineMemory() }

// Sample has a sample taken.
func (m *Monitor) Sample(workers []sched.WorkerProcess, withAvailable bool) {
	m.order(func(o *orders) { o.sample = &sampleOrder{workers, withAvailable} })
}

// Signal has a job's processes stopped, continued or killed.
func (m *Monitor) Signal(job sched.JobProcesses, action sched.Action) {
	m.order(func(o *orders) { o.signals = append(o.signals, signal{job, action}) })
}

func (m *Monitor) order(fill func(*orders)) {
	m.orders.Add(0, fill)
	m.started.Do(func() {
		go func() {
			runtime.LockOSThread()       // for threadTime
			_ = m.orders.Run(m.carryOut) // for as long as the boss lives
		}()
	})
}

func (m *Monitor) carryOut(o *orders) error {
	// Counting first also makes sure that no pid has passed to another process.
	began, timeBefore := time.Now(), threadTime()
	m.members = m.census.Count()
	cost := threadTime() - timeBefore
	for _, s := range o.signals {
		m.signal(s)
	}
	for job, pids := range m.stopped {
		for _, pid := range m.pidsOf(job) {
			if !pids[pid] {
				pids[pid] = true
				_ = syscall.Kill(pid, syscall.SIGSTOP) // it may have just ended
			}
		}
	}
	if o.sample != nil {
		sample := m.sample(o.sample)
		sample.Age, sample.Cost = time.Since(began), cost
		m.loop.Post(sampled{m.loop.Scheduler, sample})
	}
	return nil
}

// threadTime returns the CPU time of the calling thread. Samples are spaced by their
// cost, and by the wall clock they would become rare just when the machine is busy.
func threadTime() time.Duration {
	var used unix.Timespec
	_ = unix.ClockGettime(unix.CLOCK_THREAD_CPUTIME_ID, &used) // every supported system has that clock
	return time.Duration(used.Nano())
}

func (m *Monitor) signal(s signal) {
	if s.action == sched.StopProcesses {
		m.stopped[s.job] = map[int]bool{}
		return
	}
	delete(m.stopped, s.job)
	sig := syscall.SIGCONT
	if s.action == sched.KillProcesses {
		sig = syscall.SIGKILL
	}
	for _, pid := range m.pidsOf(s.job) {
		_ = syscall.Kill(pid, sig) // it may have just ended
	}
}

func (m *Monitor) pidsOf(job sched.JobProcesses) (pids []int) {
	for _, p := range m.members {
		ofJob := p.OfJob && p.Job == job.Number
		if p.Worker == job.Worker.ID && (ofJob || (job.Exclusive && !p.OfJob)) {
			pids = append(pids, p.PID)
		}
	}
	return pids
}

func (m *Monitor) sample(order *sampleOrder) sched.Sample {
	sample := sched.Sample{Workers: map[uint64]sched.WorkerSample{}}
	for _, w := range order.workers {
		sample.Workers[w.ID] = sched.WorkerSample{Jobs: map[uint64]sched.Reading{}}
	}
	for _, p := range m.members {
		sample.Total += p.Memory
		w, known := sample.Workers[p.Worker]
		if !known {
			continue
		}
		if p.OfJob {
			w.Jobs[p.Job] = add(w.Jobs[p.Job], p)
		} else {
			w.Own = add(w.Own, p)
			sample.Workers[p.Worker] = w
		}
	}
	if order.withAvailable {
		_, sample.Available = process.MachineMemory()
	}
	return sample
}

func add(r sched.Reading, p process.Member) sched.Reading {
	return sched.Reading{Memory: r.Memory + p.Memory, CPU: r.CPU + p.CPU}
}
