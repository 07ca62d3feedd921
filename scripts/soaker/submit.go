package main

import (
	"context"
	"errors"
	"iter"
	"strings"
	"sync"
	"time"

	"github.com/bossworker/bossworker/client"
)

// The ways in which the library takes jobs.
var ways = map[string]func(*submission){
	"Map":         (*submission).byMap,
	"Submit":      (*submission).byFutures,
	"Enqueue":     (*submission).byQueue,
	"Group":       (*submission).byGroup,
	"InOrder":     func(s *submission) { s.byIterator(s.task.InOrder, true) },
	"AsCompleted": func(s *submission) { s.byIterator(s.task.AsCompleted, false) },
}

// A submission is a call under way in a pool.
type submission struct {
	*soak
	*call
	ctx     context.Context
	pool    *client.Pool
	closing func() bool // the soak has begun to end the pool
	task    client.Task[Job, Answer]
	ids     []client.JobID // of enqueued jobs
}

func (s *soak) newSubmission(ctx context.Context, pool *client.Pool, c *call) *submission {
	task := c.task().OnOutput(func(j Job, o client.Output) { s.checkOutput(c, &j, o.Attempt, o.Data) })
	return &submission{soak: s, call: c, ctx: ctx, pool: pool, task: task, closing: func() bool { return false }}
}

// submit runs a call, and checks its results.
func (s *soak) submit(p *testPool, c *call) {
	if s.number(c) {
		s.submitNumbered(p, c)
	}
}

func (s *soak) submitNumbered(p *testPool, c *call) {
	if c.blobs {
		defer s.giveBlobs(c)()
	}
	if c.waiter != nil {
		s.waiting.Store(c)
		defer s.waiting.Store(nil)
	}

	ctx, cancel := context.WithCancel(context.Background())
	defer cancel()
	c.began = now()
	switch c.ending {
	case cancellation:
		defer time.AfterFunc(c.after, func() {
			c.stoppedAt.Store(uint32(now()))
			s.injected.add("call cancelled")
			cancel()
		}).Stop()
	case deadline:
		c.stoppedAt.Store(uint32(c.began) + uint32(c.after.Milliseconds()))
		ctx, cancel = context.WithTimeout(ctx, c.after)
		defer cancel()
	case completion, abandonment:
	}
	sub := s.newSubmission(ctx, p.Pool, c)
	sub.closing = p.closing.Load
	ways[c.way](sub)
	if ctx.Err() != nil {
		if c.ending == deadline {
			s.injected.add("deadline passed")
		}
		if late := now().since(moment(c.stoppedAt.Load())); late > s.slack {
			s.broken(5, "back %v after its context had ended: %v", late, c)
		}
	}
}

// expects reports whether an error names a cause that has really come about.
func (s *submission) expects(err error) bool {
	switch {
	case errors.Is(err, context.DeadlineExceeded):
		return s.ending == deadline && now().since(moment(s.stoppedAt.Load())) >= 0
	case errors.Is(err, context.Canceled):
		return s.stoppedAt.Load() != 0
	case errors.Is(err, client.ErrFailFast):
		return s.options.FailFast
	case errors.Is(err, client.ErrMemory):
		return s.budget
	default:
		return errors.Is(err, client.ErrClosed) && s.closing()
	}
}

func (s *submission) outcome(out *Answer, err error, attempts int) outcome {
	o := outcome{answer: out, step: s.steps - 1, attempts: attempts, closing: s.closing()}
	if err == nil {
		return o
	}
	o.status, o.message, o.expected = client.StatusOf(err), err.Error(), s.expects(err)
	if e, ok := errors.AsType[*client.JobError](err); ok {
		o.attempts = e.Attempts
		if e.Task == "pass" {
			o.step = 0
		}
	}
	o.expected = o.expected || (s.restarted && strings.Contains(o.message, "may have run"))
	if errors.Is(err, client.ErrClosed) && o.status == client.StatusCancelled && o.attempts+o.step == 0 {
		o.attempts = -1 // Close did not wait for the boss to say
	}
	return o
}

func (s *submission) take(r *client.Result[Job, Answer], prompt bool) {
	if r.Index < 0 || r.Index >= len(s.jobs) || s.jobs[r.Index].ID != r.In.ID {
		s.broken(1, "job %d came back at index %d, in %v", r.In.ID, r.Index, s.call)
		return
	}
	o := s.outcome(&r.Out, r.Err, r.Attempts)
	o.prompt = prompt
	s.result(s.call, &s.jobs[r.Index], o)
}

