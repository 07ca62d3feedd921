package urls

import (
	"cmp"
	"context"
	"errors"
	"iter"
	"maps"
	"slices"
	"time"

	"github.com/bossworker/bossworker/client"
	"github.com/bossworker/bossworker/internal/process"
)

// Checker checks lists of URLs, on a pool that was started with Settings.ForWorkers.
type Checker struct {
	// Options are for each request.
	Options client.Options
	// InOrder yields results in the order of the entries.
	InOrder bool
	// HasHeaders says that the settings have headers of the user's. Without any, a
	// request is the same whether or not a redirect from another site led to it.
	HasHeaders bool
}

// Results yields a result for each entry, as [client.Task.AsCompleted] does for
// each job, including the last one with Index -1 if the entries were cut short.
func (c Checker) Results(ctx context.Context, pool *client.Pool, entries iter.Seq[Entry]) iter.Seq[Result] {
	return func(yield func(Result) bool) {
		process.KeepHeadroom(16 << 20) // parsing URLs makes much garbage
		ctx, stop := context.WithCancel(ctx)
		defer stop()
		r := &run{
			checker: c, stop: stop, yield: yield,
			reader:   startReader(ctx, entries),
			finished: make(chan *client.Result[request, response], channelSize),
			waiting:  map[request][]*check{}, givenUp: map[string]time.Time{}, early: map[int]*check{},
		}
		// A redirect goes ahead of the list, so that a check ends soon after it began.
		ahead := c.Options
		ahead.Priority++
		r.listed = startSubmitter(ctx, pool, c.Options, r.finished)
		r.redirects = startSubmitter(ctx, pool, ahead, r.finished)
		r.loop()
	}
}

// run is one call of Results. All its methods run on the caller's goroutine.
type run struct {
	checker Checker
	stop    context.CancelFunc
	// yield is nil once the caller has left its loop.
	yield func(Result) bool

	reader            *reader
	listed, redirects *submitter
	// finished has the jobs' results, and a nil from each submitter when it has ended.
	finished chan *client.Result[request, response]

	// waiting holds the checks that need each unfinished request. It was made for the first.
	waiting map[request][]*check
	cache   cache
	// givenUp says until when each host is not to be asked.
	givenUp map[string]time.Time
	// stopped is the error for the checks that can no longer be made, once there are such.
	stopped error

	// Under InOrder, early holds the checks that have ended before the one at index next.
	early map[int]*check
	next  int
}

func (r *run) loop() {
	incoming := r.reader.checks
	for submitters := 2; submitters > 0; {
		if incoming == nil && len(r.waiting) == 0 {
			r.stop() // only jobs for hosts that were given up can be left
		}
		listed, nextListed := r.listed.pending()
		redirects, nextRedirect := r.redirects.pending()
		select {
		case c, open := <-incoming:
			if open {
				r.begin(c)
			} else {
				incoming = nil
			}
		case listed <- nextListed:
			r.listed.sent()
		case redirects <- nextRedirect:
			r.redirects.sent()
		case job := <-r.finished:
			if job == nil {
				submitters--
				r.stop()
			} else {
				r.takeResult(job)
			}
		}
	}
	r.skipTheRest(incoming)
}

func (r *run) begin(c *check) {
	if c.result.Err != nil {
		r.end(c)
	} else {
		r.proceed(c)
	}
}

// proceed follows a check through the outcomes that are known, until it ends or must wait for a job.
func (r *run) proceed(c *check) {
	for {
		c.request.OtherSite = c.request.OtherSite && r.checker.HasHeaders
		o := r.known(c)
		if o == nil {
			break
		}
		if !c.advance(o) {
			r.end(c)
			return
		}
	}
	others := r.waiting[c.request]
	r.waiting[c.request] = append(others, c)
	switch {
	case len(others) > 0:
	case len(c.redirected) > 0:
		r.redirects.add(c.request)
	default:
		r.listed.add(c.request)
	}
}

