package cluster_test

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/nats-io/nats.go/jetstream"
	"google.golang.org/protobuf/proto"

	"github.com/bossworker/bossworker/boss/cluster"
	"github.com/bossworker/bossworker/client"
	. "github.com/bossworker/bossworker/internal/daemontest" //nolint:revive // see main_test.go
	pb "github.com/bossworker/bossworker/proto"
)

// A site is three servers and three bosses, each boss behind a wire of its own.
type site struct {
	t        *testing.T
	options  cluster.Options
	machines []*machine
	wires    []*wire
	js       jetstream.JetStream
	stage    Stage
	bosses   [3]atomic.Pointer[member]

	mu       sync.Mutex
	accepted map[client.JobID]string // to the job's name
}

func newSite(t *testing.T) *site {
	s := &site{t: t, machines: startMachines(t, 3), stage: NewStage(t), accepted: map[client.JobID]string{}}
	var addresses []string
	for _, m := range s.machines {
		addresses = append(addresses, m.address)
	}
	s.options = newQueue(strings.Join(addresses, ","))
	if !realTime {
		s.options.Lease = 3 * time.Second
	}
	s.js = admin(t, s.options.URL)
	for i := range s.bosses {
		s.wires = append(s.wires, newWire(t, s.options.URL))
		s.startBoss(i)
	}
	return s
}

func (s *site) startBoss(i int) {
	options := s.options
	options.URL = s.wires[i].url
	m := join(s.t, options, workers(2))
	s.bosses[i].Store(&m)
}

// doom gives a boss the lease of the options, and returns its process.
func (s *site) doom(i int) (pid int) {
	m := s.bosses[i].Load()
	m.setLease(s.t, s.js, cmp.Or(s.options.Lease, cluster.DefaultLease))
	return m.pid
}

// load submits through every boss until it is stopped: jobs that may not repeat,
// and idempotent ones, singly and in batches. What fails is tried again by its key.
func (s *site) load() (stop func()) {
	ctx, cancel := context.WithCancel(s.t.Context())
	var submitters sync.WaitGroup
	for i := range s.bosses {
		submitters.Go(func() {
			for n := 0; ctx.Err() == nil; n++ {
				key, task := fmt.Sprintf("once-%d-%d", i, n), Act
				if n%3 == 2 {
					key, task = fmt.Sprintf("again-%d-%d", i, n), Act.With(client.Options{Idempotent: true})
				}
				parts := make([]Part, []int{1, 1, 7, 60}[rand.IntN(4)])
				for j := range parts {
					parts[j] = s.stage.Part(fmt.Sprint(key, "-", j))
				}
				s.submit(i, task, key, parts)
				for s.queued(i) > 200 && ctx.Err() == nil {
					time.Sleep(10 * time.Millisecond)
				}
			}
		})
	}
	stop = func() { cancel(); submitters.Wait() }
	s.t.Cleanup(stop)
	return stop
}

func (s *site) queued(via int) int {
	status, _ := s.bosses[via].Load().Status(s.t.Context()) // without an answer, submit does the waiting
	return status.Queued
}

func (s *site) submit(boss int, task client.Task[Part, string], key string, parts []Part) {
	for ; s.t.Context().Err() == nil; time.Sleep(10 * time.Millisecond) {
		ids, err := task.Enqueue(s.t.Context(), s.bosses[boss].Load().Pool, client.Filing{Key: key}, parts...)
		if err != nil {
			continue
		}
		s.mu.Lock()
		for j, id := range ids {
			if name, taken := s.accepted[id]; taken {
				s.t.Errorf("the id %d of %s was given to %s too", id, name, key)
			}
			s.accepted[id] = parts[j].Name
		}
		s.mu.Unlock()
		return
	}
}

// awaitProgress waits until more jobs have started.
func (s *site) awaitProgress() {
	before := len(s.stage.Starts())
	until(s.t, "more starts", func() bool { return len(s.stage.Starts()) > before+300 })
}

func (s *site) awaitBosses(via, n int) {
	until(s.t, fmt.Sprint(n, " live bosses"), func() bool {
		status, err := s.bosses[via].Load().Status(s.t.Context())
		return err == nil && len(status.Bosses) == n
	})
}

