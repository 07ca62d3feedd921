package client

import (
	"context"
	"sync"
	"sync/atomic"
	"time"

	"github.com/bossworker/bossworker/internal/codec"
	pb "github.com/bossworker/bossworker/proto"
)

// A Future is the result of one job, to come. It is safe for concurrent use.
type Future[Out any] struct {
	promise
	codec   codec.Codec[Out]
	decoded sync.Once
	out     Out
	ended   func(error) // the middleware's, if it has one
}

// A promise is a future without its type.
type promise struct {
	pool     *Pool
	plan     *plan
	group    *group // under the pool's lock; nil once finished, so that a kept future does not keep its context
	index    int
	print    func(Output)
	finish   func() // to be called when the job has ended, even if nobody waits; may be nil
	finished atomic.Bool
	done     chan struct{} // made on demand, under the pool's lock
	source   *source
	output   []byte
	err      error
}

// Submit queues one job and returns at once. If the job is refused, or its input
// cannot be encoded, the future has that error. The job ends when ctx does.
func (t Task[In, Out]) Submit(ctx context.Context, p *Pool, in In) *Future[Out] {
	f := &Future[Out]{promise: promise{pool: p, plan: t.plan}, codec: t.out}
	if printer := t.printer(in); printer != nil {
		f.print = func(o Output) {
			o.Index = 0
			printer(o)
		}
	}
	carrier, done := p.program.beginSubmission(ctx, t.plan.steps[0].task)
	if done != nil {
		f.ended = done
		f.finish = f.finishOnce
	}
	s := scratches.Get().(*scratch)
	job := t.prepare(p, s, []In{in}, 1)
	p.submit(ctx, submitterKey{t.plan, ctx.Done(), carrier}, &f.promise, &job)
	scratches.Put(s)
	return f
}

// Jobs submitted one by one share a group if they have the same task and carrier
// and end together, so that they travel in batches.
type submitterKey struct {
	plan    *plan
	done    <-chan struct{}
	carrier string
}

// A submitter is the sink of such a group.
type submitter struct {
	pool     *Pool
	key      submitterKey
	promises pagedMap[*promise]
}

func (p *Pool) submit(ctx context.Context, key submitterKey, f *promise, job *prepared) {
	p.mu.Lock()
	defer p.mu.Unlock()
	g := p.submitters[key]
	if g == nil {
		g = p.newGroup(ctx, key.plan.carrying(key.carrier), false, &submitter{pool: p, key: key})
		p.submitters[key] = g
	}
	f.group, f.index = g, g.next
	g.sink.(*submitter).promises.put(f)
	g.submit(job, g.admission(1))
}

func (s *submitter) collect(o outcomes) {
	for i := range o.count {
		f := s.promises.take(o.index + i)
		f.source, f.output, f.err = o.source, o.output(), o.err
		f.group, f.print = nil, nil
		f.finished.Store(true)
		if f.done != nil {
			close(f.done)
		}
		if f.finish != nil {
			go f.finish()
		}
	}
}

func (s *submitter) printer(index int) func(Output) { return s.promises.peek(index).print }

func (s *submitter) closed() {
	// After a Reload, the key may be another group's.
	if g := s.pool.submitters[s.key]; g != nil && g.sink == s {
		delete(s.pool.submitters, s.key)
	}
}

var alreadyDone = func() chan struct{} {
	c := make(chan struct{})
	close(c)
	return c
}()

// Done is closed when the job has its result.
func (f *Future[Out]) Done() <-chan struct{} {
	done, _, _ := f.watch()
	return done
}

// watch returns the channel for Done. Unless the job has finished, it also returns the
// job's own context, and whether this is the pool's only job.
func (f *promise) watch() (done <-chan struct{}, own context.Context, lone bool) {
	p := f.pool
	p.mu.Lock()
	defer p.mu.Unlock()
	if f.finished.Load() {
		return alreadyDone, nil, false
	}
	if f.done == nil {
		f.done = make(chan struct{})
	}
	return f.done, f.group.ctx, p.unfinished == 1
}

func (f *promise) wait(ctx context.Context) {
	done, own, lone := f.watch()
	if own == nil {
		return
	}
	block := func() {
		select {
		case <-done:
		case <-ctx.Done():
			if own.Err() != nil {
				<-done
			}
		}
	}
	if lone {
		f.pool.spinner.Wait(100*time.Microsecond, f.finished.Load, block)
	} else {
		block()
	}
}

// Wait returns the job's output and error. If ctx ends first it returns the context's
// error, and the job goes on; but if the job's own context has ended too, the result
// is on its way, and Wait returns that.
func (f *Future[Out]) Wait(ctx context.Context) (Out, error) {
	if !f.await(ctx) {
		var none Out
		return none, ctx.Err()
	}
	return f.out, f.err
}

// Result is like Wait, and also tells when, where and how often the job ran. The job's
// own error is in the result, which has no input. The other is that of ctx.
func (f *Future[Out]) Result(ctx context.Context) (Result[struct{}, Out], error) {
	var r Result[struct{}, Out]
	if !f.await(ctx) {
		return r, ctx.Err()
	}
	r.describe(f.source, f.index)
	r.Out, r.Err, r.Index = f.out, f.err, 0
	return r, nil
}

// await waits for the job and decodes its output. It reports false if ctx ended first.
func (f *Future[Out]) await(ctx context.Context) bool {
	if !f.finished.Load() {
		f.wait(ctx)
	}
	if !f.finished.Load() {
		return false
	}
	f.finishOnce()
	return true
}

// finishOnce decodes the output of a job that has ended, and tells the middleware.
func (f *Future[Out]) finishOnce() {
	f.decoded.Do(func() {
		s := scratches.Get().(*scratch)
		f.err = decode(f.codec, f.plan, &s.dec, take(&f.output), f.err, &f.out)
		scratches.Put(s)
		if f.ended != nil {
			f.ended(f.err)
		}
	})
}

// Cancel ends the job, queued or running, unless it has ended already. Its error
// then matches [context.Canceled]. Cancel does not wait for that.
func (f *Future[Out]) Cancel() {
	p := f.pool
	p.mu.Lock()
	defer p.mu.Unlock()
	if !f.finished.Load() {
		f.group.control(&pb.Control{Action: &pb.Control_CancelJob{CancelJob: uint64(f.index)}})
	}
}
