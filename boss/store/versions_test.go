package store_test

import (
	"bytes"
	"compress/gzip"
	"context"
	"errors"
	"flag"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/bossworker/bossworker/boss/store"
	"github.com/bossworker/bossworker/client"
	. "github.com/bossworker/bossworker/test/daemontest" //nolint:revive // these tests are written in its words
	"github.com/bossworker/bossworker/test/testproc"
)

// The states in testdata were written by the release that introduced their format, and
// must open in every later one. Their jobs are of this task, which must not change.
// TestWriteSample wrote each; for version 1 it was copied into commit f42f4fa. Then
// queue.db was gzipped, and the zeros were cut off the end of the journal.
var sampleTask = client.Define("sample", func(ctx context.Context, in map[string]string) (string, error) {
	job := client.Job(ctx)
	fmt.Fprint(job.Stdout, in["say"])
	switch {
	case in["do"] == "fail" && job.Attempt == 1:
		return "", client.RetryAfter(errors.New("no luck"), 200*365*24*time.Hour)
	case in["do"] == "wait" && job.Attempt == 1:
		<-ctx.Done()
	}
	return in["say"], ctx.Err()
})

type sampleInput = map[string]string

var sampleDir = flag.String("sample", "", "write a state in the current format to this directory, for a later version's tests")

func TestWriteSample(t *testing.T) {
	if *sampleDir == "" {
		t.Skip("run with -sample DIR")
	}
	h := newFixture(t, 2)
	h.Dir, h.OneByOne = *sampleDir, []string{"sample"}
	pool := h.serve()
	enqueue := func(filing client.Filing, attempts int, inputs ...sampleInput) []client.JobID {
		ids, err := sampleTask.With(client.Options{Attempts: attempts}).Enqueue(t.Context(), pool, filing, inputs...)
		Must(t, err)
		return ids
	}
	Outcomes(t, pool, enqueue(client.Filing{Key: "key", Label: "label"}, 1, sampleInput{"say": "done"}, sampleInput{"do": "fail"})...)
	enqueue(client.Filing{}, 1, sampleInput{"do": "wait"})
	enqueue(client.Filing{}, 2, sampleInput{"do": "wait"})
	testproc.Until(t, "two marks", func() bool { return Status(t, pool).Running == 2 })
	enqueue(client.Filing{Private: true}, 1, sampleInput{"say": "private"})
	enqueue(client.Filing{}, 1, sampleInput{"say": "queued"}, sampleInput{"say": "last"})
	// Version 1 ends here.
	enqueue(client.Filing{NotBefore: time.Now().AddDate(200, 0, 0), Label: "later"}, 1, sampleInput{})
	enqueue(client.Filing{After: []client.JobID{4}, Secret: sampleInput{"say": "secret"}}, 1, sampleInput{})
	_, err := pool.PauseJobs(t.Context(), client.Selection{IDs: enqueue(client.Filing{}, 1, sampleInput{})})
	Must(t, err)
	killBoss(t, pool)
}

func withSample(t *testing.T, version int) *fixture {
	h := newFixture(t, 1)
	h.Keep = 200 * 365 * 24 * time.Hour
	Must(t, os.CopyFS(h.Dir, os.DirFS(filepath.Join("testdata", fmt.Sprint("version", version)))))
	packed, err := gzip.NewReader(bytes.NewReader(read(t, h.file()+".gz")))
	Must(t, err)
	data, err := io.ReadAll(packed)
	Must(t, errors.Join(err, os.WriteFile(h.file(), data, 0o600)))
	return h
}

// checkSample checks the jobs that every version's sample has.
func checkSample(t *testing.T, pool *client.Pool) {
	Equal(t, "outcomes", Outcomes(t, pool, 1, 2, 3, 4, 5, 6, 7), "ok/1 failed/1 crashed/1 ok/2 ok/1 ok/1 ok/1")
	records := Find(t, pool, client.Query{Values: true})
	Equal(t, "the first", []any{records[0].Label, sampleTask.Result(records[0]).Out, outputOf(t, pool, 1)}, "[label done done]")
	Equal(t, "the private one, and the last", []string{sampleTask.Result(records[4]).Out, sampleTask.Result(records[6]).Out}, "[private last]")
	ids, err := sampleTask.Enqueue(t.Context(), pool, client.Filing{Key: "key"}, sampleInput{})
	Must(t, err)
	Equal(t, "the key's jobs", ids, "[1 2]")

	failed := client.Filter{Labels: []string{"label"}, Statuses: []client.Status{client.StatusFailed}}
	change, err := pool.RetryJobs(t.Context(), client.Selection{Filter: failed}, nil)
	Must(t, err)
	Equal(t, "retried", []any{change.Changed, Outcomes(t, pool, 2)}, "[[2] failed/1]")
	change, err = pool.RemoveJobs(t.Context(), client.Selection{Filter: client.Filter{Labels: []string{"label"}}})
	Must(t, err)
	Equal(t, "removed", change.Changed, "[1 2]")
}

func TestVersion1Opens(t *testing.T) {
	t.Parallel()
	pool := withSample(t, 1).serve()
	checkSample(t, pool)
	status := Status(t, pool)
	Equal(t, "the counts", []any{status.Queued, status.Kept, status.Labels}, "[0 map[ok:4 crashed:1] []]")
}

func TestVersion1OpensAfterAKillAtAnyPointOfTheUpgrade(t *testing.T) {
	t.Parallel()
	h := withSample(t, 1)
	before := read(t, h.file())
	Must(t, store.Upgrade(h.Dir))
	after, page := read(t, h.file()), os.Getpagesize()
	// The upgrade is one commit: pages that nothing refers to yet, and then one of the
	// first two, which makes them current. A kill can leave any part of the first kind.
	for end := 2 * page; end <= len(after); end += 2 * page {
		partial := append(bytes.Clone(before[:2*page]), after[2*page:end]...)
		partial = append(partial, before[min(end, len(before)):]...)
		Must(t, os.WriteFile(h.file(), partial, 0o600))
		Must(t, store.Upgrade(h.Dir))
	}
	checkSample(t, h.serve())
}

func TestVersion2Opens(t *testing.T) {
	t.Parallel()
	pool := withSample(t, 2).serve()
	checkSample(t, pool)
	dependent, err := sampleTask.Await(t.Context(), pool, 9)
	Must(t, err)
	status := Status(t, pool)
	Equal(t, "the dependent's secret", dependent.Out, "secret")
	Equal(t, "the counts", []any{status.Scheduled, status.Paused, status.Kept, len(status.Labels)}, "[1 1 map[ok:5 crashed:1] 1]")
}
