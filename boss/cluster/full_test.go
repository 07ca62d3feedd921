package cluster_test

import (
	"context"
	"fmt"
	"maps"
	"os"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/bossworker/bossworker/client"
	. "github.com/bossworker/bossworker/test/daemontest" //nolint:revive // see main_test.go
)

var repeat = client.Define("repeat", func(_ context.Context, n int) (string, error) { return strings.Repeat("x", n), nil })

const smallestSize = 16 << 20

// awaitStandstill waits until the queue has no room to start a job, none is running, and it
// has the result of each that has ended. The parts of a status are not of one moment.
func awaitStandstill(t *testing.T, m testBoss) (status client.DaemonStatus) {
	t.Helper()
	until(t, "a full queue", func() bool {
		status = Status(t, m.Pool)
		return strings.Contains(status.Trouble, "is full") && status.Running+len(status.InHand) == 0 && maps.Equal(status.Kept, status.Ended)
	})
	return status
}

func TestNoJobStartsWithoutRoomForItsResult(t *testing.T) {
	t.Parallel()
	for name, test := range map[string]struct{ jobs, size int }{"InRecords": {200, 120_000}, "InBlobs": {30, 1_000_000}} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			// The server has room for the queue, and no more.
			files, addresses := configure(t, 1, withPassword)
			text, err := os.ReadFile(files[0])
			Must(t, err)
			Must(t, os.WriteFile(files[0], []byte(strings.Replace(string(text), "16GB", "18MB", 1)), 0o600))
			runServer(t, files[0])
			options := newQueue(addresses[0])
			options.Size, options.Lease = smallestSize, shortLease
			m := join(t, options, workers(2))

			ids := Enqueue(t, m.Pool, repeat, slices.Repeat([]int{test.size}, test.jobs)...)
			status := awaitStandstill(t, m)
			Equal(t, "the jobs still queued", status.Queued, fmt.Sprint(test.jobs-status.Kept[client.StatusOK]))
			if percent := 100 * status.Kept[client.StatusOK] * test.size / smallestSize; percent < 75 {
				t.Errorf("results fill only %d%% of the queue", percent)
			}

			Must(t, m.Cancel(t.Context(), ids[:len(ids)-2]...))
			_, err = m.RemoveJobs(t.Context(), client.Selection{Filter: client.Filter{Statuses: []client.Status{client.StatusOK, client.StatusSkipped}}})
			Must(t, err)
			Equal(t, "the last jobs, once there is room", Outcomes(t, m.Pool, ids[len(ids)-2:]...), "ok/1 ok/1")
		})
	}
}

func TestAResultThatIsLargerThanExpectedWaitsForRoom(t *testing.T) {
	t.Parallel()
	s, options := NewTracker(t), newQueue(oneServer(t))
	options.Size, options.Lease = smallestSize, shortLease
	m := join(t, options, workers(2))
	bystander := Enqueue(t, m.Pool, Act, s.Gated("bystander"))
	s.AwaitStarts(1)
	var first []client.JobID
	for range 2 {
		first = append(first, Enqueue(t, m.Pool, repeat, 5<<20)...)
		Outcomes(t, m.Pool, first...)
	}
	large := Enqueue(t, m.Pool, repeat, 7<<20)
	until(t, "the result to wait", func() bool { return strings.Contains(Status(t, m.Pool).Trouble, "too full for 7 MiB") })

	Must(t, m.Cancel(t.Context(), bystander...))
	_, err := m.RemoveJobs(t.Context(), client.Selection{IDs: first})
	Must(t, err)
	Equal(t, "outcomes", Outcomes(t, m.Pool, append(bystander, large...)...), "cancelled/1 ok/1")

	result, err := repeat.Await(t.Context(), m.Pool, Enqueue(t, m.Pool, repeat, 9<<20)[0])
	Must(t, err)
	Refused(t, result.Err, "more than half the size of the queue")
}

func TestLargeInputsCountTowardsTheSize(t *testing.T) {
	t.Parallel()
	options := newQueue(oneServer(t))
	options.Size = smallestSize
	m, job := join(t, options, submitOnly), Script{Name: strings.Repeat("x", 5<<20)}
	ids := Enqueue(t, m.Pool, Act, job, job)
	_, err := Act.Enqueue(t.Context(), m.Pool, client.Filing{}, job)
	Refused(t, err, "too full for 5 MiB more")
	// A result keeps its input, so for a moment that is stored twice.
	Must(t, m.Cancel(t.Context(), ids...))
	_, err = m.RemoveJobs(t.Context(), client.Selection{All: true})
	Must(t, err)
	Enqueue(t, m.Pool, Act, job, job)
}

func TestAFullQueueRefusesJobsAndLosesNone(t *testing.T) {
	t.Parallel()
	options := newQueue(oneServer(t))
	options.Size = smallestSize
	front := join(t, options, submitOnly)
	var accepted []client.JobID
	for err := error(nil); err == nil; {
		var ids []client.JobID
		ids, err = Act.With(client.Options{PerWorker: 16}).Enqueue(t.Context(), front.Pool, client.Filing{Private: true}, slices.Repeat([]Script{{Fault: strings.Repeat("x", 32_000)}}, 4)...)
		accepted = append(accepted, ids...)
		if err != nil {
			Refused(t, err, "is full")
		}
	}
	used := openStream(t, admin(t, options.URL), options, "jobs").CachedInfo().State.Bytes
	if percent := 100 * int64(used) / options.Size; percent < 73 || percent > 76 {
		t.Errorf("jobs were refused at %d%%", percent)
	}
	back := join(t, options, workers(2))
	Equal(t, "outcomes", Outcomes(t, back.Pool, accepted...)+" ", strings.Repeat("ok/1 ", len(accepted)))
	until(t, "room", func() bool {
		_, err := Double.Enqueue(t.Context(), front.Pool, client.Filing{}, 1)
		return err == nil
	})
}

func TestOutputLeavesRoomForResults(t *testing.T) {
	t.Parallel()
	options := newQueue(oneServer(t))
	options.Size, options.MaxOutput = smallestSize, 1<<30
	m := join(t, options, workers(1))
	ids := Enqueue(t, m.Pool, Act, Script{Say: strings.Repeat("x", 16<<10), Times: 1 << 10}, Script{})
	Equal(t, "outcomes", Outcomes(t, m.Pool, ids...), "ok/1 ok/1")
	var kept int64
	Find(t, m.Pool, client.Query{IDs: ids, OnOutput: func(piece client.Piece) { kept += int64(len(piece.Data)) }})
	if percent := 100 * kept / options.Size; percent < 80 || percent >= 90 {
		t.Errorf("output was dropped at %d%%", percent)
	}
}

func TestResultsThatFillTheQueueOnlyDelayTheOthers(t *testing.T) {
	t.Parallel()
	options := newQueue(oneServer(t))
	options.Size, options.Keep, options.Lease = smallestSize, time.Second, shortLease
	m := join(t, options, workers(2))
	Enqueue(t, m.Pool, repeat, slices.Repeat([]int{200 << 10}, 100)...)
	awaitEmpty(t, options)
	Equal(t, "jobs run", Status(t, m.Pool).Ended, "map[ok:100]")
}
