package cluster_test

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"os"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"
	"google.golang.org/protobuf/proto"

	"github.com/bossworker/bossworker/boss/cluster"
	"github.com/bossworker/bossworker/client"
	pb "github.com/bossworker/bossworker/proto"
	. "github.com/bossworker/bossworker/test/daemontest" //nolint:revive // see main_test.go
	"github.com/bossworker/bossworker/test/graphsoak"
	"github.com/bossworker/bossworker/test/testnats"
)

// A testCluster is servers and three bosses, each boss behind a proxy of its own.
type testCluster struct {
	t       *testing.T
	options cluster.Options
	servers []*testnats.Server
	proxies []*testnats.Proxy
	js      jetstream.JetStream
	tracker Tracker
	bosses  [3]atomic.Pointer[testBoss]

	mu       sync.Mutex
	accepted map[client.JobID]string // to the job's name
	doubtful map[string]bool         // jobs without a key, whose submission failed
	staged   atomic.Int64            // records of staged batches
	graphs   atomic.Int64            // that have been checked
	// credit is how many more jobs the load may submit. Each wait for progress renews it, so
	// a fault meets a busy cluster, but the wait for a lease or an election costs little CPU.
	credit atomic.Int64
}

func newTestCluster(t *testing.T, servers int) *testCluster {
	s := &testCluster{t: t, servers: startServerProcesses(t, servers), tracker: NewTracker(t), accepted: map[client.JobID]string{}, doubtful: map[string]bool{}}
	var addresses []string
	for _, m := range s.servers {
		addresses = append(addresses, m.Address)
	}
	s.options = newQueue(strings.Join(addresses, ","))
	if !testnats.RealTime {
		s.options.Lease = 3 * time.Second
	}
	s.options.Size = 1 << 30
	s.js = admin(t, s.options.URL)
	_, err := s.js.Conn().Subscribe("bossworker.*.news.part.*._.*", func(*nats.Msg) { s.staged.Add(1) })
	Must(t, err)
	for i := range s.bosses {
		s.proxies = append(s.proxies, newProxy(t, s.options.URL))
		s.startBoss(i)
	}
	return s
}

func (s *testCluster) startBoss(i int) {
	options := s.options
	options.URL = s.proxies[i].URL
	m := join(s.t, options, workers(2))
	s.bosses[i].Store(&m)
	if testnats.RealTime {
		s.shortenLease(i)
	}
}

// shortenLease gives a boss the lease of the options, and returns its process.
func (s *testCluster) shortenLease(i int) (pid int) {
	m := s.bosses[i].Load()
	m.setLease(s.t, s.js, cmp.Or(s.options.Lease, cluster.DefaultLease))
	return m.pid
}

// load submits through every boss until it is stopped: jobs that may not repeat,
// and idempotent ones, singly and in batches. What fails is tried again by its key.
// Between those come bursts of jobs without one. Beside all that run random graphs
// under random controls.
func (s *testCluster) load() (stop func()) {
	ctx, cancel := context.WithCancel(s.t.Context())
	var submitters sync.WaitGroup
	for i := range s.bosses {
		submitters.Go(func() {
			var recent [][]client.JobID
			for n := 0; ctx.Err() == nil; n++ {
				key, task := fmt.Sprintf("once-%d-%d", i, n), Act
				if n%3 == 2 {
					key, task = fmt.Sprintf("again-%d-%d", i, n), Act.With(client.Options{Idempotent: true})
				}
				jobs := make([]Script, []int{1, 1, 7, 30}[rand.IntN(4)])
				for j := range jobs {
					jobs[j] = s.tracker.Job(fmt.Sprint(key, "-", j))
				}
				recent = append(recent, s.submit(i, task, key, jobs))
				if n%3 == 0 {
					s.burst(i, key)
				}
				if len(recent) > 2 { // the queue stays short, and never empty
					s.awaitEnd(ctx, i, recent[0])
					recent = recent[1:]
				}
				s.awaitCredit(ctx)
			}
		})
	}
	submitters.Go(func() {
		for seed := uint64(0); ctx.Err() == nil; seed++ {
			s.runGraph(seed)
			s.awaitCredit(ctx)
		}
	})
	stop = func() {
		cancel()
		submitters.Wait()
	}
	s.t.Cleanup(stop)
	return stop
}

