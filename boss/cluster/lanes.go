package cluster

import (
	"context"
	"log/slog"
	"slices"
	"sync"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	durable "github.com/bossworker/bossworker/boss/internal/queue"
)

// demand is what the boss wants, and the lanes that may have it. Whoever has its
// lock waits for nothing, since the scheduler takes it.
type demand struct {
	mu      sync.Mutex
	changed sync.Cond

	wanted         durable.Demand
	tasks          map[string]bool // the wanted ones, by their tokens
	jobs, bytes    uint64          // handed over, or about to be
	lanes          map[laneKey]*lane
	turns          uint64
	leased, closed bool
}

// A lane is the tickets of one task at one priority. Those that probably have
// some go one at a time: the highest first, and equals by turns. The others each
// keep a request open.
type lane struct {
	laneKey
	stocked bool
	heard   uint64 // how often a ticket has been announced
	turn    uint64
	yield   uint64 // how many jobs a ticket has had to give lately
}

func (d *demand) change(fn func()) {
	d.mu.Lock()
	defer d.mu.Unlock()
	fn()
	d.changed.Broadcast()
}

// Want replaces the boss's demand.
func (q *queue) Want(wanted durable.Demand) {
	d := &q.demand
	d.change(func() {
		if len(wanted.Tasks) == 0 {
			wanted = durable.Demand{Tasks: d.wanted.Tasks}
		} else if !slices.Equal(wanted.Tasks, d.wanted.Tasks) {
			d.tasks = map[string]bool{}
			for _, task := range wanted.Tasks {
				d.tasks[taskToken(task)] = true
			}
		}
		d.wanted = wanted
	})
}

func (q *queue) heardOfTicket(m *nats.Msg) { q.noteLane(m.Subject, true) }

// noteLane begins to draw the tickets of a subject, if it is new.
func (q *queue) noteLane(subject string, announced bool) {
	key, ok := laneIn(subject)
	d := &q.demand
	d.change(func() {
		if !ok || d.closed {
			return
		}
		if l := d.lanes[key]; l == nil {
			if d.lanes == nil {
				d.lanes = map[laneKey]*lane{}
			}
			l = &lane{laneKey: key, stocked: true, turn: d.turns, yield: 1}
			d.lanes[key] = l
			q.running.Go(func() { q.draw(l) })
		} else if announced {
			l.stocked = true
			l.heard++
		}
	})
}

// room returns how many jobs and bytes a lane may hand over. The caller has demand.mu.
func (q *queue) room(l *lane, byTurns bool) (jobs, bytes uint64) {
	d := &q.demand
	if !d.leased || !d.tasks[l.task] || d.jobs >= d.wanted.Jobs || d.bytes >= d.wanted.Bytes || q.fullness.above(restingLevel) {
		return 0, 0
	}
	for _, other := range d.lanes {
		ahead := other.priority > l.priority || (byTurns && other.priority == l.priority && other.turn < l.turn)
		if ahead && other.stocked && d.tasks[other.task] {
			return 0, 0
		}
	}
	if q.fullness.above(tricklingLevel) {
		return 1, 1
	}
	return d.wanted.Jobs - d.jobs, d.wanted.Bytes - d.bytes
}

// awaitRoom returns how many jobs the lane may hand over, with its state; 0 once the queue is closed.
func (q *queue) awaitRoom(l *lane) (uint64, lane) {
	d := &q.demand
	d.mu.Lock()
	defer d.mu.Unlock()
	for ; !d.closed; d.changed.Wait() {
		if jobs, _ := q.room(l, l.stocked); jobs > 0 {
			return jobs, *l
		}
	}
	return 0, *l
}

// draw takes a lane's tickets whenever the boss has room for them.
func (q *queue) draw(l *lane) {
	const mostFailures = 10
	var consumer jetstream.Consumer
	for failures := 0; ; {
		room, before := q.awaitRoom(l)
		if room == 0 {
			return
		}
		var tickets []jetstream.Msg
		var err error
		if consumer == nil {
			if consumer, err = q.provideLane(l.laneKey); err != nil && !passing(err) {
				q.holder.Log(slog.LevelError, "cannot draw jobs", err.Error())
				_ = sleep(q.ctx, q.Lease/6)
			}
		}
		if err == nil {
			tickets, err = q.fetch(consumer, (room+before.yield-1)/before.yield, before.stocked)
		}
		if failures++; err == nil {
			failures = 0
		}
		if len(tickets) > 0 {
			q.share(l, tickets)
			continue
		}
		// A failure does not show that the lane is empty, and a new consumer may be out of
		// reach for a moment. Lower priorities wait for it, but not for ever.
		if err == nil || failures > mostFailures {
			q.demand.change(func() { l.stocked = l.heard != before.heard })
		}
		if err != nil {
			consumer = nil
			_ = sleep(q.ctx, retryPause)
		}
	}
}

// fetch asks for up to so many tickets. It waits for one only,
// since the room may be gone by the time that comes.
func (q *queue) fetch(consumer jetstream.Consumer, wanted uint64, stocked bool) (tickets []jetstream.Msg, err error) {
	const most = 256
	var batch jetstream.MessageBatch
	if stocked {
		batch, err = consumer.FetchNoWait(int(min(wanted, most)))
	} else {
		ctx, cancel := context.WithTimeout(q.ctx, 2*q.requestTime())
		defer cancel()
		batch, err = consumer.Fetch(1, jetstream.FetchContext(ctx))
	}
	if err != nil {
		return nil, err
	}
	for ticket := range batch.Messages() {
		tickets = append(tickets, ticket)
	}
	return tickets, batch.Error()
}

// share divides the boss's room among tickets, and takes their jobs.
func (q *queue) share(l *lane, tickets []jetstream.Msg) {
	d := &q.demand
	var jobs, bytes uint64
	d.change(func() {
		l.stocked = true
		if jobs, bytes = q.room(l, false); jobs > 0 {
			jobs = min(jobs, maxHolding*uint64(len(tickets)))
			d.jobs += jobs
			d.turns++
			l.turn = d.turns
		}
	})
	n := min(uint64(len(tickets)), jobs)
	giveBack(tickets[n:]...)
	holdings := make([]*holding, n)
	each(int(n), func(i int) {
		holdings[i] = q.take(tickets[i], (jobs+n-1-uint64(i))/n, bytes/n)
	})
	var handed, offered, taken uint64
	for _, h := range holdings {
		if h != nil && q.hold(h) {
			jobs, offered, taken = jobs-h.ids.Len(), offered+min(h.offered, maxHolding), taken+1
			for _, r := range h.inputs {
				handed += uint64(len(r.Inputs.GetData()))
			}
		}
	}
	d.change(func() {
		if d.jobs, d.bytes = d.jobs-jobs, d.bytes+handed; taken > 0 {
			l.yield = offered / taken
		}
	})
}
