package sched

import (
	"fmt"
	"slices"
	"testing"
	"time"

	"pgregory.net/rapid"

	"github.com/bossworker/bossworker/internal/attrs"
	"github.com/bossworker/bossworker/internal/span"
	pb "github.com/bossworker/bossworker/proto"
)

// A cluster plays the other bosses for a world whose client is forwarded.
type cluster struct {
	world   *world
	storing []*Forwarded
	jobs    []*remoteJob // that have no outcome
}

type remoteJob struct {
	job       *job
	batch     *Forwarded
	index     uint64
	step      int
	cancelled pb.Cause
}

func newCluster(t tester) *cluster {
	c := &cluster{world: newWorld(t, new(pb.Config))}
	c.world.client.Forwarder = c
	return c
}

func (c *cluster) Forward(f *Forwarded) {
	w, inputs := c.world, f.Inputs
	c.storing = append(c.storing, f)
	for index := f.Index; inputs.Len() > 0; index++ {
		r := &remoteJob{job: w.groups[f.Group].jobs[index], batch: f, index: index, step: f.stage.step}
		options := r.job.group.steps[r.step]
		sameTask, sameKey := 0, 0
		for _, other := range c.jobs {
			if other.batch.Step.Task != options.Task || other.job.result != nil {
				continue
			}
			sameTask++
			if r.job.key != "" && other.job.key == r.job.key {
				sameKey++
			}
		}
		switch {
		case string(inputs.Pop()) != r.job.input(r.step) || int(f.Step.EarlierAttempts) != r.job.starts[r.step]:
			w.Fatalf("job %d was forwarded with another's input or attempts", r.job.id)
		case r.job.result != nil || r.job.starts[r.step] >= max(int(options.Attempts), 1):
			w.Fatalf("job %d was forwarded once too often", r.job.id)
		case options.Concurrency > 0 && sameTask >= int(options.Concurrency):
			w.Fatalf("job %d was forwarded beside %d others", r.job.id, sameTask)
		case options.ConcurrencyPerKey > 0 && sameKey >= int(options.ConcurrencyPerKey):
			w.Fatalf("job %d was forwarded beside %d others of its key", r.job.id, sameKey)
		}
		c.jobs = append(c.jobs, r)
	}
}

func (c *cluster) Cancel(f *Forwarded, positions span.Set, cause pb.Cause) {
	for _, r := range c.jobs {
		if r.batch == f && positions.Has(span.One(r.index)) {
			r.cancelled = cause
		}
	}
}

func (c *cluster) store() {
	for len(c.storing) > 0 {
		f := c.storing[0]
		c.storing = c.storing[1:]
		c.world.Stored(f)
		c.world.Schedule()
	}
}

// answer gives the i-th job its outcome. With obey, a cancelled one is skipped.
func (c *cluster) answer(i int, failure *pb.Failure, obey bool) {
	r := c.jobs[i]
	c.jobs = slices.Delete(c.jobs, i, i+1)
	outcome, starts := Report{Number: r.index, Failure: failure}, 1
	switch {
	case obey && r.cancelled != 0:
		outcome.Failure, starts = &pb.Failure{Status: pb.Status_STATUS_SKIPPED, Cause: r.cancelled}, 0
	case failure == nil:
		r.job.passed = r.step + 1
		output := r.job.input(r.step + 1)
		outcome.Values.Sizes, outcome.Values.Data = []uint32{uint32(len(output))}, []byte(output)
	}
	r.job.starts[r.step] += starts
	c.world.Returned(r.batch, 1, starts, 1, outcome)
	c.world.Schedule()
}

func (c *cluster) expectJobs(want string) {
	c.world.Helper()
	var got []string
	for _, r := range c.jobs {
		got = append(got, r.job.input(r.step))
	}
	if fmt.Sprint(got) != want {
		c.world.Fatalf("the cluster has %v, want %s", got, want)
	}
}

