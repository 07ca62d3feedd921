package client_test

import (
	"errors"
	"os"
	"os/exec"
	"strings"
	"testing"

	"github.com/bossworker/bossworker/boss/store"
	"github.com/bossworker/bossworker/client"
	"github.com/bossworker/bossworker/test/daemontest"
)

// With this variable set, each test's pool is one from Dial. Its value names the
// kind of queue.
const dialVariable = "CLIENT_TEST_DIAL"

var queues = map[string]func(testing.TB) client.Queue{
	"store": func(t testing.TB) client.Queue { return store.Options{Dir: t.TempDir()} },
}

// owning are the tests about a pool that owns its processes.
var owning = []string{
	"TestResize", "TestShutdownFinishesTheQueue", "TestForcedShutdownDoesNotFinishTheQueue",
	"TestDaemonOfASuccessfulCommandIsSparedOnlyByShutdown", "TestCloseOfAFrozenBoss", "TestEveryCallEndsWhenTheBossIsKilled",
	// These start a whole application, which has its own pool.
	"TestWhatInitAndHandlersPrintReachesTheApplication", "TestMistakesNameTheCure", "TestNothingIsLeftAfterAKill",
	"TestSIGTERMToEveryProcessLetsRunningJobsFinish", "TestCrashInCCode",
	"TestDumpIsCutOnlyIfItsWorkerCrashesWithoutGOTRACEBACK", "TestNothingIsLeftAfterAKillDuringTheStart", "TestShutdownWaitsForASlowReaderOfStderr",
	"TestPoolsThroughDial", "Example.*",
}

func dial(t testing.TB, queue string, config client.Config) (*client.Pool, error) {
	if config.Workers < 0 {
		return client.Start(config) // which refuses it, where a daemon would have no workers
	}
	socket := daemontest.Socket(t)
	daemon, err := client.Serve(client.Daemon{Config: config, Socket: socket, Queue: queues[queue](t)})
	if err != nil {
		return nil, err
	}
	t.Cleanup(func() { _ = daemon.Close() })
	return daemontest.Dial(t, socket), nil
}

// TestPoolsThroughDial runs this package's tests again, on daemons. It does not
// run beside them, since some move hundreds of megabytes.
func TestPoolsThroughDial(t *testing.T) {
	again := exec.CommandContext(t.Context(), os.Args[0], "-test.timeout=5m", "-test.skip=^("+strings.Join(owning, "|")+")$")
	again.Env = append(os.Environ(), dialVariable+"=store")
	if out, err := again.CombinedOutput(); err != nil {
		t.Fatalf("%v\n%s", err, out)
	}
}

func TestRemoteTasks(t *testing.T) {
	t.Parallel()
	pool := start(t, client.Config{Workers: 1})
	equal(t, "result", value(t, client.Remote[int8, float64]("square").Submit(t.Context(), pool, 3)), 9)
	unknown := client.Remote[int, int]("cube")
	_, err := client.Then(square, unknown).Map(t.Context(), pool, upTo(3))
	ended(t, err, client.StatusSkipped, `no task "cube", only: beat, `, client.ErrUnknownTask)
	_, err = unknown.Call(t.Context(), 1)
	equal(t, "Call refused it", errors.Is(err, client.ErrUnknownTask), true)
}

func TestOnlyADaemonHasAQueue(t *testing.T) {
	t.Parallel()
	pool, err := client.Start(client.Config{Workers: 1})
	must(t, err)
	defer pool.Close()
	_, err = square.Enqueue(t.Context(), pool, client.Filing{}, 1)
	equal(t, "Enqueue's error", err, client.ErrNoQueue)
	_, err = client.Dial(daemontest.Socket(t))
	equal(t, "Dial says how to start one", errors.Is(err, client.ErrNoDaemon) && strings.Contains(err.Error(), "bossworker serve"), true)
}
