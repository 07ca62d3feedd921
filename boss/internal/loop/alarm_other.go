//go:build !linux

package loop

import "time"

// An alarm is one of Go's timers, which are exact where the runtime uses kqueue.
type alarm struct {
	rung  <-chan time.Time
	timer *time.Timer
}

// newAlarm returns an alarm that is not set.
func newAlarm() (*alarm, error) {
	timer := time.NewTimer(time.Hour)
	timer.Stop()
	return &alarm{rung: timer.C, timer: timer}, nil
}

// set replaces the alarm's time.
func (a *alarm) set(delay time.Duration) { a.timer.Reset(delay) }
