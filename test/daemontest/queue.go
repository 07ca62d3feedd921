package daemontest

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/bossworker/bossworker/client"
	"github.com/bossworker/bossworker/test/testproc"
)

func jobsOutliveTheirSubmitter(t *testing.T, f *fixture) {
	before := time.Now()
	submitter := Dial(t, f.socket)
	ids, err := Act.Enqueue(t.Context(), submitter, client.Filing{Label: "a \xff label"}, f.jobs.Gated("a"))
	Must(t, err)
	Must(t, submitter.Close())
	f.jobs.AwaitStarts(1)
	f.jobs.Open()
	r, err := Act.Await(t.Context(), f.pool, ids[0])
	Must(t, errors.Join(err, r.Err))
	Equal(t, "result", []any{r.In.Name, r.Out, r.Attempts}, "[a a 1]")
	record := Find(t, f.pool, client.Query{IDs: ids})[0]
	Equal(t, "record", []any{record.Task, record.Label, record.State}, "[daemontest.act a \xff label ended]")
	if early := before.Add(-time.Second); record.Submitted.Before(early) || r.Start.Before(early) || r.Duration <= 0 || r.Start.After(time.Now()) {
		t.Errorf("submitted at %v, it started at %v and took %v", record.Submitted, r.Start, r.Duration)
	}
}

func manyTinyJobs(t *testing.T, f *fixture) {
	inputs := make([]int, 5000)
	for i := range inputs {
		inputs[i] = i
	}
	ids := Enqueue(t, f.pool, Double, inputs...)
	seen := map[client.JobID]bool{}
	for _, record := range Find(t, f.pool, client.Query{IDs: ids, Wait: true, Values: true}) {
		if r := Double.Result(record); r.Err != nil || ids[r.In] != record.ID || r.Out != 2*r.In || seen[record.ID] {
			t.Fatalf("job %d has the result %+v", record.ID, r)
		}
		seen[record.ID] = true
	}
	Equal(t, "results", len(seen), "5000")
	testproc.Until(t, "the counts", func() bool {
		status := Status(t, f.pool)
		return fmt.Sprint(status.Queued, status.Running, status.Kept) == "0 0 map[ok:5000]"
	})
}

func manySubmittersAtOnce(t *testing.T, f *fixture) {
	var inputs sync.Map
	var wg sync.WaitGroup
	for g := range 30 {
		wg.Go(func() {
			for n := g * 100; n < g*100+20; n += 2 {
				ids, err := Double.With(client.Options{Priority: g % 2}).Enqueue(t.Context(), f.pool, client.Filing{}, n, n+1)
				if err != nil {
					t.Error(err)
				}
				for i, id := range ids {
					inputs.Store(id, n+i)
				}
			}
		})
	}
	wg.Wait()
	records := Find(t, f.pool, client.Query{Wait: true, Values: true})
	for _, record := range records {
		n, _ := inputs.Load(record.ID)
		Equal(t, "the input behind an id", Double.Result(record).Out/2, fmt.Sprint(n))
	}
	Equal(t, "jobs", len(records), "600")
}

func eachKindOfEnd(t *testing.T, f *fixture) {
	ids := slices.Concat(
		Enqueue(t, f.pool, Act, Script{Name: "out", Fault: "fail"}, Script{Fault: "kill"}),
		Enqueue(t, f.pool, Act.With(client.Options{Timeout: 50 * time.Millisecond}), f.jobs.Gated("slow")),
		Enqueue(t, f.pool, Act.With(client.Options{Attempts: 3}), Script{Fault: "kill", Until: 2}, Script{Fault: "fail"}),
		Enqueue(t, f.pool, client.Then(Double, Double), 5))
	Equal(t, "outcomes", Outcomes(t, f.pool, ids...), "failed/1 crashed/1 timeout/1 ok/2 failed/3 ok/1")
	failed, err := Act.Await(t.Context(), f.pool, ids[0])
	Must(t, err)
	Equal(t, "a failure with its output", []any{failed.Out, failed.Err}, "[out daemontest.act: no luck]")
	chained, err := Double.Await(t.Context(), f.pool, ids[5])
	Must(t, err)
	Equal(t, "a chain's output", chained.Out, "20")
}

