package boss

import (
	"errors"
	"math"
	"os"
	"time"

	"github.com/bossworker/bossworker/internal/ledger"
	"github.com/bossworker/bossworker/internal/process"
	"github.com/bossworker/bossworker/internal/shm"
	pb "github.com/bossworker/bossworker/proto"
)

const (
	// How long a dead worker's last messages are waited for, in case something that
	// could not be killed still holds its socket or its stderr.
	drainTimeout = 200 * time.Millisecond
	// How long a worker has to exit, beyond the time that its stop hooks may take.
	exitTimeout = time.Second
)

// run runs the process, and returns how it died or why it could not be started.
func (c *connection) run() (*pb.Failure, error) {
	mark := process.OwnMark().Below(c.worker.ID())
	child, relay, err := c.start(mark)
	if err != nil {
		return nil, err
	}
	go func() {
		select {
		case <-c.killed:
			child.Kill()
		case <-child.Done():
		}
	}()

	conn, err := child.Connect()
	c.leader, c.pid = child.PID(), child.ServerPID()
	streamEnded := make(chan struct{})
	if err == nil {
		defer conn.Close()
		go func() {
			defer close(streamEnded)
			c.stream(pb.NewWorkerServiceClient(conn))
			// A worker without its stream is of no use. Most often it is dying
			// already, and must be left to finish its crash report.
			waitFor(child.Done())
			child.Kill()
		}()
	} else {
		close(streamEnded)
	}

	status := child.Wait()
	if !c.orderly.Load() {
		process.Tree{Mark: mark, Sessions: []int{c.leader}}.KillOrphans()
	}
	if !waitFor(streamEnded) {
		_ = conn.Close()
		<-streamEnded
	}
	report := relay.finish(status)
	c.boss.relays.Go(func() {
		<-relay.drained
		relay.release()
	})
	if err != nil && !errors.Is(err, process.ErrDied) {
		return nil, err
	}
	if c.pid != c.leader {
		status = status.BehindWrapper()
	}
	return deathOf(status, report), nil
}

// start makes what the worker shares with the boss, and forks it.
func (c *connection) start(mark process.Mark) (*process.Child, *relay, error) {
	if w, ok := process.TakeEarlyWorker(mark); ok {
		return c.takeOver(w)
	}
	c.boss.starting.Lock()
	defer c.boss.starting.Unlock()
	shared, ledgerFile, err := ledger.Create()
	if err != nil {
		return nil, nil, err
	}
	defer ledgerFile.Close()
	c.ledger, c.outbox = shared, shared.Reader()
	arenaFile, err := c.boss.arena.Share()
	if err != nil {
		return nil, nil, err
	}
	defer arenaFile.Close()
	c.releaseLocks, err = shm.KeepLocks(arenaFile)
	if err != nil {
		return nil, nil, err
	}
	stderr, theirStderr, err := os.Pipe()
	if err != nil {
		return nil, nil, err
	}
	defer theirStderr.Close()
	child := process.New(process.Spec{
		Role: process.Worker, Pool: process.OwnMark(), Mark: mark, Stderr: theirStderr, Ledger: ledgerFile, Arena: arenaFile,
		Env: texts(c.config.Env), Dir: string(c.config.Dir), Wrap: texts(c.config.Wrap), Command: string(c.config.Daemon.GetWorker()),
	})
	if err := child.Start(); err != nil {
		return nil, nil, errors.Join(err, stderr.Close())
	}
	return child, c.startRelay(stderr), nil
}

// takeOver is start for a worker that has been forked already.
func (c *connection) takeOver(w process.EarlyWorker) (*process.Child, *relay, error) {
	defer w.Ledger.Close()
	defer w.Arena.Close()
	var err error
	c.ledger, err = ledger.Init(w.Ledger)
	if err == nil {
		c.outbox = c.ledger.Reader()
		c.releaseLocks, err = shm.KeepLocks(w.Arena)
	}
	if err == nil {
		err = w.Child.Start()
	}
	if err != nil {
		w.Child.Kill()
		w.Child.Wait()
		return nil, nil, errors.Join(err, w.Stderr.Close())
	}
	return w.Child, c.startRelay(w.Stderr), nil
}

func texts(list [][]byte) []string {
	result := make([]string, len(list))
	for i, b := range list {
		result[i] = string(b)
	}
	return result
}

func waitFor(done <-chan struct{}) bool {
	limit := time.NewTimer(drainTimeout)
	defer limit.Stop()
	select {
	case <-done:
		return true
	case <-limit.C:
		return false
	}
}

// Kill ends the process. If that is orderly, a worker with something to finish is
// first told to stop, and given the time for it.
func (c *connection) Kill(orderly bool) {
	select {
	case <-c.killed:
		return
	default:
	}
	c.orderly.Store(orderly)
	if !orderly || !c.hello.GetStops() {
		c.killNow()
		return
	}
	c.out.Add(0, func(m *pb.WorkRequest) { m.Stop = true })
	time.AfterFunc(min(time.Duration(c.config.StopTimeoutNs), math.MaxInt64/2)+exitTimeout, c.killNow)
}
