package cluster_test

import (
	"math/rand/v2"
	"os"
	"runtime"
	"syscall"
	"testing"
	"time"

	"github.com/bossworker/bossworker/boss/cluster"
	. "github.com/bossworker/bossworker/test/daemontest" //nolint:revive // see main_test.go
)

type fault func(*testing.T, *testCluster)

func killBoss(t *testing.T, s *testCluster) {
	i := rand.IntN(len(s.bosses))
	Must(t, syscall.Kill(s.shortenLease(i), syscall.SIGKILL))
	s.awaitProgress()
	s.startBoss(i)
}

func killLeader(t *testing.T, s *testCluster) {
	if len(s.servers) == 1 {
		s.servers[0].Kill()
		Must(t, s.servers[0].Start())
		return
	}
	leader := openStream(t, s.js, s.options, "jobs").CachedInfo().Cluster.Leader
	m := s.servers[leader[1]-'0']
	m.Kill()
	s.awaitProgress()
	s.awaitProgress() // the first may have been of jobs that were marked before the kill
	Must(t, m.Start())
}

func cutBossesOff(t *testing.T, s *testCluster) {
	s.shortenLease(0)
	s.shortenLease(1)
	// The second boss's writes arrive, but it never hears that.
	restore := cut(t, &s.proxies[0].Up, &s.proxies[0].Down, &s.proxies[1].Down)
	s.awaitBosses(2, 1)
	s.awaitProgressWithoutBosses()
	restore()
	for i := range 2 {
		s.bosses[i].Load().setLease(t, s.js, cluster.LongLease)
	}
	s.awaitBosses(2, 3)
}

func pauseBoss(t *testing.T, s *testCluster) {
	pid := s.shortenLease(0)
	pause(t, pid)
	s.awaitBosses(2, 2)
	s.awaitProgressWithoutBosses()
	Must(t, syscall.Kill(pid, syscall.SIGCONT))
	s.bosses[0].Load().setLease(t, s.js, cluster.LongLease)
}

func restartEverything(t *testing.T, s *testCluster) {
	pids := []int{s.shortenLease(0), s.shortenLease(1), s.shortenLease(2)}
	for _, m := range s.servers {
		pids = append(pids, m.PID())
	}
	for _, pid := range pids {
		Must(t, syscall.Kill(pid, syscall.SIGKILL))
	}
	for _, m := range s.servers {
		m.Kill()
		Must(t, m.Start())
	}
	for i := range s.bosses {
		s.startBoss(i)
	}
}

// These use all the CPU that there is, so they run apart from the other tests.
func TestFaultsUnderLoad(t *testing.T) {
	cpus := make(chan struct{}, runtime.NumCPU())
	// Starting a cluster and checking it cost more than a fault, so those that may crash jobs share one.
	for name, test := range map[string]struct {
		servers  int
		faults   []fault
		mayCrash bool
	}{
		"LeaderKilled":     {3, []fault{killLeader}, false},
		"LoneServerKilled": {1, []fault{killLeader}, false},
		"BossesLost":       {3, []fault{cutBossesOff, killBoss, restartEverything}, true},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			cpus <- struct{}{}
			t.Cleanup(func() { <-cpus })
			s := newTestCluster(t, test.servers)
			stop := s.load()
			for _, inflict := range test.faults {
				s.awaitProgress()
				inflict(t, s)
			}
			s.awaitProgress()
			stop()
			s.verify(test.mayCrash)
		})
	}
}

func TestSoak(t *testing.T) {
	length, err := time.ParseDuration(os.Getenv("CLUSTER_TEST_SOAK"))
	if err != nil {
		t.Skip("CLUSTER_TEST_SOAK says for how long, as in 5m")
	}
	for name, servers := range map[string]int{"Lone": 1, "Three": 3} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			s := newTestCluster(t, servers)
			stop, n := s.load(), 0
			faults := []fault{killBoss, killLeader, cutBossesOff, pauseBoss, restartEverything}
			for end := time.Now().Add(length); time.Now().Before(end); n++ {
				s.awaitProgress()
				faults[rand.IntN(len(faults))](t, s)
			}
			s.awaitProgress()
			stop()
			t.Log(n, "rounds of faults")
			s.verify(true)
		})
	}
}