func key(t *testing.T, f *fixture) {
	submit := func(pool *client.Pool, key string) []client.JobID {
		ids, err := Act.Enqueue(t.Context(), pool, client.Filing{Key: key}, f.jobs.Job(key), f.jobs.Job(key))
		Must(t, err)
		return ids
	}
	first := submit(f.pool, "k")
	Equal(t, "ids of a repeat", submit(Dial(t, f.socket), "k"), fmt.Sprint(first))
	Outcomes(t, f.pool, first...)
	Equal(t, "ids of a repeat after the end", submit(f.pool, "k"), fmt.Sprint(first))
	Outcomes(t, f.pool, submit(f.pool, "other")...)
	Equal(t, "starts", f.jobs.Starts(), "[k k other other]")
}

func refusals(t *testing.T, f *fixture) {
	_, err := client.Remote[int, int]("missing").Enqueue(t.Context(), f.pool, client.Filing{}, 1)
	Refused(t, err, "daemontest.double")
	Equal(t, "it is an unknown task", errors.Is(err, client.ErrUnknownTask), "true")
	_, err = Double.Enqueue(t.Context(), f.pool, client.Filing{Key: strings.Repeat("k", 2000)}, 1)
	Refused(t, err, "a key may have 1024 bytes")
	_, err = Double.With(client.Options{FailFast: true}).Enqueue(t.Context(), f.pool, client.Filing{}, 1)
	Refused(t, err, "FailFast")

	id := Enqueue(t, f.pool, Act, f.jobs.Gated("a"))[0]
	for _, unknown := range []client.JobID{0, id + 1000, 1<<64 - 1} {
		_, err = Act.Await(t.Context(), f.pool, unknown)
		Equal(t, "both are unknown jobs", errors.Is(err, client.ErrUnknownJob) && errors.Is(f.pool.Cancel(t.Context(), id, unknown), client.ErrUnknownJob), "true")
	}
	impatient, stop := context.WithTimeout(t.Context(), 20*time.Millisecond)
	defer stop()
	_, err = Act.Await(impatient, f.pool, id)
	Equal(t, "the end of the waiting", errors.Is(err, context.DeadlineExceeded), "true")
	f.jobs.Open()
	Equal(t, "the job beside the unknown one", Outcomes(t, f.pool, id), "ok/1")
}

func cancel(t *testing.T, f *fixture) {
	ids := Enqueue(t, f.pool, Act, f.jobs.Gated("running"), f.jobs.Job("before"), f.jobs.Job("queued"), f.jobs.Job("after"))
	f.jobs.AwaitStarts(1)
	Must(t, f.pool.Cancel(t.Context(), ids[2]))
	Equal(t, "state when Cancel returns", Find(t, f.pool, client.Query{IDs: ids[2:3]})[0].State, "ended")
	Must(t, f.pool.Cancel(t.Context(), ids[0]))
	Equal(t, "outcomes", Outcomes(t, f.pool, ids...), "cancelled/1 ok/1 skipped/0 ok/1")
	Must(t, f.pool.Cancel(t.Context(), ids...))
	Equal(t, "outcomes after cancelling again", Outcomes(t, f.pool, ids...), "cancelled/1 ok/1 skipped/0 ok/1")
	Equal(t, "starts", f.jobs.Starts(), "[running before after]")
}

func priorities(t *testing.T, f *fixture) {
	Enqueue(t, f.pool, Act, f.jobs.Gated("first"))
	f.jobs.AwaitStarts(1)
	for i, priority := range []int{-1, 0, 0, 5, 9} {
		Enqueue(t, f.pool, Act.With(client.Options{Priority: priority}), f.jobs.Job(fmt.Sprint(priority, "/", i)))
	}
	f.jobs.Open()
	Outcomes(t, f.pool)
	Equal(t, "order", f.jobs.Starts(), "[first 9/4 5/3 0/1 0/2 -1/0]")
}

