package graphsoak

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/bossworker/bossworker/client"
)

func unfinished(r client.Record) bool { return r.State != client.Ended }
func paused(r client.Record) bool     { return r.State == client.Paused }
func notOK(r client.Record) bool      { return r.Err != nil }

// control applies one random control. What it allows is noted before the call, and
// what it forbids after the answer, so that the log errs only toward leniency.
func (r *Round) control(ctx context.Context) error {
	records, err := r.find(ctx, false)
	if err != nil {
		return err
	}
	switch r.Random.IntN(10) {
	case 0, 1:
		return r.pause(ctx, r.pick(records, 10, unfinished))
	case 2, 3:
		return r.resume(ctx, r.pick(records, 10, paused))
	case 4:
		return r.pauseQueue(ctx)
	case 5:
		priority := r.Random.IntN(7) - 3
		return r.apply(ctx, r.pick(records, 20, unfinished), func(pool *client.Pool, ctx context.Context, s client.Selection) (client.Change, error) {
			return pool.PrioritizeJobs(ctx, s, priority)
		})
	case 6:
		jobs := r.pick(records, 1, unfinished)
		return errors.Join(note(r.log(), cancelAsked, jobs...), r.apply(ctx, jobs, (*client.Pool).CancelJobs))
	case 7:
		return r.remove(ctx, r.pick(records, 1, func(client.Record) bool { return true }))
	default:
		return r.retry(ctx, r.pick(records, 5, notOK))
	}
}

func (r *Round) selection(jobs []int) (s client.Selection) {
	for _, n := range jobs {
		s.IDs = append(s.IDs, r.ids[n])
	}
	return s
}

// apply repeats a control that does no harm when it is applied twice.
func (r *Round) apply(ctx context.Context, jobs []int, control func(*client.Pool, context.Context, client.Selection) (client.Change, error)) error {
	return r.repeat(ctx, func(pool *client.Pool) error {
		_, err := control(pool, ctx, r.selection(jobs))
		return err
	})
}

func (r *Round) pause(ctx context.Context, jobs []int) error {
	if err := r.apply(ctx, jobs, (*client.Pool).PauseJobs); err != nil {
		return err
	}
	records, err := r.find(ctx, false)
	stopped := slices.DeleteFunc(jobs, func(n int) bool { return !paused(records[n]) })
	return errors.Join(err, note(r.log(), pauseBegun, stopped...))
}

func (r *Round) resume(ctx context.Context, jobs []int) error {
	records, err := r.find(ctx, false)
	jobs = slices.DeleteFunc(jobs, func(n int) bool { return records[n].ID == 0 })
	return errors.Join(err, note(r.log(), pauseEnding, jobs...), r.apply(ctx, jobs, (*client.Pool).ResumeJobs))
}

func (r *Round) pauseQueue(ctx context.Context) error {
	if err := r.repeat(ctx, func(pool *client.Pool) error { return pool.PauseQueue(ctx) }); err != nil {
		return err
	}
	records, err := r.find(ctx, false)
	waiting := r.pick(records, r.Jobs, func(record client.Record) bool {
		return unfinished(record) && !paused(record) && record.State != client.Running
	})
	err = errors.Join(err, note(r.log(), pauseBegun, waiting...))
	time.Sleep(r.duration(40 * time.Millisecond))
	return errors.Join(err, note(r.log(), pauseEnding, waiting...), r.repeat(ctx, func(pool *client.Pool) error { return pool.ResumeQueue(ctx) }))
}

func (r *Round) remove(ctx context.Context, jobs []int) error {
	if err := note(r.log(), removeAsked, jobs...); err != nil {
		return err
	}
	return r.repeat(ctx, func(pool *client.Pool) error {
		_, err := pool.RemoveJobs(ctx, r.selection(jobs))
		if errors.Is(err, client.ErrUnknownJob) { // the call whose answer was lost has done it
			return nil
		}
		return err
	})
}

// retry is asked for once. If its answer is lost, it may or may not have happened.
func (r *Round) retry(ctx context.Context, jobs []int) error {
	allowed := slices.Clone(jobs)
	for n, j := range r.jobs { // their dependents too, which come later in the graph
		if !slices.Contains(allowed, n) && slices.ContainsFunc(j.After, func(d client.Node) bool { return slices.Contains(allowed, int(d)) }) {
			allowed = append(allowed, n)
		}
	}
	if err := note(r.log(), retryAsked, allowed...); err != nil {
		return err
	}
	_, _ = r.Pool().RetryJobs(ctx, r.selection(jobs), nil)
	return nil
}