// runGraph sends each of its requests through any boss.
func (s *testCluster) runGraph(seed uint64) {
	ctx, cancel := context.WithTimeout(s.t.Context(), 3*time.Minute)
	defer cancel()
	round := graphsoak.Round{
		Dir: s.t.TempDir(), Random: rand.New(rand.NewPCG(seed, 0)), Jobs: 40, Controls: 6,
		Pool: func() *client.Pool { return s.bosses[rand.IntN(len(s.bosses))].Load().Pool },
	}
	if _, err := round.Run(ctx); err != nil && s.t.Context().Err() == nil {
		s.t.Errorf("the graph with the seed %d: %v", seed, err)
	}
	s.graphs.Add(1)
}

func (s *testCluster) awaitCredit(ctx context.Context) {
	for s.credit.Load() <= 0 && ctx.Err() == nil {
		time.Sleep(20 * time.Millisecond)
	}
}

// awaitEnd waits for some jobs to end, or for a boss to fail. Then submit does the waiting.
func (s *testCluster) awaitEnd(ctx context.Context, via int, ids []client.JobID) {
	for _, err := range s.bosses[via].Load().Find(ctx, client.Query{IDs: ids, Wait: true}) {
		if err != nil {
			return
		}
	}
}

func (s *testCluster) submit(boss int, task client.Task[Script, string], key string, jobs []Script) []client.JobID {
	for ; s.t.Context().Err() == nil; time.Sleep(10 * time.Millisecond) {
		ids, err := task.Enqueue(s.t.Context(), s.bosses[boss].Load().Pool, client.Filing{Key: key}, jobs...)
		if err != nil {
			continue
		}
		for j, id := range ids {
			s.accept(id, jobs[j].Name)
		}
		return ids
	}
	return nil
}

// burst has submitters whose labels keep their calls apart.
func (s *testCluster) burst(boss int, key string) {
	var submitters sync.WaitGroup
	for label := range 4 {
		submitters.Go(func() {
			for n := range 10 {
				name := fmt.Sprint(key, "-burst-", label, "-", n)
				ids, err := Act.Enqueue(s.t.Context(), s.bosses[boss].Load().Pool, client.Filing{Label: fmt.Sprint(label)}, s.tracker.Job(name))
				if err != nil {
					s.mu.Lock()
					defer s.mu.Unlock()
					s.doubtful[name] = true
					return
				}
				s.accept(ids[0], name)
			}
		})
	}
	submitters.Wait()
}

func (s *testCluster) accept(id client.JobID, name string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if earlier, taken := s.accepted[id]; taken {
		s.t.Errorf("the id %d of %s was given to %s too", id, earlier, name)
	}
	s.accepted[id] = name
	s.credit.Add(-1)
}

// awaitProgress waits until more jobs have started, and there has been a burst.
func (s *testCluster) awaitProgress() { until(s.t, "more starts", s.progress()) }

// awaitProgressWithoutBosses is awaitProgress while only the last boss can be reached.
// A graph that has paused the queue may be trying to resume it through another.
func (s *testCluster) awaitProgressWithoutBosses() {
	progressed, unpaused := s.progress(), time.Now()
	until(s.t, "more starts", func() bool {
		if status, _ := s.bosses[2].Load().Status(s.t.Context()); !status.QueuePaused {
			unpaused = time.Now()
		}
		return progressed() || time.Since(unpaused) > time.Second
	})
}

