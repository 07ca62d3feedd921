package client

import (
	"context"
	"errors"
	"fmt"
	"os"
	"runtime"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/protobuf/proto"

	"github.com/bossworker/bossworker/internal/process"
	"github.com/bossworker/bossworker/internal/shm"
	"github.com/bossworker/bossworker/internal/wire"
	pb "github.com/bossworker/bossworker/proto"
)

// Start starts a boss and its workers. It returns when they are ready, or with
// the reason that one could not start. They inherit the environment, directory,
// stdout and stderr that the application has now.
func Start(config Config) (*Pool, error) {
	p, err := start(config, nil)
	if err != nil {
		return nil, fmt.Errorf("starting the pool: %w", err)
	}
	return p, nil
}

func start(config Config, daemon *Daemon) (*Pool, error) {
	if err := config.checkEntry(); err != nil {
		return nil, err
	}
	config = config.withDefaults()
	arena, _ := shm.Own() // without one, large values travel in messages
	defer arena.Close()
	if daemon == nil || daemon.Worker == "" {
		config.shared = new(shm.Loans)
	}
	b, err := newOwnBoss(&config, daemon, arena)
	var conn *grpc.ClientConn
	var stream pb.BossService_SessionClient
	if err == nil {
		conn, stream, err = b.connect(config.StartTimeout)
	}
	if err != nil {
		config.shared.Close()
		return nil, err
	}
	p := newPool(config, b)
	if daemon != nil {
		p.connect(conn)
	}
	go p.runStream(conn, stream)
	if err := <-p.ready; err != nil {
		return nil, errors.Join(err, p.Close())
	}
	return p, nil
}

// newOwnBoss starts the boss's process.
func newOwnBoss(config *Config, daemon *Daemon, arena *shm.Arena) (*ownBoss, error) {
	wired, err := config.wire()
	if err != nil {
		return nil, err
	}
	if daemon != nil {
		daemon.wire(wired)
	}
	note, err := proto.Marshal(wired)
	if err != nil {
		return nil, err
	}
	// Whatever keeps this from working keeps the boss from starting too, with a better message.
	arenaFile, _ := arena.Share()
	defer arenaFile.Close()
	b := &ownBoss{mark: process.OwnMark().Unique(), workers: map[int]struct{}{}, socket: string(wired.Daemon.GetSocket())}
	b.Child = process.New(process.Spec{
		Role: process.Boss, Pool: b.mark, Mark: b.mark, Program: config.program().name, Note: note, Stderr: os.Stderr, Arena: arenaFile,
		// A daemon's jobs are those of its clients.
		DropInherited: daemon != nil,
		EarlyWorkers:  earlyWorkers(wired),
	})
	return b, b.Start()
}

// earlyWorkers returns how many workers a boss can start without knowing its
// configuration. More than there are CPUs would only delay the boss.
func earlyWorkers(c *pb.Config) int {
	if c.Daemon != nil || c.IdleTimeoutNs > 0 || len(c.Env)+len(c.Dir)+len(c.Wrap) > 0 {
		return 0
	}
	return min(int(c.Workers), runtime.NumCPU(), 8)
}

// connect opens the stream. After an error the boss is dead.
func (b *ownBoss) connect(timeout time.Duration) (*grpc.ClientConn, pb.BossService_SessionClient, error) {
	const advice = "the boss is this program started again, so its init functions and package variables " +
		"must work a second time, and client.Main must be the first line of main"
	// The boss times its workers' starts. This is for its own.
	limit := time.AfterFunc(timeout, b.Kill)
	conn, err := b.Connect()
	inTime := limit.Stop()
	if err == nil {
		var stream pb.BossService_SessionClient
		stream, err = pb.NewBossServiceClient(conn).Session(context.Background())
		if err == nil {
			return conn, stream, nil
		}
		_ = conn.Close()
	}
	status := b.reap(false)
	switch {
	case !inTime:
		err = fmt.Errorf("the boss was not ready within the StartTimeout of %v; %s", timeout, advice)
	case conn != nil || errors.Is(err, process.ErrDied):
		err = fmt.Errorf("the boss ended with %v, and stderr may say why; %s", status, advice)
	}
	return nil, nil, err
}

// A bossHandle is a pool's hold on its boss: its own, or a daemon.
type bossHandle interface {
	// release has the boss end the pool's jobs now.
	release(out *wire.Sender[pb.SessionRequest])
	// cut breaks the stream to a boss that does not answer.
	cut()
	// track notes the workers that have started and died.
	track(born, dead []int32)
	// lost cleans up after the stream's end, and says what became of the boss.
	lost(clean bool) string
}

// An ownBoss is the boss process of a pool that this application started.
type ownBoss struct {
	*process.Child
	mark    process.Mark
	workers map[int]struct{} // pids, each the leader of a session
	socket  string           // a daemon's
}

func (b *ownBoss) release(*wire.Sender[pb.SessionRequest]) { b.ClosePipe() }

func (b *ownBoss) cut() { b.Kill() }

func (b *ownBoss) track(born, dead []int32) {
	for _, pid := range born {
		b.workers[int(pid)] = struct{}{}
	}
	for _, pid := range dead {
		delete(b.workers, int(pid))
	}
}

func (b *ownBoss) lost(clean bool) string { return fmt.Sprintf("the boss died with %v", b.reap(clean)) }

// reap ends the boss. Unless that has cleaned up, so does all that was below it.
func (b *ownBoss) reap(clean bool) process.Status {
	b.Kill()
	status := b.Wait()
	if !clean {
		tree := process.Tree{Mark: b.mark}
		for pid := range b.workers {
			process.KillGroup(pid)
			tree.Sessions = append(tree.Sessions, pid)
		}
		tree.Kill()
		process.RemoveSockets(b.mark)
		if b.socket != "" {
			_ = process.RemoveStale(b.socket) // unless the next daemon has it already
		}
	}
	return status
}