// These use all the CPU that there is, so they run apart from the other tests.
func TestFaultsUnderLoad(t *testing.T) {
	for name, fault := range map[string]func(*testing.T, *site){
		"BossKilled": func(t *testing.T, s *site) {
			for i := range s.bosses {
				Must(t, syscall.Kill(s.doom(i), syscall.SIGKILL))
				s.awaitProgress()
				s.startBoss(i)
			}
		},
		"LeaderKilled": func(t *testing.T, s *site) {
			leader := stream(t, s.js, s.options, "jobs").CachedInfo().Cluster.Leader
			m := s.machines[leader[1]-'0']
			m.kill()
			s.awaitProgress()
			s.awaitProgress()
			m.start(t)
		},
		"BossCutOff": func(t *testing.T, s *site) {
			// The second boss's writes arrive, but it never hears that.
			s.doom(0)
			s.doom(1)
			mend := cut(t, &s.wires[0].up, &s.wires[0].down, &s.wires[1].down)
			s.awaitBosses(2, 1)
			s.awaitProgress()
			mend()
			for i := range 2 {
				s.bosses[i].Load().setLease(t, s.js, cluster.LongLease)
			}
			s.awaitBosses(2, 3)
		},
		"EverythingRestarted": func(t *testing.T, s *site) {
			var pids []int
			for i := range s.bosses {
				pids = append(pids, s.doom(i))
			}
			for i, pid := range pids {
				Must(t, errors.Join(s.machines[i].cmd.Process.Kill(), syscall.Kill(pid, syscall.SIGKILL)))
			}
			for _, m := range s.machines {
				m.kill()
				m.start(t)
			}
			for i := range s.bosses {
				s.startBoss(i)
			}
		},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			s := newSite(t)
			stop := s.load()
			s.awaitProgress()
			fault(t, s)
			s.awaitProgress()
			stop()
			s.verify()
		})
	}
}

func (s *site) verify() {
	t, pool := s.t, s.bosses[0].Load().Pool
	ids := make([]client.JobID, 0, len(s.accepted))
	for id := range s.accepted {
		ids = append(ids, id)
	}
	results := Find(t, pool, client.Query{IDs: ids, Wait: true, Values: true})
	Equal(t, "results", len(results), fmt.Sprint(len(ids)))
	starts := map[string]int{}
	for _, name := range s.stage.Starts() {
		starts[name]++
	}
	fates := map[client.Status]int{}
	for _, record := range results {
		r, name := Act.Result(record), s.accepted[record.ID]
		fates[r.Status()]++
		repeatable := strings.HasPrefix(name, "again")
		switch n := starts[name]; {
		case n > r.Attempts || (n > 1 && !repeatable):
			t.Errorf("%s started %d times, in %d attempts", name, n, r.Attempts)
		case r.In.Name != name || (r.Err == nil && (r.Out != name || n == 0)):
			t.Errorf("%s started %d times, and has the result %+v", name, n, r)
		case r.Err != nil && (repeatable || !errors.Is(r.Err, client.ErrCrashed)):
			t.Errorf("%s ended with %v", name, r.Err)
		}
		delete(starts, name)
	}
	t.Log(fates)
	Equal(t, "starts of jobs that were never accepted", starts, "map[]")
	status := Status(t, pool)
	Equal(t, "counts", []any{status.Queued, status.Kept}, fmt.Sprint([]any{0, fates}))
	slices.Sort(ids)
	Equal(t, "the stream has one result for each job", slices.Equal(s.storedResults(), ids), "true")
}

// storedResults reads the stream itself, since Find would hide a second result.
func (s *site) storedResults() (ids []client.JobID) {
	jobs := stream(s.t, s.js, s.options, "jobs")
	for seq, failures := uint64(1), 0; ; {
		m, err := jobs.GetMsg(s.t.Context(), seq, jetstream.WithGetMsgSubject("*.*.*.done.>"))
		if errors.Is(err, jetstream.ErrMsgNotFound) {
			slices.Sort(ids)
			return ids
		} else if failures++; err != nil && failures < 20 { // an election
			time.Sleep(200 * time.Millisecond)
			continue
		}
		Must(s.t, err)
		var ending pb.Ending
		Must(s.t, proto.Unmarshal(m.Data, &ending))
		for _, r := range ending.Runs {
			for i := range uint64(r.Count) {
				ids = append(ids, client.JobID(r.Id+i))
			}
		}
		seq, failures = m.Sequence+1, 0
	}
}
