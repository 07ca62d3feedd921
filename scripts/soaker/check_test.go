package main

import (
	"slices"
	"testing"
	"time"

	"github.com/bossworker/bossworker/client"
)

// A story is a made-up history of a call of two jobs, told to a checker.
type story struct {
	*checker
	call *call
	a, b *Job
}

const someWorker = 1 << 30 // no process has this id

func (s story) run(j *Job) {
	s.record[j.ID].start(0, someWorker, someWorker, 0)
	s.record[j.ID].end()
}

func (s story) ends(j *Job, status client.Status, attempts int, message string) {
	answer := j.answer(0)
	s.result(s.call, j, outcome{status: status, attempts: attempts, message: message, answer: &answer, prompt: true, expected: message == "as asked"})
}

func (s story) succeeds(j *Job) {
	s.run(j)
	s.ends(j, client.StatusOK, 1, "")
}

func (s story) crashes(j *Job, message string) {
	s.run(j)
	s.ends(j, client.StatusCrashed, 1, message)
}

// hangs has job a start so long ago, under a timeout of a second.
func (s story) hangs(ago time.Duration) {
	s.call.options.Timeout, s.a.Act = time.Second, hang
	s.record[0].start(0, someWorker, someWorker, 0)
	s.record[0].began.Store(uint32(now()) - uint32(ago.Milliseconds()))
}