// known returns the outcome of a check's request, if that needs no job.
func (r *run) known(c *check) *outcome {
	if r.stopped != nil {
		return &outcome{err: r.stopped}
	}
	if o, found := r.cache.get(c.request); found && !c.isRepeating() {
		return o
	}
	if len(r.givenUp) > 0 && time.Now().Before(r.givenUp[c.request.URL.host()]) {
		return notChecked
	}
	return nil
}

var notChecked = &outcome{err: &client.JobError{Status: client.StatusFailed, Message: errGivenUp.Error()}}

func (r *run) takeResult(job *client.Result[request, response]) {
	if job.Index < 0 {
		return // a submitter's input has no end, so it is always cut
	}
	o := &outcome{response: job.Out, err: job.Err}
	if !errors.Is(job.Err, client.ErrCancelled) && !errors.Is(job.Err, client.ErrSkipped) && job.Out.GiveUpFor == 0 {
		r.cache.put(job.In, o)
	}
	if checks := r.waiting[job.In]; len(checks) > 0 {
		checks[0].noteJob(job)
	}
	r.deliver(job.In, o)
	if job.Out.GiveUpFor > 0 {
		r.giveUp(job.In.URL.host(), job.Out.GiveUpFor)
	}
}

// deliver hands an outcome to the checks that wait for it.
func (r *run) deliver(to request, o *outcome) {
	checks := r.waiting[to]
	delete(r.waiting, to)
	for _, c := range checks {
		if c.advance(o) {
			r.proceed(c)
		} else {
			r.end(c)
		}
	}
}

// giveUp ends the checks that wait for a host. The worker would fail their jobs
// without asking, but the pool starts those only at the host's slow pace.
func (r *run) giveUp(host string, period time.Duration) {
	now := time.Now()
	if now.Before(r.givenUp[host]) {
		return
	}
	maps.DeleteFunc(r.givenUp, func(_ string, until time.Time) bool { return until.Before(now) })
	r.givenUp[host] = now.Add(period)
	r.deliverToAll(notChecked, func(waiting request) bool { return waiting.URL.host() == host })
}

// deliverToAll ends the selected requests, in the order of the list.
func (r *run) deliverToAll(o *outcome, selected func(request) bool) {
	var requests []request
	for waiting := range r.waiting {
		if selected(waiting) {
			requests = append(requests, waiting)
		}
	}
	slices.SortFunc(requests, func(a, b request) int { return cmp.Compare(r.waiting[a][0].result.Index, r.waiting[b][0].result.Index) })
	for _, waiting := range requests {
		r.deliver(waiting, o)
	}
}

// skipTheRest ends the checks that have been read, once no more jobs can run.
func (r *run) skipTheRest(incoming <-chan *check) {
	r.stopped = skipped
	r.deliverToAll(&outcome{err: r.stopped}, func(request) bool { return true })
	for incoming != nil {
		select {
		case c, open := <-incoming:
			if !open {
				return
			}
			r.begin(c)
		default:
			if r.yield != nil {
				r.yield(Result{Index: -1, Err: errors.Join(client.ErrInputCut, r.stopped)})
			}
			return
		}
	}
}

var skipped = &client.JobError{Status: client.StatusSkipped}

func (r *run) end(c *check) {
	if c.result.Err != nil && r.checker.Options.FailFast {
		r.stopped = skipped
		r.stop()
	}
	if !r.checker.InOrder {
		r.emit(c)
		return
	}
	r.early[c.result.Index] = c
	for r.early[r.next] != nil {
		ready := r.early[r.next]
		delete(r.early, r.next)
		r.next++
		r.emit(ready)
	}
}

func (r *run) emit(c *check) {
	r.reader.release(c.result.In)
	if r.yield != nil && !r.yield(c.result) {
		r.yield = nil
		r.stop()
	}
}
