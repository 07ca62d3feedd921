package queue

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/bossworker/bossworker/internal/span"
	pb "github.com/bossworker/bossworker/proto"
)

// Each race is events in the order in which a backend happens to see them, for one job.

const job = 10

var epoch = time.Unix(1_000_000, 0)

func mark(step, starts uint32) Event {
	return Mark{&pb.Run{Id: job, Count: 1, Step: step, Starts: starts}}
}

func end(status pb.Status, generation uint32) Event {
	outcome := new(pb.Outcome)
	if status != pb.Status_STATUS_UNSPECIFIED {
		outcome.Failure = &pb.Failure{Status: status}
	}
	return End{&pb.Run{Id: job, Count: 1, Generation: generation, Starts: 1, Outcome: outcome}}
}

func backOff(step, starts, charged uint32) Event {
	return Defer{ID: job, Due: epoch.Add(time.Hour), Step: step, Starts: starts, Charged: charged}
}

func ids(numbers ...uint64) (set span.Set) {
	for _, id := range numbers {
		set.Add(span.One(id))
	}
	return set
}

// retried stands for a Retry in a script.
type retried struct{ Event }

var (
	ok        = end(pb.Status_STATUS_UNSPECIFIED, 0)
	failure   = end(pb.Status_STATUS_FAILED, 0)
	cancel    = Cancel{pb.Cause_CAUSE_CANCEL}
	early     = Tick{epoch.Add(time.Hour - 1)}
	due       = Tick{epoch.Add(time.Hour)}
	once      = []*pb.Step{{}}
	twice     = []*pb.Step{{Attempts: 2}}
	harmless  = []*pb.Step{{Idempotent: true}}
	chain     = []*pb.Step{{}, {Attempts: 3}}
	safeChain = []*pb.Step{{Idempotent: true}, {Attempts: 2}}
	after12   = &pb.Schedule{After: ids(1, 2).Wire(), Awaited: ids(1, 2).Wire()}
	afterEnd1 = &pb.Schedule{AfterEnd: ids(1).Wire(), Awaited: ids(1).Wire()}
)

func describe(r *pb.Run) string {
	words := []string{strings.ToLower(strings.TrimPrefix(StateOf(r).String(), "STATE_"))}
	switch f := r.Outcome.GetFailure(); {
	case f != nil:
		words = []string{strings.ToLower(strings.TrimPrefix(f.Status.String(), "STATUS_"))}
		if f.Cause != pb.Cause_CAUSE_UNSPECIFIED {
			words = append(words, f.Cause.String())
		}
		if f.Cause == pb.Cause_CAUSE_DEPENDENCY {
			words = append(words, string(f.Message))
		}
	case r.Outcome != nil:
		words = []string{"ok"}
	case r.Leased && !r.Running:
		words = append(words, fmt.Sprintf("leased at step %d with %d charged", FirstStep(r), Charged(r)))
	}
	return strings.Join(words, ", ")
}