func (s *testCluster) progress() (made func() bool) {
	logged := func() int64 {
		info, err := os.Stat(s.tracker.Job("").Log)
		if err != nil {
			return 0
		}
		return info.Size()
	}
	const starts, bytesPerStart = 60, 16
	before, staged := logged(), s.staged.Load()
	return func() bool {
		s.credit.Store(starts)
		return logged() > before+starts*bytesPerStart && s.staged.Load() > staged
	}
}

func (s *testCluster) awaitBosses(via, n int) {
	until(s.t, fmt.Sprint(n, " live bosses"), func() bool {
		status, err := s.bosses[via].Load().Status(s.t.Context())
		return err == nil && len(status.Bosses) == n
	})
}

func (s *testCluster) verify(mayCrash bool) {
	t, pool := s.t, s.bosses[0].Load().Pool
	var results []client.Record
	var all []client.JobID
	outcomes := map[client.Status]int{}
	ctx, cancel := context.WithTimeout(t.Context(), 3*time.Minute)
	defer cancel()
	for record, err := range pool.Find(ctx, client.Query{Wait: true, Values: true}) {
		Must(t, err)
		all = append(all, record.ID)
		outcomes[client.StatusOf(record.Err)]++
		if record.Task == "graphsoak" {
			continue // its graph has checked it
		}
		if name := Act.Result(record).In.Name; s.doubtful[name] {
			delete(s.doubtful, name)
			s.accept(record.ID, name)
		}
		results = append(results, record)
	}
	Equal(t, "results", len(results), fmt.Sprint(len(s.accepted)))
	starts := map[string]int{}
	for _, name := range s.tracker.Starts() {
		starts[name]++
	}
	for _, record := range results {
		r, name := Act.Result(record), s.accepted[record.ID]
		repeatable := strings.HasPrefix(name, "again")
		switch n := starts[name]; {
		case n > r.Attempts || (n > 1 && !repeatable):
			t.Errorf("%s started %d times, in %d attempts", name, n, r.Attempts)
		case r.In.Name != name || (r.Err == nil && (r.Out != name || n == 0)):
			t.Errorf("%s started %d times, and has the result %+v", name, n, r)
		case r.Err != nil && (repeatable || !mayCrash || !errors.Is(r.Err, client.ErrCrashed)):
			t.Errorf("%s ended with %v", name, r.Err)
		}
		delete(starts, name)
	}
	t.Log(outcomes, "with", s.graphs.Load(), "graphs and", s.staged.Load(), "records of staged batches")
	Equal(t, "starts of jobs that were never accepted", starts, "map[]")
	status := Status(t, pool)
	Equal(t, "counts", []any{status.Queued, status.Blocked, status.Scheduled, status.Paused, status.Kept}, fmt.Sprint([]any{0, 0, 0, 0, outcomes}))
	slices.Sort(all)
	Equal(t, "the jobs of the stored results", s.storedResults(), fmt.Sprint(all))
}

// storedResults reads the stream itself, since Find would hide a second result.
func (s *testCluster) storedResults() (ids []client.JobID) {
	jobs := openStream(s.t, s.js, s.options, "jobs")
	for seq, failures := uint64(1), 0; ; {
		m, err := jobs.GetMsg(s.t.Context(), seq, jetstream.WithGetMsgSubject("*.*.*.done.>"))
		if errors.Is(err, jetstream.ErrMsgNotFound) {
			slices.Sort(ids)
			return ids
		}
		failures++
		if err != nil && failures < 20 { // an election
			time.Sleep(200 * time.Millisecond)
			continue
		}
		Must(s.t, err)
		var results pb.ResultBatch
		Must(s.t, proto.Unmarshal(m.Data, &results))
		for _, r := range results.Runs {
			for i := range uint64(r.Count) {
				ids = append(ids, client.JobID(r.Id+i))
			}
		}
		seq, failures = m.Sequence+1, 0
	}
}
