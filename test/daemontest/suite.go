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

// Run runs the tests. Serve starts a daemon with an empty queue that lasts as long
// as its test, and returns the socket.
func Run(t *testing.T, serve func(*testing.T, client.Config) (socket string)) {
	for name, test := range map[string]struct {
		workers int
		run     func(t *testing.T, socket string, pool *client.Pool, s Stage)
	}{
		"JobsOutliveTheirSubmitter":        {2, jobsOutliveTheirSubmitter},
		"ManyTinyJobs":                     {2, manyTinyJobs},
		"ManySubmittersAtOnce":             {2, manySubmittersAtOnce},
		"EachKindOfEnd":                    {2, eachKindOfEnd},
		"Key":                              {1, key},
		"Refusals":                         {1, refusals},
		"Cancel":                           {1, cancel},
		"Priorities":                       {1, priorities},
		"Listing":                          {1, listing},
		"Output":                           {1, output},
		"LargeValues":                      {1, largeValues},
		"SubmittersTakeTurns":              {1, submittersTakeTurns},
		"LimitHoldsUpNoOtherTask":          {2, limitHoldsUpNoOtherTask},
		"CloseTouchesOnlyItsOwnJobs":       {2, closeTouchesOnlyItsOwnJobs},
		"EndlessGuestHoldsUpNobody":        {1, endlessGuestHoldsUpNobody},
		"GuestThatStopsReadingHoldsUpNone": {1, guestThatStopsReading},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			s, socket := NewStage(t), serve(t, client.Config{Workers: test.workers})
			test.run(t, socket, Dial(t, socket), s)
		})
	}
}

func jobsOutliveTheirSubmitter(t *testing.T, socket string, pool *client.Pool, s Stage) {
	before := time.Now()
	ids, err := Act.Enqueue(t.Context(), pool, client.Filing{Label: "a \xff label"}, s.Gated("a"))
	Must(t, err)
	Must(t, pool.Close())
	s.AwaitStarts(1)
	s.Open()
	other := Dial(t, socket)
	r, err := Act.Await(t.Context(), other, ids[0])
	Must(t, errors.Join(err, r.Err))
	Equal(t, "result", []any{r.In.Name, r.Out, r.Attempts}, "[a a 1]")
	record := Find(t, other, client.Query{IDs: ids})[0]
	Equal(t, "record", []any{record.Task, record.Label, record.State}, "[daemontest.act a \xff label ended]")
	if early := before.Add(-time.Second); record.Submitted.Before(early) || r.Start.Before(early) || r.Duration <= 0 || r.Start.After(time.Now()) {
		t.Errorf("submitted at %v, it started at %v and took %v", record.Submitted, r.Start, r.Duration)
	}
}

func manyTinyJobs(t *testing.T, _ string, pool *client.Pool, _ Stage) {
	inputs := make([]int, 5000)
	for i := range inputs {
		inputs[i] = i
	}
	ids := Enqueue(t, pool, Double, inputs...)
	seen := map[client.JobID]bool{}
	for _, record := range Find(t, pool, client.Query{IDs: ids, Wait: true, Values: true}) {
		if r := Double.Result(record); r.Err != nil || ids[r.In] != record.ID || r.Out != 2*r.In || seen[record.ID] {
			t.Fatalf("job %d has the result %+v", record.ID, r)
		}
		seen[record.ID] = true
	}
	Equal(t, "results", len(seen), "5000")
	testproc.Until(t, "the counts", func() bool {
		status := Status(t, pool)
		return fmt.Sprint(status.Queued, status.Running, status.Kept) == "0 0 map[ok:5000]"
	})
}

