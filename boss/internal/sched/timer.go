package sched

import (
	"math"
	"time"
)

// A timer calls fire, if that is set, from the first Schedule at or after its time.
type timer struct {
	heapIndex
	at   time.Duration
	fire func()
}

func (t *timer) before(other *timer) bool { return t.at < other.at }

func (t *timer) isSet() bool { return t.heapIndex > 0 }

func (s *Scheduler) set(t *timer, at time.Duration) {
	t.at = at
	s.timers.put(t)
}

// setBy makes sure that t fires no later than at.
func (s *Scheduler) setBy(t *timer, at time.Duration) {
	if !t.isSet() || at < t.at {
		s.set(t, at)
	}
}

func (s *Scheduler) unset(t *timer) { s.timers.drop(t) }

func (s *Scheduler) fireTimers() {
	for len(s.timers) > 0 && s.timers[0].at <= s.now {
		t := s.timers[0]
		s.unset(t)
		if t.fire != nil {
			t.fire()
		}
	}
}

func (s *Scheduler) nextTimer() (time.Duration, bool) {
	if len(s.timers) == 0 {
		return 0, false
	}
	return s.timers[0].at, true
}

// after adds a span chosen by a user, which may be the largest there is, to a time.
func after[Span ~int64](t time.Duration, span Span) time.Duration {
	return t + min(time.Duration(span), math.MaxInt64/2)
}
