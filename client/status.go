package client

import (
	"context"
	"time"

	pb "github.com/bossworker/bossworker/proto"
)

// A DaemonStatus describes a daemon at one moment.
type DaemonStatus struct {
	// PID is the boss's.
	PID     int
	Started time.Time
	Tasks   []string
	Workers []WorkerStats
	// Queued and Running count enqueued jobs, and Kept their results.
	Queued, Running int
	Kept            map[Status]int
	// Blocked, Scheduled and Paused are those of the Queued that are in these states.
	Blocked, Scheduled, Paused int
	// QueuePaused is set by [Pool.PauseQueue].
	QueuePaused bool
	// Labels are the 20 that were last submitted, the latest first.
	Labels []Progress
	// LabelsFrom, unless 0, is the lowest id that Labels count. A cluster looks only at its latest jobs.
	LabelsFrom JobID
	// InHand names up to 100 of the enqueued jobs that this boss runs, or is about to.
	InHand []JobID
	// Clients counts the pools from Dial, and Attached the unfinished jobs that
	// they submitted in other ways than by Enqueue.
	Clients, Attached int
	// Since the boss started: the jobs of either kind that it has ended, how long
	// their last attempts ran, and the workers that died or had to be killed.
	Ended       map[Status]int
	Busy        time.Duration
	WorkersLost int
	// Trouble says why results cannot be recorded just now, as on a full disk.
	Trouble string
	// Bosses are the live ones of a cluster, this one included. Queued, Running and
	// Kept then count the jobs of them all.
	Bosses []BossStatus
}

// Progress counts the jobs that have a label.
type Progress struct {
	Label      string
	Unfinished int
	Kept       map[Status]int
}

// A BossStatus describes one of the bosses that share a queue.
type BossStatus struct {
	Host                  string
	PID, Workers, Running int
	Started               time.Time
}

// InCluster reports whether the pool's daemon shares its queue with other bosses,
// so that jobs may run on other machines.
func (p *Pool) InCluster() bool { return p.inCluster }

// Status describes the pool's daemon. Its cost does not grow with the queue.
func (p *Pool) Status(ctx context.Context) (DaemonStatus, error) {
	if p.queue == nil {
		return DaemonStatus{}, ErrNoQueue
	}
	s, err := p.queue.service.Status(ctx, new(pb.StatusRequest))
	if err != nil {
		return DaemonStatus{}, queueError(ctx, err)
	}
	var inHand []JobID
	for _, id := range s.Held {
		inHand = append(inHand, JobID(id))
	}
	var bosses []BossStatus
	for _, b := range s.Queue.GetBosses() {
		bosses = append(bosses, BossStatus{string(b.Host), int(b.Pid), int(b.Workers), int(b.Running), time.Unix(0, b.StartedNs)})
	}
	var labels []Progress
	for _, l := range s.Queue.GetLabels() {
		labels = append(labels, Progress{string(l.Label), int(l.Unfinished), byStatus(l.Ended)})
	}
	return DaemonStatus{
		Blocked: int(s.Queue.GetBlocked()), Scheduled: int(s.Queue.GetScheduled()), Paused: int(s.Queue.GetPaused()),
		QueuePaused: s.Queue.GetQueuePaused(), Labels: labels, LabelsFrom: JobID(s.Queue.GetLabelsFrom()),
		InHand: inHand, PID: int(s.Pid), Started: time.Unix(0, s.StartedNs), Tasks: s.Tasks, Workers: statsOf(s.Pool).Workers,
		Queued: int(s.Queue.GetQueued()), Running: int(s.Queue.GetRunning()), Kept: byStatus(s.Queue.GetEnded()),
		Clients: int(s.Clients), Attached: int(s.Pool.GetQueued()),
		Ended: byStatus(s.Ended), Busy: time.Duration(s.BusySeconds * float64(time.Second)), WorkersLost: int(s.WorkersLost),
		Trouble: string(s.Trouble), Bosses: bosses,
	}, nil
}

func byStatus(counts []uint64) map[Status]int {
	m := map[Status]int{}
	for status, n := range counts {
		if n > 0 {
			m[Status(status)] = int(n)
		}
	}
	return m
}
