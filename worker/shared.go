package worker

import (
	"sync"

	"github.com/bossworker/bossworker/internal/clock"
	"github.com/bossworker/bossworker/internal/ledger"
)

// sharedJobs runs the jobs that share the process. Each must start at once, whatever
// the others do, but a new goroutine and handler for each would cost more than a quick
// job. So a goroutine that has finished one takes the next, and whoever takes a job
// first makes sure that another goroutine is on its way for those that still wait.
type sharedJobs struct {
	worker *worker

	mu       sync.Mutex
	waiting  []sharedJob
	claimed  map[uint64]*job // waiting or running, by number
	starting bool            // a goroutine has been started, and has not yet looked at waiting
}

type sharedJob struct {
	job   *job
	input []byte
}

// add claims the jobs of an assignment, and has them run.
func (s *sharedJobs) add(a *assignment) {
	jobs, now := make([]job, a.inputs.Len()), clock.Now()
	s.mu.Lock()
	defer s.mu.Unlock()
	for i := range jobs {
		j := &jobs[i]
		j.worker, j.assignment, j.number, j.start = s.worker, a.Assignment, a.Number+uint64(i), now
		if !s.worker.ledger.Claim(j.number, now) {
			break // the boss takes back all or nothing
		}
		s.claimed[j.number] = j
		s.waiting = append(s.waiting, sharedJob{j, a.inputs.Pop()})
	}
	s.startIfNeeded()
}

// startIfNeeded needs s.mu.
func (s *sharedJobs) startIfNeeded() {
	if len(s.waiting) > 0 && !s.starting {
		s.starting = true
		go s.run()
	}
}

// find returns the job with the given number, or nil.
func (s *sharedJobs) find(number uint64) *job {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.claimed[number]
}

// next forgets the caller's finished job, which is nil for a new goroutine, and returns
// another if one waits.
func (s *sharedJobs) next(finished *job) (next sharedJob) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if finished == nil {
		s.starting = false
	} else {
		delete(s.claimed, finished.number)
	}
	if len(s.waiting) > 0 {
		next, s.waiting[0] = s.waiting[0], sharedJob{}
		s.waiting = s.waiting[1:]
	}
	s.startIfNeeded()
	// Results are sent together, when no job waits whose result could join them.
	if len(s.waiting) == 0 {
		s.worker.reporter.flushSoon()
	}
	return next
}

// run runs jobs until none waits.
func (s *sharedJobs) run() {
	w := s.worker
	current := s.next(nil)
	// A job is left over only if its handler has called runtime.Goexit.
	defer func() {
		if j := current.job; j != nil {
			w.finish(j, clock.Now(), nil, goexit)
			s.forget(j)
		}
	}()
	var task string
	var handler Handler
	var scratch []byte
	for current.job != nil {
		j := current.job
		if handler == nil || j.assignment.Task != task {
			task, handler = j.assignment.Task, w.handler(j.assignment.Task)
		}
		output, failure := w.call(j, handler, current.input, scratch[:0])
		_, backlog := w.finish(j, clock.Now(), output, failure)
		if backlog >= ledger.OutboxSize/4 {
			w.reporter.flushSoon()
		}
		scratch = output
		current = s.next(j)
	}
}

func (s *sharedJobs) forget(j *job) {
	s.mu.Lock()
	defer s.mu.Unlock()
	delete(s.claimed, j.number)
	s.worker.reporter.flushSoon()
}
