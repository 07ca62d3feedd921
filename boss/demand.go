package boss

import (
	"math"
	"slices"
	"time"

	"github.com/bossworker/bossworker/boss/internal/queue"
	"github.com/bossworker/bossworker/internal/clock"
	"github.com/bossworker/bossworker/internal/span"
)

// Jobs stay in the queue until they can start soon. So the queue's order holds,
// the boss's memory is bounded, and no job waits here while another boss is free.
const (
	// Beyond its free workers, a boss takes as many jobs as it has finished in
	// about lookahead, counting only those that took less than quickJob.
	// Where the queue is slow to answer, it looks as far ahead as a job's way from
	// there to a worker and back may take, or it would never have more than a few.
	lookahead    = 20 * time.Millisecond
	roundTrip    = 8 // in calls of Record
	maxRoundTrip = 2 * time.Second
	quickJob     = 4 * time.Millisecond
	// A job that has not started after this long goes back.
	shelfLife = 200 * time.Millisecond

	maxLookahead = 8 << 10
	maxHeldJobs  = 64 << 10
	maxHeldBytes = 32 << 20
)

// An appetite is what the feed needs to work out its demand.
type appetite struct {
	taken, asked        queue.Demand
	heldJobs, heldBytes int
	quick               float64 // jobs finished lately, fading with time
	quickAt             time.Duration
	tidying             bool // a timer is set
}

func (f *feed) noteQuick(durations []int64) {
	a, now := &f.appetite, clock.Now()
	ahead := min(max(lookahead, roundTrip*time.Duration(f.recorder.pace.Load())), maxRoundTrip)
	a.quick, a.quickAt = a.quick*math.Exp(float64(a.quickAt-now)/float64(ahead)), now
	for _, d := range durations {
		if time.Duration(d) < quickJob {
			a.quick++
		}
	}
}

// settle follows each of the scheduler's rounds. It reports whether it has given
// that more to do.
func (f *feed) settle() bool {
	b := f.boss
	if len(f.spent) > 0 {
		for _, h := range f.spent {
			b.sched.Close(h.group)
			f.heldBytes -= h.bytes
			delete(f.holdings, h.key)
		}
		f.spent = nil
		return true
	}
	f.noteQuick(nil)
	room, limited := b.sched.Room(&f.client)
	jobs := min(room+min(int(f.quick), maxLookahead), maxHeldJobs-f.heldJobs)
	bytes := maxHeldBytes - f.heldBytes
	if room > 0 && f.heldJobs <= int(b.config.Workers) {
		bytes = max(bytes, 1) // large jobs must not keep workers idle
	}
	var demand queue.Demand
	if tasks := b.tasks.Load(); tasks != nil && !b.ending && jobs > 0 && bytes > 0 {
		demand = queue.Demand{Jobs: f.taken.Jobs + uint64(jobs), Bytes: f.taken.Bytes + uint64(bytes), Tasks: *tasks}
		if len(limited) > 0 {
			demand.Tasks = slices.DeleteFunc(slices.Clone(*tasks), func(task string) bool { return slices.Contains(limited, task) })
		}
	}
	if demand.Jobs != f.asked.Jobs || demand.Bytes != f.asked.Bytes || !slices.Equal(demand.Tasks, f.asked.Tasks) {
		f.asked = demand
		f.queue.Want(demand)
	}
	if !f.tidying && (f.heldJobs > 0 || f.quick >= 1) {
		f.tidying = true
		time.AfterFunc(shelfLife/2, func() {
			b.events <- func() {
				f.tidying = false
				f.withdraw(shelfLife)
			}
		})
	}
	return false
}

// withdraw gives back the jobs that have waited for so long without starting.
func (f *feed) withdraw(age time.Duration) {
	now := clock.Now()
	for _, h := range f.holdings {
		if now-h.since < age {
			continue
		}
		f.boss.sched.Withdraw(h.group, func(id uint64, count int) {
			ids := span.Span{From: id, To: id + uint64(count)}
			f.release(h, ids)
			f.giveBack(ids)
		})
	}
}
