// Package loop runs the boss's one deciding goroutine. That goroutine owns the
// scheduler and all state that leads to a decision. Other goroutines do what can
// block, and post an event when they have news.
//
// Each package of the boss lists its event types in a file called events.go.
package loop

import (
	"context"
	"errors"
	"time"

	"github.com/bossworker/bossworker/boss/internal/sched"
	"github.com/bossworker/bossworker/internal/clock"
	"github.com/bossworker/bossworker/internal/wire"
)

// ErrStopped means that the loop has ended, and handles no more events.
var ErrStopped = errors.New("the boss has stopped")

// The alarm is set no closer than this. Under a high Rate, jobs then start in small
// groups, which takes half the CPU time of waking for each.
const leastDelay = time.Millisecond

// An Event is news for the loop.
type Event interface {
	// Handle runs on the loop's goroutine, and must not block.
	Handle()
}

// An Owner follows each of the scheduler's rounds.
type Owner interface {
	// AfterRound reports whether it has given the scheduler more to do.
	AfterRound() (again bool)
	// Finished reports whether the loop should end.
	Finished() bool
}

// A Loop passes events and the time to a scheduler.
type Loop struct {
	// Scheduler may be used only by events, and by the Owner.
	Scheduler *sched.Scheduler

	alarm    *alarm
	events   chan Event
	deferred []Event
	stopped  chan struct{}
}

// New returns a loop for a scheduler.
func New(scheduler *sched.Scheduler) (*Loop, error) {
	alarm, err := newAlarm()
	if err != nil {
		return nil, err
	}
	return &Loop{Scheduler: scheduler, alarm: alarm, events: make(chan Event, 256), stopped: make(chan struct{})}, nil
}

// Post hands an event to the loop, from any other goroutine. Events are handled in
// the order of posting, and dropped once the loop has stopped.
func (l *Loop) Post(event Event) {
	select {
	case l.events <- event:
	case <-l.stopped:
	}
}

// PostAfter posts an event later, unless the timer is stopped first.
func (l *Loop) PostAfter(delay time.Duration, event Event) *time.Timer {
	return time.AfterFunc(delay, func() { l.Post(event) })
}

// Defer is for the loop's own goroutine. It has an event handled once the scheduler
// has acted on all that has happened so far.
func (l *Loop) Defer(event Event) { l.deferred = append(l.deferred, event) }

// call is an event that someone waits for.
type call struct {
	event Event
	done  chan struct{}
}

func (c call) Handle() {
	c.event.Handle()
	close(c.done)
}

// Call posts an event, and waits until it has been handled.
func (l *Loop) Call(ctx context.Context, event Event) error {
	done := make(chan struct{})
	select {
	case l.events <- call{event, done}:
	case <-l.stopped:
	case <-ctx.Done():
		return ctx.Err()
	}
	select {
	case <-done:
		return nil
	case <-l.stopped:
		return ErrStopped
	}
}

// Stopped is closed when Run has returned.
func (l *Loop) Stopped() <-chan struct{} { return l.stopped }

// Run handles events until the owner has finished.
func (l *Loop) Run(owner Owner) {
	defer close(l.stopped)
	var alarmAt time.Duration // 0 while it is not set
	var spinner wire.SpinWaiter
	wait := func() {
		select {
		case <-l.alarm.rung:
			alarmAt = 0
		case event := <-l.events:
			l.handle(event)
		}
	}
	for {
		wake, ok := l.Scheduler.Schedule()
		again := owner.AfterRound()
		hadDeferred := l.handleDeferred()
		if again || hadDeferred {
			continue
		}
		if owner.Finished() {
			return
		}
		// An alarm that rings early is harmless, and cheaper than moving it for each job.
		if ok && (alarmAt == 0 || wake < alarmAt) {
			alarmAt = wake
			l.alarm.set(max(wake-clock.Now(), leastDelay))
		}
		if l.Scheduler.AtMostOneJob() {
			// Any longer, and on two CPUs the worker would find none free.
			spinner.Wait(16*time.Microsecond, func() bool { return len(l.events) > 0 }, wait)
		} else {
			wait()
		}
		for range len(l.events) {
			l.handle(<-l.events)
		}
		l.Scheduler.Advance(clock.Now())
	}
}

func (l *Loop) handle(event Event) {
	l.Scheduler.Advance(clock.Now())
	event.Handle()
}

func (l *Loop) handleDeferred() bool {
	events := l.deferred
	l.deferred = nil
	for _, event := range events {
		event.Handle()
	}
	return len(events) > 0
}
