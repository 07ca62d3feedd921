package sched

import "time"

// A pace is how fast a key's jobs may start after a handler has been told to slow
// down, as by HTTP status 429. Without it, all the jobs that waited out the pause
// would start at once, and most would be turned away again.
//
// The first rate is a little below the one at which jobs were accepted. Each later
// pause lowers it. Finding the limit costs a whole pause, so a rate is kept for a
// while, and only then rises, by about a factor of e in each period.
type pace struct {
	since   time.Duration // when endings began to be counted
	endings float64       // of jobs that were not turned away

	pausedAt time.Duration
	period   time.Duration // the latest pause, and at least a second; 0 before the first
	rate     float64       // starts a second; 0 until the first pause is over
	base     float64       // the rate before it began to rise
	steady   float64       // endings left before the rate rises
}

const (
	firstSlowdown = 0.9
	laterSlowdown = 0.8
	// Endings are averaged over about this long.
	paceMemory = time.Minute
	// Above this rate, spacing starts costs more than it protects.
	maxPacedRate = 5000
)

func (p *pace) countEnding(now time.Duration) {
	if p.since == 0 {
		p.since = now
	}
	p.endings++
	if span := now - p.since; span > 2*max(paceMemory, p.period) {
		p.since += span / 2
		p.endings /= 2
	}
	switch {
	case p.rate == 0:
	case p.steady > 0:
		p.steady--
	case p.rate < maxPacedRate:
		p.rate += 1 / p.period.Seconds()
	default:
		*p = pace{}
	}
}

// keepUntil returns how long an unused key is remembered for its pace.
func (p *pace) keepUntil(nextStart time.Duration) time.Duration {
	return after(nextStart, min(p.period, paceMemory))
}

func (p *pace) setRate(rate float64) {
	perPeriod := rate * p.period.Seconds()
	p.rate, p.base, p.steady = rate, rate, 2*min(perPeriod, 10)*perPeriod
}

// slowDown follows a pause of a key that was paced already.
func (p *pace) slowDown() {
	rate := laterSlowdown * p.rate
	if p.rate > p.base {
		rate = max(p.base, p.rate/2) // it was the rise that went too far
	}
	p.setRate(max(rate, firstSlowdown/p.period.Seconds()))
}

// throttleKey pauses the key of a job whose handler has asked for that.
func (s *Scheduler) throttleKey(job *batch, outcome Report) {
	if job.keys() == nil || job.keys()[0] == 0 {
		return
	}
	k, pause := job.stage.task.key(job.keys()[0]), time.Duration(outcome.Failure.RetryAfterNs)
	p := &k.pace
	p.endings = max(p.endings-1, 0) // this job was counted as it was released
	// The jobs that were under way when a pause began are no news about the rate.
	if len(outcome.Starts) == 0 || time.Duration(outcome.Starts[0]) > p.pausedAt {
		p.pausedAt, p.period = s.now, max(pause, time.Second)
		if p.rate > 0 {
			p.slowDown()
		}
	}
	for _, w := range s.workers {
		mayHoldKey := k.holderOf(w) >= 0 || (!k.task.throttled && w.load.exclusive[k.task] > 0)
		w.mustGiveBack = w.mustGiveBack || mayHoldKey
	}
	k.task.throttled = true
	s.delayKey(k, after(s.now, pause))
}

// paced reports whether the key's starts are spaced in time.
func (k *key) paced() bool { return k.task.ratePerKey.limit > 0 || k.pace.period > 0 }

// spaceKey follows the start of one of a paced key's jobs.
func (s *Scheduler) spaceKey(k *key) {
	p, rate := &k.pace, k.task.ratePerKey.limit
	if p.period > 0 && p.rate == 0 {
		counted := p.period
		if p.since > 0 {
			counted = max(counted, p.pausedAt-p.since)
		}
		p.setRate(firstSlowdown * max(p.endings/counted.Seconds(), 1/p.period.Seconds()))
	}
	if rate == 0 || (p.rate > 0 && p.rate < rate) {
		rate = p.rate
	}
	s.delayKey(k, nextStartAfter(k.nextStart, s.now, rate, 1))
}