// Each story ends job a, and job b then succeeds unless the story has ended that too.
var stories = []struct {
	name   string
	broken []int
	tell   func(story)
}{
	{"all is well", nil, func(s story) { s.succeeds(s.a) }},
	{"a result is lost", []int{1}, func(s story) { s.run(s.a) }},
	{"a reader leaves", nil, func(s story) { s.expectNoResults(s.call.jobs[:1]) }},
	{"a result is doubled", []int{1}, func(s story) { s.succeeds(s.a); s.ends(s.a, client.StatusOK, 1, "") }},
	{"ok without a start", []int{1}, func(s story) { s.ends(s.a, client.StatusOK, 1, "") }},
	{"a failure is called ok", []int{1}, func(s story) { s.a.Act = fail; s.succeeds(s.a) }},
	{"another job's answer", []int{1}, func(s story) {
		s.run(s.a)
		answer := s.b.answer(0)
		s.result(s.call, s.a, outcome{answer: &answer, attempts: 1})
	}},
	{"attempts are left unused", []int{1}, func(s story) {
		s.call.options.Attempts, s.a.Act = 2, fail
		s.run(s.a)
		s.ends(s.a, client.StatusFailed, 1, s.a.errorText())
	}},
	{"output is garbled", []int{1}, func(s story) {
		s.a.OutputSize = 4
		s.checkOutput(s.call, s.a, 1, []byte("oops"))
		s.succeeds(s.a)
	}},
	{"a second start", []int{2}, func(s story) { s.run(s.a); s.succeeds(s.a) }},
	{"a second start that is owned up to", []int{2, 2}, func(s story) { s.run(s.a); s.run(s.a); s.ends(s.a, client.StatusOK, 2, "") }},
	{"an allowed second start", nil, func(s story) {
		s.call.options.Attempts = 2
		s.run(s.a)
		s.run(s.a)
		s.ends(s.a, client.StatusOK, 2, "")
	}},
	{"a skipped job starts later", []int{2}, func(s story) { s.ends(s.a, client.StatusSkipped, 0, "as asked"); s.run(s.a) }},
	{"a kill costs its job", nil, func(s story) { s.killing(someWorker); s.crashes(s.a, "SIGKILL") }},
	{"a kill costs two", []int{3}, func(s story) { s.killing(someWorker); s.crashes(s.a, "SIGKILL"); s.crashes(s.b, "SIGKILL") }},
	{"a kill costs two that share", nil, func(s story) {
		s.call.options.PerWorker = 2
		s.killing(someWorker)
		s.crashes(s.a, "SIGKILL")
		s.crashes(s.b, "SIGKILL")
	}},
	{"a kill of another worker", []int{3}, func(s story) { s.killing(someWorker + 1); s.crashes(s.a, "SIGKILL") }},
	{"a job that never ran is blamed", []int{3}, func(s story) { s.ends(s.a, client.StatusCrashed, 1, "SIGKILL") }},
	{"a crash has no cause", []int{3}, func(s story) { s.killing(someWorker); s.crashes(s.a, "gone") }},
	{"another job's exit", []int{3}, func(s story) { s.crashes(s.a, "exit status 7") }},
	{"output is lost", []int{3}, func(s story) {
		s.a.OutputSize = 4
		s.checkOutput(s.call, s.a, 1, noise(s.a.ID, 3))
		s.succeeds(s.a)
	}},
	{"a timeout", nil, func(s story) { s.hangs(time.Second); s.ends(s.a, client.StatusTimeout, 1, "") }},
	{"a late timeout", []int{4}, func(s story) { s.hangs(time.Hour); s.ends(s.a, client.StatusTimeout, 1, "") }},
	{"waiting is timed", []int{4}, func(s story) {
		s.hangs(time.Second)
		s.call.options.Timeout = time.Minute
		s.record[0].free.Store(uint32(now()))
		s.ends(s.a, client.StatusTimeout, 1, "")
	}},
	{"a timeout stops nothing", []int{4}, func(s story) {
		s.hangs(0)
		s.slack, s.alive = 0, func(identity) bool { return true }
		s.ends(s.a, client.StatusCancelled, 1, "as asked")
	}},
	{"a retry meets its earlier attempt", []int{4}, func(s story) { s.record[0].overlapped.Store(true); s.succeeds(s.a) }},
	{"a cancel that nobody asked for", []int{5}, func(s story) { s.ends(s.a, client.StatusCancelled, 1, "") }},
	{"finished results are dropped", []int{5}, func(s story) {
		s.run(s.a)
		s.run(s.b)
		s.call.stoppedAt.Store(uint32(now()) + 10)
		s.ends(s.a, client.StatusCancelled, 1, "as asked")
		s.ends(s.b, client.StatusCancelled, 1, "as asked")
	}},
	{"a key has two holders", []int{limitPassed}, func(s story) { s.record[0].crowded.Store(true); s.succeeds(s.a) }},
	{"a back-off is cut short", []int{limitPassed}, func(s story) {
		s.call.options.Attempts, s.a.Act = 2, postpone
		s.submitted(s.call, s.a)
		s.record[0].owed = 1
		s.run(s.a)
		s.run(s.a)
		s.ends(s.a, client.StatusFailed, 2, s.a.errorText())
	}},
	{"output is dropped, and that is said", nil, func(s story) {
		s.a.OutputSize = 4
		s.call.noteGap(s.a)
		s.succeeds(s.a)
	}},
	{"memory comes and goes", nil, func(s story) { s.growsTo(usage{memory: 200}, usage{memory: 20}) }},
	{"memory grows", []int{8}, func(s story) { s.growsTo(usage{memory: 80}, usage{memory: 90}) }},
	{"shared memory grows", []int{8}, func(s story) { s.growsTo(usage{shared: 80}) }},
	{"files grow", []int{8}, func(s story) { s.growsTo(usage{disk: 80}) }},
	{"descriptors grow", []int{8}, func(s story) { s.growsTo(usage{descriptors: 21}) }},
	{"an idle daemon keeps its memory", []int{8}, func(s story) {
		s.succeeds(s.a)
		s.slack = 0
		s.requireIdleMemory(func() usage { return usage{memory: 1 << 20} })
	}},
	{"a ceiling is passed", []int{8}, func(s story) {
		s.succeeds(s.a)
		s.requireBelowCeiling("worker", usage{memory: 1 << 20})
	}},
}

func (s story) growsTo(late ...usage) {
	s.succeeds(s.a)
	s.requireFlat("boss", []usage{{10, 10, 10, 10}}, late)
}

func TestChecker(t *testing.T) {
	for _, test := range stories {
		t.Run(test.name, func(t *testing.T) {
			c := &call{steps: 1, jobs: []Job{{ID: 0, Reply: 8}, {ID: 1, Reply: 8}}, began: now() - 3_600_000}
			s := story{newChecker(make(record, 2), time.Minute), c, &c.jobs[0], &c.jobs[1]}
			s.submitted(c, s.a)
			s.submitted(c, s.b)
			test.tell(s)
			if s.record[1].owed > 0 {
				s.succeeds(s.b)
			}
			s.audit(0, 2)
			var broken []int
			for _, v := range s.violationsSoFar() {
				broken = append(broken, v.promise)
			}
			if !slices.Equal(broken, test.broken) {
				t.Errorf("want promises %v broken, got %v", test.broken, s.violationsSoFar())
			}
		})
	}
}
