package urls

import (
	"context"
	"iter"

	"github.com/bossworker/bossworker/client"
)

const (
	// window is how many entries may be read and not yet reported. A long one counts
	// as one for each KiB. It is below the client's own window, so that the requests
	// for a slow host never keep a later entry out of the pool.
	window = 30_000
	// channelSize lets each goroutine work for a while without waking the next.
	channelSize = 256
)

// reader parses the entries on a goroutine of its own, since the next may be slow to come.
type reader struct {
	// checks is closed after the last entry, but not if the reader is stopped.
	checks chan *check
	// unreported holds the tokens of the entries within the window.
	unreported chan struct{}
}

func startReader(ctx context.Context, entries iter.Seq[Entry]) *reader {
	r := &reader{checks: make(chan *check, channelSize), unreported: make(chan struct{}, window)}
	go func() {
		index := 0
		for entry := range entries {
			for range tokensFor(entry) {
				if !send(ctx, r.unreported, struct{}{}) {
					return
				}
			}
			if !send(ctx, r.checks, newCheck(index, entry)) {
				return
			}
			index++
		}
		close(r.checks)
	}()
	return r
}

// release takes a reported entry out of the window.
func (r *reader) release(entry Entry) {
	for range tokensFor(entry) {
		<-r.unreported
	}
}

func tokensFor(entry Entry) int { return min(1+len(entry.Text)>>10, window) }

func send[T any](ctx context.Context, to chan<- T, value T) bool {
	select {
	case to <- value:
		return true
	case <-ctx.Done():
		return false
	}
}

// submitter runs requests as jobs. Its queue has no limit, so that the goroutine
// that adds to it, and which also takes the results, never waits for the pool.
type submitter struct {
	queue    []request
	requests chan request
}

// startSubmitter sends the jobs' results to finished, and then a nil once ctx has
// ended or the pool has stopped the jobs.
func startSubmitter(ctx context.Context, pool *client.Pool, options client.Options, finished chan<- *client.Result[request, response]) *submitter {
	s := &submitter{requests: make(chan request, channelSize)}
	inputs := func(yield func(request) bool) {
		for {
			select {
			case r := <-s.requests:
				if !yield(r) {
					return
				}
			case <-ctx.Done():
				return
			}
		}
	}
	go func() {
		for job := range fetchTask.With(options).AsCompleted(ctx, pool, inputs) {
			finished <- &job
		}
		finished <- nil
	}()
	return s
}

func (s *submitter) add(r request) { s.queue = append(s.queue, r) }

// pending is for a select: it returns the next request and where to send it, or
// a nil channel if there is none. Call sent when it has gone.
func (s *submitter) pending() (chan<- request, request) {
	if len(s.queue) == 0 {
		return nil, request{}
	}
	return s.requests, s.queue[0]
}

func (s *submitter) sent() { s.queue = s.queue[1:] }