func TestLimitOfALaterStepHoldsBackOnlyThatStepInACluster(t *testing.T) {
	c := newCluster(t)
	c.world.add(c.world.open(&pb.Open{Steps: []*pb.Step{{Task: "a"}, {Task: "b", Concurrency: 1}}}), 3)
	c.expectJobs("[0.0; 1.0; 2.0;]")
	c.answer(0, nil, true)
	c.answer(0, nil, true)
	c.expectJobs("[2.0; 0.1;]")
}

func TestRateForEachKeyGoesAlongToTheBossThatRunsTheJobs(t *testing.T) {
	c := newCluster(t)
	c.world.addJobs(c.world.openStep(&pb.Step{RatePerKey: 10}), keyed("aba")...)
	c.store()
	c.world.pass(100 * time.Millisecond)
	c.expectJobs("[0.0; 1.0; 2.0;]")
	var keys []string
	for _, r := range c.jobs {
		position := int(r.index - r.batch.Index)
		keys = append(keys, string(attrs.Cut(r.batch.Attributes, position, position+1).GetKeys()))
		if r.batch.Step.RatePerKey != 10 {
			t.Errorf("job %d was forwarded with the rate %v, want 10", r.index, r.batch.Step.RatePerKey)
		}
	}
	if keys[0] != keys[2] || keys[0] == keys[1] {
		t.Errorf("the keys a, b and a were forwarded as %q", keys)
	}
}

func TestCancelThatTheClusterDoesNotConfirm(t *testing.T) {
	c := newCluster(t)
	w := c.world
	g := w.openStep(&pb.Step{})
	w.add(g, 2)
	w.Cancel(g.Group, pb.Cause_CAUSE_CANCEL)
	w.Schedule()
	c.answer(0, nil, true)
	w.pass(cancelTimeout - 1)
	w.expect("0 skipped")
	w.pass(1)
	w.expect("1 cancelled")
	c.answer(0, nil, false)
	w.expect("")
}

func TestForwardedJobsKeepThePromisesUnderRandomEvents(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		c := newCluster(t)
		w := c.world
		open := func(t *rapid.T) {
			w.open(&pb.Open{Steps: rapid.SliceOfN(rapid.Custom(drawStep), 1, 2).Draw(t, "steps"), FailFast: oneOf(t, "fail fast", false, false, true)})
		}
		open(t)
		group := func(t *rapid.T) *script { return w.groups[rapid.IntRange(0, len(w.groups)-1).Draw(t, "group")] }
		t.Repeat(map[string]func(*rapid.T){
			"open":  open,
			"add":   func(t *rapid.T) { w.addJobs(group(t), rapid.SliceOfN(rapid.Custom(drawJob), 1, 8).Draw(t, "jobs")...) },
			"store": func(*rapid.T) { c.store() },
			"answer": func(t *rapid.T) {
				if len(c.jobs) > 0 {
					c.answer(rapid.IntRange(0, len(c.jobs)-1).Draw(t, "job"), oneOf(t, "failure", nil, nil, failed()), rapid.Bool().Draw(t, "obey"))
				}
			},
			"cancel": func(t *rapid.T) {
				g := group(t)
				w.CancelJob(g.Group, uint64(rapid.IntRange(0, len(g.jobs)).Draw(t, "index")), &pb.Failure{Cause: pb.Cause_CAUSE_CANCEL})
				w.Schedule()
			},
			"pause": func(t *rapid.T) {
				w.PauseFrom(group(t).Group, oneOf[uint64](t, "from", NoPause, 0, 3))
				w.Schedule()
			},
			"wait": func(t *rapid.T) { w.pass(oneOf(t, "time", time.Millisecond, time.Second, cancelTimeout)) },
		})
		for _, g := range w.groups {
			w.PauseFrom(g.Group, NoPause)
		}
		for round := 0; len(w.results) < len(w.jobs) && round < 10*len(w.jobs); round++ {
			w.pass(100 * time.Millisecond)
			c.store()
			for len(c.jobs) > 0 {
				c.answer(0, nil, true)
			}
		}
		w.runToTheEnd()
	})
}