func (s *submission) offer(jobs []Job) {
	for i := range jobs {
		s.submitted(s.call, &jobs[i])
	}
}

func (s *submission) byMap() {
	s.offer(s.jobs)
	outs, err := s.task.Map(s.ctx, s.pool, s.jobs)
	errs := map[int]error{}
	if failed, ok := errors.AsType[*client.MapError](err); ok {
		for _, f := range failed.Failures {
			errs[f.Index] = f.Err
		}
	}
	for i := range outs {
		s.result(s.call, &s.jobs[i], s.outcome(&outs[i], errs[i], -1))
	}
}

func (s *submission) byFutures() {
	s.offer(s.jobs)
	futures := make([]*client.Future[Answer], len(s.jobs))
	for i, j := range s.jobs {
		futures[i] = s.task.Submit(s.ctx, s.pool, j)
	}
	for i, f := range futures {
		if s.ending == abandonment && i == len(futures)/3 {
			s.stoppedAt.Store(uint32(now()))
			s.injected.add("futures cancelled")
			for n := i; n < min(len(futures), i+200); n += 2 {
				futures[n].Cancel()
			}
		}
		out, err := f.Wait(context.Background())
		s.result(s.call, &s.jobs[i], s.outcome(&out, err, -1))
	}
}

// byGroup adds and reads by turns.
func (s *submission) byGroup() {
	g := s.task.Group(s.ctx, s.pool)
	for rest := s.jobs; len(rest) > 0; {
		piece := rest[:1+len(rest)/3]
		rest = rest[len(piece):]
		if err := g.Add(piece...); err != nil {
			if !s.expects(err) {
				s.broken(1, "Add was refused: %v, in %v", err, s.call)
			}
			break
		}
		s.offer(piece)
		for r, ok := g.TryNext(); ok; r, ok = g.TryNext() {
			s.take(&r, true)
		}
	}
	for r, ok := g.Next(); ok; r, ok = g.Next() {
		s.take(&r, true)
	}
}

// The iterators read this far ahead, at most: their window, and as much again that
// is on its way into the loop.
const mostJobsAhead, mostBytesAhead = 34_000, 2 * (32<<20 + (mostWorkers+1)*maxPayload)

type iterator func(context.Context, *client.Pool, iter.Seq[Job]) iter.Seq[client.Result[Job, Answer]]

func (s *submission) byIterator(iterate iterator, ordered bool) {
	var mu sync.Mutex // the input is read on another goroutine
	read, taken, bytes, over, cut := 0, 0, 0, false, false
	input := func(yield func(Job) bool) {
		for i := range s.jobs {
			mu.Lock()
			wanted := !over
			if wanted {
				s.offer(s.jobs[i : i+1])
				read, bytes = read+1, bytes+len(s.jobs[i].Data)
			}
			if read-taken == mostJobsAhead || bytes > mostBytesAhead {
				s.broken(8, "%d jobs and %d bytes were read ahead, in %v", read-taken, bytes, s.call)
			}
			mu.Unlock()
			if !wanted || !yield(s.jobs[i]) {
				return
			}
		}
	}
	abandoned := false
	for r := range iterate(s.ctx, s.pool, input) {
		cut = errors.Is(r.Err, client.ErrInputCut)
		if cut {
			if !s.expects(r.Err) {
				s.broken(1, "%v, in %v", r.Err, s.call)
			}
			continue
		}
		if ordered && r.Index != taken {
			s.broken(1, "index %d came in place %d, in %v", r.Index, taken, s.call)
		}
		s.take(&r, !ordered)
		s.release(taken + 1)
		mu.Lock()
		taken, bytes = taken+1, bytes-len(r.In.Data)
		mu.Unlock()
		abandoned = s.ending == abandonment && taken > len(s.jobs)/3
		if abandoned {
			s.injected.add("loop left")
			break
		}
	}
	mu.Lock()
	defer mu.Unlock()
	over = true
	switch {
	case abandoned:
		s.expectNoResults(s.jobs[:read])
	case cut && read == taken+1:
		s.expectNoResults(s.jobs[taken:read]) // it was being read as the loop ended, and was not accepted
	case !cut && taken < len(s.jobs):
		s.broken(1, "only %d results came, and nothing said so, in %v", taken, s.call)
	}
}

// release lets a call's one waiting job go once it is the last.
func (s *submission) release(taken int) {
	if s.waiter != nil && taken == len(s.jobs)-1 {
		s.record[s.waiter.ID].released.Store(true)
	}
}
