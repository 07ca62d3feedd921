package client

import (
	"maps"
	"time"

	pb "github.com/bossworker/bossworker/proto"
)

// Stats describes a pool at one moment.
type Stats struct {
	// Queued jobs wait for a worker, a limit or a retry. Running ones have started.
	Queued, Running int
	// Workers are those that are ready.
	Workers []WorkerStats
	// Ended counts the jobs submitted through this Pool that have ended, by status.
	// Those that were refused, as with [ErrBusy], are skipped. Enqueued jobs do not count.
	Ended map[Status]int
	// WorkerDeaths counts the workers that died, or had to be killed.
	WorkerDeaths int
	Memory       MemoryStats
}

// MemoryStats says how much memory a pool holds, and how that has held its jobs back.
type MemoryStats struct {
	// InUse is the bytes that the boss and all below it held when last sampled.
	InUse int64
	// Short says that some job waits for memory now, and ShortFor for how long in all one has.
	Short    bool
	ShortFor time.Duration
	// Suspended counts the jobs that are suspended for memory now, and EverSuspended those that have been.
	Suspended, EverSuspended int
}

// WorkerStats describes one worker. Its Slot is 0 while it waits to be killed.
type WorkerStats struct{ PID, Slot, Running int }

// Stats asks the boss, whose answer takes in all that was submitted before.
func (p *Pool) Stats() (Stats, error) { return p.ask(func(*pb.SessionRequest) {}) }

// Suspend stops the pool's jobs until resume is called, as Ctrl-Z does to a shell's.
// When it returns no further job starts, and running ones are stopped, with their
// timeouts. On a pool from [Dial], running jobs go on, and other clients are not affected.
func (p *Pool) Suspend() (resume func(), err error) {
	resume = func() {
		p.out.Add(0, func(m *pb.SessionRequest) { m.Suspension = pb.Suspension_SUSPENSION_RESUME })
	}
	_, err = p.ask(func(m *pb.SessionRequest) { m.Suspension = pb.Suspension_SUSPENSION_SUSPEND })
	return resume, err
}

// ask sends a request, and returns the stats from when the boss has acted on it.
func (p *Pool) ask(request func(*pb.SessionRequest)) (Stats, error) {
	answer := make(chan *pb.Stats, 1)
	p.mu.Lock()
	p.stats = append(p.stats, answer)
	p.out.Add(0, func(m *pb.SessionRequest) {
		request(m)
		m.Stats++
	})
	p.mu.Unlock()
	select {
	case <-p.done:
		return Stats{}, p.err
	case s := <-answer:
		stats := statsOf(s)
		stats.Ended = p.endedByStatus()
		return stats, nil
	}
}

func statsOf(s *pb.Stats) Stats {
	stats := Stats{Queued: int(s.GetQueued()), WorkerDeaths: int(s.GetWorkerDeaths())}
	if m := s.GetMemory(); m != nil {
		stats.Memory = MemoryStats{m.InUse, m.Short, time.Duration(m.ShortNs), int(m.Suspended), int(m.EverSuspended)}
	}
	for _, w := range s.GetWorkers() {
		stats.Running += int(w.Running)
		stats.Workers = append(stats.Workers, WorkerStats{int(w.Pid), int(w.Slot), int(w.Running)})
	}
	return stats
}

func (p *Pool) endedByStatus() map[Status]int {
	p.mu.Lock()
	defer p.mu.Unlock()
	return maps.Clone(p.ended)
}