func TestRaces(t *testing.T) {
	lost := func(times int, marks func(n uint32) []Event) (events []Event) {
		for n := range uint32(times) {
			events = append(append(append(events, Lease{}), marks(n+1)...), Release{})
		}
		return events
	}
	firstStep := func(n uint32) []Event { return []Event{mark(0, n)} }
	for _, race := range []struct {
		name     string
		steps    []*pb.Step
		schedule *pb.Schedule
		events   []Event
		want     string
	}{
		{"the first result stands", once, nil, []Event{Lease{}, mark(0, 1), ok, failure}, "ok"},
		{"a result overtakes a cancel", once, nil, []Event{Lease{}, mark(0, 1), cancel, ok}, "ok"},
		{"a cancel of a waiting job", once, nil, []Event{cancel, Lease{}}, "skipped, CAUSE_CANCEL"},
		{"a cancelled job is returned", once, nil, []Event{Lease{}, cancel, Release{}}, "skipped, CAUSE_CANCEL"},
		{"a cancel outlives the boss", twice, nil, []Event{Lease{}, mark(0, 1), cancel, Release{}}, "cancelled, CAUSE_CANCEL"},
		{"a cancel crosses a back-off", twice, nil, []Event{Lease{}, mark(0, 1), cancel, backOff(0, 1, 1)}, "cancelled, CAUSE_CANCEL"},
		{"the first cause stands", once, nil, []Event{Lease{}, Cancel{pb.Cause_CAUSE_FAIL_FAST}, cancel, Release{}}, "skipped, CAUSE_FAIL_FAST"},

		{"a lease is lost before the mark", once, nil, []Event{Lease{}, Release{}}, "ready"},
		{"a lease is lost after the mark", once, nil, lost(1, firstStep), "crashed"},
		{"the mark was lowered", once, nil, []Event{Lease{}, mark(0, 1), mark(0, 0), Release{}}, "ready"},
		{"a mark comes after the lease", once, nil, []Event{Lease{}, Release{}, mark(0, 1)}, "ready"},
		{"a lost start costs an attempt", twice, nil, append(lost(1, firstStep), Lease{}), "ready, leased at step 0 with 1 charged"},
		{"unless the job is idempotent", harmless, nil, append(lost(1, firstStep), Lease{}), "ready, leased at step 0 with 0 charged"},
		{"which may lose three leases", harmless, nil, lost(3, firstStep), "ready"},
		{"but not four", harmless, nil, lost(4, firstStep), "crashed"},
		{"a chain may not repeat a step", chain, nil, []Event{Lease{}, mark(0, 1), mark(1, 1), Release{}}, "crashed"},
		{"unless that is idempotent", safeChain, nil, []Event{Lease{}, mark(1, 1), Release{}, Lease{}}, "ready, leased at step 0 with 0 charged"},

		{"a back-off holds", twice, nil, []Event{Lease{}, mark(0, 1), backOff(0, 1, 1), Release{}, early, Lease{}}, "scheduled"},
		{"and is charged once", twice, nil, []Event{Lease{}, mark(0, 1), backOff(0, 1, 1), due, Lease{}, Release{}, Lease{}}, "ready, leased at step 0 with 1 charged"},
		{"even if idempotent", []*pb.Step{{Attempts: 2, Idempotent: true}}, nil, []Event{Lease{}, backOff(0, 1, 1), due, Lease{}}, "ready, leased at step 0 with 1 charged"},
		{"the attempt after it is lost", twice, nil, []Event{Lease{}, backOff(0, 1, 1), due, Lease{}, mark(0, 2), Release{}}, "crashed"},
		{"free attempts stay free", twice, nil, []Event{Lease{}, backOff(0, 5, 0), due, Lease{}, mark(0, 6), Release{}}, "ready"},
		{"a chain goes on where it backed off", chain, nil, []Event{Lease{}, backOff(1, 1, 1), due, Lease{}, mark(1, 2), Release{}, Lease{}}, "ready, leased at step 1 with 2 charged"},

		{"a paused job is not leased", once, nil, []Event{Pause{}, Lease{}}, "paused"},
		{"a running job goes on", once, nil, []Event{Lease{}, mark(0, 1), Pause{}}, "running"},
		{"but not its next attempt", twice, nil, []Event{Lease{}, mark(0, 1), Pause{}, backOff(0, 1, 1), due, Lease{}}, "paused"},
		{"a resume does not hasten it", twice, nil, []Event{Lease{}, backOff(0, 1, 1), Pause{}, Resume{}}, "scheduled"},

		{"a dependency is reported twice", once, after12, []Event{Resolve{OK: ids(1)}, Resolve{OK: ids(1)}, Lease{}}, "blocked"},
		{"a met dependency expires", once, after12, []Event{Resolve{OK: ids(1)}, Resolve{Gone: ids(1)}, Resolve{OK: ids(2)}}, "ready"},
		{"a dependency fails", once, after12, []Event{Pause{}, Resolve{Failed: ids(2, 3)}}, "skipped, CAUSE_DEPENDENCY, job 2 was not ok"},
		{"a dependency is gone unread", once, after12, []Event{Resolve{Gone: ids(1)}}, "skipped, CAUSE_DEPENDENCY, the result of job 1 is gone"},
		{"only its end was awaited", once, afterEnd1, []Event{Resolve{Failed: ids(1)}}, "ready"},

		{"a retry has all its attempts", once, nil, []Event{Lease{}, mark(0, 1), failure, retried{}, Lease{}}, "ready, leased at step 0 with 0 charged"},
		{"a late result is dropped", once, nil, []Event{failure, retried{}, Lease{}, mark(0, 1), backOff(0, 1, 1), ok}, "ready, leased at step 0 with 0 charged"},
		{"the new one stands", once, nil, []Event{failure, retried{}, Lease{}, failure, end(pb.Status_STATUS_UNSPECIFIED, 1)}, "ok"},
		{"a retry waits anew", once, after12, []Event{Resolve{OK: ids(1), Failed: ids(2)}, retried{}, Resolve{OK: ids(2)}}, "blocked"},
		{"a stale failure is dropped", once, after12, []Event{Resolve{Failed: ids(2)}, retried{}, Resolve{Failed: ids(2), Generation: new(uint32)}}, "blocked"},
	} {
		t.Run(race.name, func(t *testing.T) {
			current := &pb.Run{Id: job, Count: 1, Schedule: race.schedule}
			table := &Table{Spec: &pb.Spec{Steps: race.steps}, Runs: []*pb.Run{current}}
			for _, event := range race.events {
				if _, isRetry := event.(retried); isRetry {
					current = Reopen(current, Retry{})
					table.Insert(current)
					continue
				}
				for _, transition := range table.Apply(span.One(job), event) {
					current = transition.To
				}
			}
			current.Spec = table.Spec
			if got := describe(current); got != race.want {
				t.Errorf("got %q, want %q", got, race.want)
			}
		})
	}
}

func TestADeadlineEndsOnlyJobsThatNoBossHolds(t *testing.T) {
	table := &Table{Spec: &pb.Spec{Steps: once, DeadlineNs: epoch.UnixNano()}, Runs: []*pb.Run{{Id: 1, Count: 2}}}
	table.Apply(span.One(1), Lease{})
	transitions := table.Apply(span.All, Tick{epoch})
	if len(transitions) != 1 || transitions[0].To.Id != 2 || describe(transitions[0].To) != "skipped, CAUSE_DEADLINE" {
		t.Errorf("got %v, want only job 2 to end", transitions)
	}
}

func TestAChainThatBeginsAgainKeepsItsCount(t *testing.T) {
	spec := &pb.Spec{Steps: safeChain}
	table := &Table{Spec: spec, Runs: []*pb.Run{{Id: job, Count: 1}}}
	leases := 0
	for ; len(table.Runs) > 0 && leases < 10; leases++ {
		leased := table.Apply(span.All, Lease{})[0].To
		table.Apply(span.All, Mark{NewMark(leased, span.One(job), 1, 1, epoch)})
		table.Apply(span.All, Release{})
	}
	if leases != 2 {
		t.Errorf("a step with 2 attempts was started under %d leases", leases)
	}
}
