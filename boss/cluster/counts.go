package cluster

import (
	"slices"
	"time"

	"github.com/bossworker/bossworker/boss/internal/queue"
	pb "github.com/bossworker/bossworker/proto"
)

// counts is what a transaction adds to its boss's heartbeat. The sum of all
// heartbeats is the queue's counts. Jobs that have an owner are left out.
type counts struct {
	unfinished, blocked, scheduled, paused int64
	periods                                []*pb.Period
}

// countsIn returns a heartbeat's share of the counts.
func countsIn(h *pb.BossHeartbeat) counts {
	return counts{h.Unfinished, h.Blocked, h.Scheduled, h.Paused, h.Periods}
}

// add counts unfinished jobs in, or with a negative sign out.
func (c *counts) add(spec *pb.Spec, runs []*pb.Run, sign int64) {
	if spec.Owner != 0 {
		return
	}
	var jobs queue.Counts
	for _, r := range runs {
		jobs.Add(r)
		c.unfinished += sign * int64(r.Count)
	}
	c.blocked += sign * jobs.Unfinished[pb.State_STATE_BLOCKED]
	c.scheduled += sign * jobs.Unfinished[pb.State_STATE_SCHEDULED]
	c.paused += sign * jobs.Unfinished[pb.State_STATE_PAUSED]
}

// addResults is add for results, which are counted until the end of a period.
func (c *counts) addResults(spec *pb.Spec, results []*pb.Run, periodNs, sign int64) {
	if spec.Owner != 0 {
		return
	}
	var jobs queue.Counts
	for _, r := range results {
		jobs.Add(r)
	}
	for status := range jobs.Ended {
		jobs.Ended[status] *= sign
	}
	c.periods = append(c.periods, &pb.Period{ExpiresNs: periodNs, Ended: jobs.Ended[:]})
}

// periodEnd returns when results leave the counts: a little after they expire, so
// that a heartbeat has few periods.
func periodEnd(stored time.Time, keep time.Duration) int64 {
	const periods = 64
	length := max(keep/periods, 1)
	return stored.Add(keep + length).Truncate(length).UnixNano()
}

// addTo adds the counts to a heartbeat, and drops its periods that are over.
func (c *counts) addTo(h *pb.BossHeartbeat) {
	h.Unfinished += c.unfinished
	h.Blocked += c.blocked
	h.Scheduled += c.scheduled
	h.Paused += c.paused
	for _, period := range c.periods {
		i := slices.IndexFunc(h.Periods, func(p *pb.Period) bool { return p.ExpiresNs == period.ExpiresNs })
		if i < 0 {
			i = len(h.Periods)
			h.Periods = append(h.Periods, &pb.Period{ExpiresNs: period.ExpiresNs, Ended: make([]int64, queue.Statuses)})
		}
		addEnded(h.Periods[i].Ended, period)
	}
	now := time.Now().UnixNano()
	h.Periods = slices.DeleteFunc(h.Periods, func(p *pb.Period) bool { return p.ExpiresNs < now })
}

func addEnded(sums []int64, period *pb.Period) {
	for status := range min(len(sums), len(period.Ended)) {
		sums[status] += period.Ended[status]
	}
}

// summarize adds up the heartbeats of all bosses, living and dead.
func summarize(members []member) *pb.Summary {
	var total pb.BossHeartbeat
	var live []*pb.Member
	for _, m := range members {
		share := countsIn(m.heartbeat)
		share.addTo(&total)
		if m.alive() {
			total.Running += m.heartbeat.Running
			live = append(live, m.heartbeat.Member)
		}
	}
	var jobs queue.Counts
	for _, period := range total.Periods {
		addEnded(jobs.Ended[:], period)
	}
	jobs.Unfinished[pb.State_STATE_RUNNING] = int64(total.Running)
	jobs.Unfinished[pb.State_STATE_BLOCKED] = total.Blocked
	jobs.Unfinished[pb.State_STATE_SCHEDULED] = total.Scheduled
	jobs.Unfinished[pb.State_STATE_PAUSED] = total.Paused
	jobs.Unfinished[pb.State_STATE_READY] = total.Unfinished - int64(total.Running) - total.Blocked - total.Scheduled - total.Paused
	summary := jobs.Summary()
	summary.Bosses = live
	return summary
}
