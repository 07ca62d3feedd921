package store_test

import (
	"bufio"
	"errors"
	"flag"
	"fmt"
	"math/rand/v2"
	"os"
	"os/exec"
	"slices"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/bossworker/bossworker/client"
	. "github.com/bossworker/bossworker/test/daemontest" //nolint:revive // these tests are written in its words
	"github.com/bossworker/bossworker/test/testproc"
)

var (
	kills = flag.Int("kills", 8, "how often TestKillsUnderLoad kills the daemon")
	seed  = flag.Uint64("seed", 1, "for the moments and victims of TestKillsUnderLoad")
)

// A killer kills one daemon after another, and remembers what they accepted.
type killer struct {
	*fixture
	tracker Tracker
	random  *rand.Rand
	name    string // in the arguments of the daemon and of all that it starts

	mu       sync.Mutex
	made     int
	accepted map[client.JobID]string
}

func TestKillsUnderLoad(t *testing.T) {
	t.Parallel()
	s := &killer{fixture: newFixture(t, 2), tracker: NewTracker(t), random: rand.New(rand.NewPCG(*seed, 0)), accepted: map[client.JobID]string{}}
	s.name = fmt.Sprint("killer-", os.Getpid(), "-", time.Now().UnixNano())
	for range *kills {
		s.round()
	}
	pool := s.serve()
	records := Find(t, pool, client.Query{Wait: true, Values: true})
	starts := map[string]int{}
	for _, name := range s.tracker.Starts() {
		starts[name]++
		if starts[name] > 1 {
			t.Errorf("job %s started twice", name)
		}
	}
	crashed := map[string]int{}
	for _, record := range records {
		r := Act.Result(record)
		name, ours := s.accepted[record.ID]
		delete(s.accepted, record.ID)
		switch {
		case ours && !record.Private && r.In.Name != name:
			t.Errorf("job %d was accepted as %s, and is now %s", record.ID, name, r.In.Name)
		case r.Status() == client.StatusCrashed && strings.Contains(r.Err.Error(), "may have run"):
			crashed[record.Task]++
		case r.Err != nil || starts[r.Out] != 1 || (ours && r.Out != name):
			t.Errorf("job %d (%s) gave %q and %v, after %d starts", record.ID, name, r.Out, r.Err, starts[r.Out])
		}
	}
	t.Logf("%d jobs and %d kills, which left these in doubt: %v", len(records), *kills, crashed)
	Equal(t, "jobs lost", len(s.accepted), "0")
	if crashed["launch"] > 2**kills || crashed["daemontest.act"] > 2*maxInDoubt**kills {
		t.Errorf("too many are in doubt")
	}
}

// maxInDoubt is the stated number of jobs for each worker that a kill can cost.
const maxInDoubt = 512

func (s *killer) round() {
	t := s.t
	self, err := os.Executable()
	Must(t, err)
	daemon := exec.Command(self, s.Socket, s.Dir)
	daemon.Args[0], daemon.Env, daemon.Stderr = s.name, append(os.Environ(), daemonVariable+"=1"), os.Stderr
	_, inErr := daemon.StdinPipe()
	stdout, outErr := daemon.StdoutPipe()
	Must(t, errors.Join(inErr, outErr, daemon.Start()))
	defer func() { _, _ = daemon.Process.Kill(), daemon.Wait() }()

	var load sync.WaitGroup
	victim := daemon.Process.Pid
	// One kill in four may come during the start, and half of the rest hit the boss.
	if s.random.IntN(4) > 0 {
		line, _ := bufio.NewReader(stdout).ReadString('\n')
		Equal(t, "the start", line, "<nil>\n")
		pool := Dial(t, s.Socket)
		if s.random.IntN(2) == 0 {
			victim = Status(t, pool).PID
		}
		load.Go(func() { s.submit(pool, Act, 200, time.Millisecond) })
		load.Go(func() { s.submit(pool, Act, 1, 0) })
		load.Go(func() { s.submit(pool, launch, 1, 20*time.Millisecond) })
	}
	time.Sleep(time.Duration(s.random.Int64N(int64(100 * time.Millisecond))))
	Must(t, syscall.Kill(victim, syscall.SIGKILL))
	load.Wait()
	testproc.Until(t, "the end of every process", func() bool {
		return !slices.ContainsFunc(testproc.Live(t), func(p testproc.Process) bool {
			return strings.Contains(p.Args, s.name) && p.PID != daemon.Process.Pid
		})
	})
	testproc.Until(t, "the socket's removal", func() bool { return syscall.Access(s.Socket, 0) != nil })
}

// submit enqueues until the daemon has gone.
func (s *killer) submit(pool *client.Pool, task client.Task[Script, string], n int, pause time.Duration) {
	for {
		scripts := make([]Script, n)
		s.mu.Lock()
		for i := range scripts {
			s.made++
			scripts[i] = s.tracker.Job(fmt.Sprint(s.made))
		}
		s.mu.Unlock()
		ids, err := task.Enqueue(s.t.Context(), pool, client.Filing{Private: pause > time.Millisecond}, scripts...)
		if err != nil {
			if !errors.Is(err, client.ErrClosed) {
				s.t.Error(err)
			}
			return
		}
		s.mu.Lock()
		for i, id := range ids {
			if s.accepted[id] != "" {
				s.t.Errorf("the id %d was given out twice", id)
			}
			s.accepted[id] = scripts[i].Name
		}
		s.mu.Unlock()
		time.Sleep(pause)
	}
}
