package boss

import (
	"cmp"
	"slices"
	"time"

	pb "github.com/bossworker/bossworker/proto"
)

// A courier lets jobs into the queue only as their limits allow, so that these hold
// across the cluster.

// noteLimits takes over the group's Concurrency. Rate stays with the jobs too,
// since those that have waited in the queue would otherwise start all at once.
func (g *relayed) noteLimits() {
	for _, step := range g.spec.Steps {
		if limit := int(step.Concurrency); limit > 0 {
			g.limits[step.Task], g.limited[g] = min(limit, cmp.Or(g.limits[step.Task], limit)), struct{}{}
		}
		step.Concurrency = 0
	}
}

// paced cuts a number of jobs down to what the rates let go now. If that is none,
// it has the group advance when there is one.
func (g *relayed) paced(jobs int) int {
	// Time that has gone unused buys no more than this, which covers a submission's trip.
	const slack = 20 * time.Millisecond
	now := time.Now()
	for _, step := range g.spec.Steps {
		if !(step.Rate > 0) {
			continue
		}
		due := g.due[step.Task]
		if now.Before(due) {
			if !g.pacing {
				g.pacing = true
				time.AfterFunc(due.Sub(now), func() { g.boss.events <- func() { g.pacing = false; g.advance() } })
			}
			return 0
		}
		if now.Sub(due) > slack {
			g.due[step.Task] = now
		}
		jobs = int(min(float64(jobs), 1+min(now.Sub(due), slack).Seconds()*step.Rate))
	}
	return jobs
}

// spend charges jobs to the rates.
func (g *relayed) spend(jobs int) {
	for _, step := range g.spec.Steps {
		if step.Rate > 0 {
			g.due[step.Task] = g.due[step.Task].Add(time.Duration(min(float64(jobs)/step.Rate, farthest.Seconds()) * float64(time.Second)))
		}
	}
}

// allowed cuts a number of jobs down to what the limits on their tasks let go.
func (g *relayed) allowed(jobs int) int {
	for other := range g.limited {
		for _, step := range g.spec.Steps {
			if limit := other.limits[step.Task]; limit > 0 {
				jobs = min(jobs, limit-g.away[step.Task])
			}
		}
	}
	return jobs
}

// count takes note of jobs that have entered the queue, or left it.
func (g *relayed) count(change int) {
	g.flying += change
	for i, step := range g.spec.Steps {
		if !slices.ContainsFunc(g.spec.Steps[:i], func(earlier *pb.Step) bool { return earlier.Task == step.Task }) {
			g.away[step.Task] += change
		}
	}
}

// advanceAll is advance, also for the groups that a limit may have kept waiting.
func (g *relayed) advanceAll() {
	if g.advance(); len(g.limited) > 0 {
		g.advanceGroups()
	}
}

func (r *courier) advanceGroups() {
	for _, g := range r.groups {
		g.advance()
	}
}