func listing(t *testing.T, f *fixture) {
	ids, err := Act.Enqueue(t.Context(), f.pool, client.Filing{Private: true}, f.jobs.Job("a"), f.jobs.Gated("b"), f.jobs.Job("c"), f.jobs.Job("d"))
	Must(t, err)
	f.jobs.AwaitStarts(2)
	Outcomes(t, f.pool, ids[0])
	list := func(q client.Query) (states []string) {
		for _, r := range Find(t, f.pool, q) {
			states = append(states, fmt.Sprint(r.ID-ids[0], Act.Result(r).In.Name, ":", r.State))
		}
		return states
	}
	// The third job may have been sent ahead of the second, and not yet taken back.
	testproc.Until(t, "the list", func() bool {
		return fmt.Sprint(list(client.Query{Values: true})) == "[0:ended 1:running 2:queued 3:queued]"
	})
	Equal(t, "unfinished", list(client.Query{Unfinished: true}), "[1:running 2:queued 3:queued]")
	Equal(t, "newest", list(client.Query{Newest: 2}), "[2:queued 3:queued]")
	Equal(t, "by id", list(client.Query{IDs: []client.JobID{ids[3], ids[0], ids[3]}}), "[0:ended 3:queued]")
	status := Status(t, f.pool)
	Equal(t, "status", []any{status.Queued, status.Running, status.Kept, len(status.Workers)}, "[2 1 map[ok:1] 1]")
}

func output(t *testing.T, f *fixture) {
	p := f.jobs.Gated("a")
	p.Say, p.Times, p.Stderr = strings.Repeat("\xff0123456789", 20), 5000, "done"
	want := strings.Repeat(p.Say, p.Times)
	ids := Enqueue(t, f.pool, Act, p, Script{}, Script{Say: "last", Fault: "kill"})
	var text strings.Builder
	Find(t, f.pool, client.Query{IDs: ids[:1], Wait: true, Live: true, OnOutput: func(piece client.Piece) {
		Equal(t, "offset", piece.Offset, fmt.Sprint(text.Len()))
		Equal(t, "on stderr", piece.Stderr, fmt.Sprint(text.Len() >= len(want)))
		text.Write(piece.Data)
		if text.Len() == len(want) {
			f.jobs.Open() // so the job cannot end unless its output comes first
		}
	}})
	Equal(t, "followed output", text.String(), want+"done")

	Outcomes(t, f.pool, ids...)
	text.Reset()
	for r, err := range f.pool.Find(t.Context(), client.Query{OnOutput: func(piece client.Piece) { text.Write(piece.Data) }}) {
		Must(t, err)
		fmt.Fprintf(&text, "<%d>", r.ID-ids[0])
	}
	Equal(t, "kept output", text.String(), want+"done<0><1>last<2>")
}

func largeValues(t *testing.T, f *fixture) {
	name := strings.Repeat("0123456789", 500_000)
	ids := Enqueue(t, f.pool, Act, Script{Name: "small"}, Script{Name: name}, Script{})
	r, err := Act.Await(t.Context(), f.pool, ids[1])
	Must(t, errors.Join(err, r.Err))
	Equal(t, "both ways", r.In.Name == name && r.Out == name, "true")
}

func submittersTakeTurns(t *testing.T, f *fixture) {
	many := slices.Repeat([]Script{f.jobs.Job("many")}, 5000)
	many[0] = f.jobs.Gated("first")
	Enqueue(t, f.pool, Act, many...)
	f.jobs.AwaitStarts(1)
	id := Enqueue(t, Dial(t, f.socket), Act, f.jobs.Job("one"))[0]
	f.jobs.Open()
	Outcomes(t, f.pool, id)
	if at := slices.Index(f.jobs.Starts(), "one"); at > 1500 {
		t.Errorf("the second client's job started after %d of the first's", at)
	}
}

func limitHoldsUpNoOtherTask(t *testing.T, f *fixture) {
	ids := Enqueue(t, f.pool, Act.With(client.Options{Concurrency: 1}), slices.Repeat([]Script{f.jobs.Gated("limited")}, 20)...)
	f.jobs.AwaitStarts(1)
	Outcomes(t, f.pool, Enqueue(t, f.pool, Double, make([]int, 50)...)...)
	Equal(t, "starts", f.jobs.Starts(), "[limited]")
	f.jobs.Open()
	Equal(t, "outcomes", Outcomes(t, f.pool, ids...)+" ", strings.Repeat("ok/1 ", 20))
}