func manySubmittersAtOnce(t *testing.T, _ string, pool *client.Pool, _ Stage) {
	var inputs sync.Map
	var wg sync.WaitGroup
	for g := range 30 {
		wg.Go(func() {
			for n := g * 100; n < g*100+20; n += 2 {
				ids, err := Double.With(client.Options{Priority: g % 2}).Enqueue(t.Context(), pool, client.Filing{}, n, n+1)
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
	records := Find(t, pool, client.Query{Wait: true, Values: true})
	for _, record := range records {
		n, _ := inputs.Load(record.ID)
		Equal(t, "the input behind an id", Double.Result(record).Out/2, fmt.Sprint(n))
	}
	Equal(t, "jobs", len(records), "600")
}

func eachKindOfEnd(t *testing.T, _ string, pool *client.Pool, s Stage) {
	ids := slices.Concat(
		Enqueue(t, pool, Act, Part{Name: "out", Vice: "fail"}, Part{Vice: "kill"}),
		Enqueue(t, pool, Act.With(client.Options{Timeout: 50 * time.Millisecond}), s.Gated("slow")),
		Enqueue(t, pool, Act.With(client.Options{Attempts: 3}), Part{Vice: "kill", Until: 2}, Part{Vice: "fail"}),
		Enqueue(t, pool, client.Then(Double, Double), 5))
	Equal(t, "fates", Fates(t, pool, ids...), "failed/1 crashed/1 timeout/1 ok/2 failed/3 ok/1")
	failed, err := Act.Await(t.Context(), pool, ids[0])
	Must(t, err)
	Equal(t, "a failure with its output", []any{failed.Out, failed.Err}, "[out daemontest.act: no luck]")
	chained, err := Double.Await(t.Context(), pool, ids[5])
	Must(t, err)
	Equal(t, "a chain's output", chained.Out, "20")
}

func key(t *testing.T, socket string, pool *client.Pool, s Stage) {
	submit := func(pool *client.Pool, key string) []client.JobID {
		ids, err := Act.Enqueue(t.Context(), pool, client.Filing{Key: key}, s.Part(key), s.Part(key))
		Must(t, err)
		return ids
	}
	first := submit(pool, "k")
	Equal(t, "ids of a repeat", submit(Dial(t, socket), "k"), fmt.Sprint(first))
	Fates(t, pool, first...)
	Equal(t, "ids of a repeat after the end", submit(pool, "k"), fmt.Sprint(first))
	Fates(t, pool, submit(pool, "other")...)
	Equal(t, "starts", s.Starts(), "[k k other other]")
}

func refusals(t *testing.T, _ string, pool *client.Pool, s Stage) {
	_, err := client.Remote[int, int]("missing").Enqueue(t.Context(), pool, client.Filing{}, 1)
	Refused(t, err, "daemontest.double")
	Equal(t, "it is an unknown task", errors.Is(err, client.ErrUnknownTask), "true")
	_, err = Double.Enqueue(t.Context(), pool, client.Filing{Key: strings.Repeat("k", 2000)}, 1)
	Refused(t, err, "a key may have 1024 bytes")
	_, err = Double.With(client.Options{FailFast: true}).Enqueue(t.Context(), pool, client.Filing{}, 1)
	Refused(t, err, "FailFast")
	Refused(t, pool.Resize(3), "where it is started")

	id := Enqueue(t, pool, Act, s.Gated("a"))[0]
	for _, unknown := range []client.JobID{0, id + 1000, 1<<64 - 1} {
		_, err = Act.Await(t.Context(), pool, unknown)
		Equal(t, "both are unknown jobs", errors.Is(err, client.ErrUnknownJob) && errors.Is(pool.Cancel(t.Context(), id, unknown), client.ErrUnknownJob), "true")
	}
	impatient, stop := context.WithTimeout(t.Context(), 20*time.Millisecond)
	defer stop()
	_, err = Act.Await(impatient, pool, id)
	Equal(t, "the end of the waiting", errors.Is(err, context.DeadlineExceeded), "true")
	s.Open()
	Equal(t, "the job beside the unknown one", Fates(t, pool, id), "ok/1")
}

func cancel(t *testing.T, _ string, pool *client.Pool, s Stage) {
	ids := Enqueue(t, pool, Act, s.Gated("running"), s.Part("before"), s.Part("queued"), s.Part("after"))
	s.AwaitStarts(1)
	Must(t, pool.Cancel(t.Context(), ids[2]))
	Equal(t, "state when Cancel returns", Find(t, pool, client.Query{IDs: ids[2:3]})[0].State, "ended")
	Must(t, pool.Cancel(t.Context(), ids[0]))
	Equal(t, "fates", Fates(t, pool, ids...), "cancelled/1 ok/1 skipped/0 ok/1")
	Must(t, pool.Cancel(t.Context(), ids...))
	Equal(t, "fates after cancelling again", Fates(t, pool, ids...), "cancelled/1 ok/1 skipped/0 ok/1")
	Equal(t, "starts", s.Starts(), "[running before after]")
}

func priorities(t *testing.T, _ string, pool *client.Pool, s Stage) {
	Enqueue(t, pool, Act, s.Gated("first"))
	s.AwaitStarts(1)
	for i, priority := range []int{-1, 0, 0, 5, 9} {
		Enqueue(t, pool, Act.With(client.Options{Priority: priority}), s.Part(fmt.Sprint(priority, "/", i)))
	}
	s.Open()
	Fates(t, pool)
	Equal(t, "order", s.Starts(), "[first 9/4 5/3 0/1 0/2 -1/0]")
}

func listing(t *testing.T, _ string, pool *client.Pool, s Stage) {
	ids, err := Act.Enqueue(t.Context(), pool, client.Filing{Private: true}, s.Part("a"), s.Gated("b"), s.Part("c"), s.Part("d"))
	Must(t, err)
	s.AwaitStarts(2)
	Fates(t, pool, ids[0])
	list := func(q client.Query) (states []string) {
		for _, r := range Find(t, pool, q) {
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
	status := Status(t, pool)
	Equal(t, "status", []any{status.Queued, status.Running, status.Kept, len(status.Workers), status.Clients}, "[2 1 map[ok:1] 1 1]")
}

func output(t *testing.T, _ string, pool *client.Pool, s Stage) {
	p := s.Gated("a")
	p.Say, p.Times, p.Mutter = "\xff0123456789", 100_000, "done"
	want := strings.Repeat(p.Say, p.Times)
	ids := Enqueue(t, pool, Act, p, Part{}, Part{Say: "last", Vice: "kill"})
	var text strings.Builder
	Find(t, pool, client.Query{IDs: ids[:1], Wait: true, Live: true, OnOutput: func(piece client.Piece) {
		Equal(t, "offset", piece.Offset, fmt.Sprint(text.Len()))
		Equal(t, "on stderr", piece.Stderr, fmt.Sprint(text.Len() >= len(want)))
		if text.Write(piece.Data); text.Len() == len(want) {
			s.Open() // so the job cannot end unless its output comes first
		}
	}})
	Equal(t, "followed output", text.String(), want+"done")

	Fates(t, pool, ids...)
	text.Reset()
	for r, err := range pool.Find(t.Context(), client.Query{OnOutput: func(piece client.Piece) { text.Write(piece.Data) }}) {
		Must(t, err)
		fmt.Fprintf(&text, "<%d>", r.ID-ids[0])
	}
	Equal(t, "kept output", text.String(), want+"done<0><1>last<2>")
}

func largeValues(t *testing.T, _ string, pool *client.Pool, _ Stage) {
	name := strings.Repeat("0123456789", 500_000)
	ids := Enqueue(t, pool, Act, Part{Name: "small"}, Part{Name: name}, Part{})
	r, err := Act.Await(t.Context(), pool, ids[1])
	Must(t, errors.Join(err, r.Err))
	Equal(t, "both ways", r.In.Name == name && r.Out == name, "true")
}

func submittersTakeTurns(t *testing.T, socket string, pool *client.Pool, s Stage) {
	many := slices.Repeat([]Part{s.Part("many")}, 5000)
	many[0] = s.Gated("first")
	Enqueue(t, pool, Act, many...)
	s.AwaitStarts(1)
	id := Enqueue(t, Dial(t, socket), Act, s.Part("one"))[0]
	s.Open()
	Fates(t, pool, id)
	if at := slices.Index(s.Starts(), "one"); at > 1500 {
		t.Errorf("the second client's job started after %d of the first's", at)
	}
}

func limitHoldsUpNoOtherTask(t *testing.T, _ string, pool *client.Pool, s Stage) {
	ids := Enqueue(t, pool, Act.With(client.Options{Concurrency: 1}), slices.Repeat([]Part{s.Gated("limited")}, 20)...)
	s.AwaitStarts(1)
	Fates(t, pool, Enqueue(t, pool, Double, make([]int, 50)...)...)
	Equal(t, "starts", s.Starts(), "[limited]")
	s.Open()
	Equal(t, "fates", Fates(t, pool, ids...)+" ", strings.Repeat("ok/1 ", 20))
}
