package client

import (
	"context"
	"errors"
	"fmt"
	"os"
	"time"

	"google.golang.org/protobuf/proto"

	"github.com/bossworker/bossworker/internal/process"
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
	b := &ownBoss{mark: process.OwnMark().Unique(), workers: map[int]struct{}{}, socket: string(wired.Daemon.GetSocket())}
	b.Child = process.New(process.Spec{Role: process.Boss, Pool: b.mark, Mark: b.mark, Note: note, Stderr: os.Stderr})

	// The boss times its workers' starts. This is for its own.
	limit := time.AfterFunc(config.StartTimeout, b.Kill)
	conn, err := b.Connect()
	inTime := limit.Stop()
	var stream pb.BossService_SessionClient
	if err == nil {
		if stream, err = pb.NewBossServiceClient(conn).Session(context.Background()); err != nil {
			_ = conn.Close()
		}
	}
	if err != nil {
		status := b.bury(false)
		switch {
		case !inTime:
			return nil, fmt.Errorf("the boss was not ready within the StartTimeout of %v; is client.Main the first line of main?", config.StartTimeout)
		case conn == nil && !errors.Is(err, process.ErrDied):
			return nil, err
		default:
			return nil, fmt.Errorf("the boss ended with %v; if stderr does not say why, is client.Main the first line of main?", status)
		}
	}
	p := newPool(config, b)
	if daemon != nil {
		p.connect(conn)
	}
	go p.converse(conn, stream)
	if err := <-p.ready; err != nil {
		return nil, errors.Join(err, p.Close())
	}
	return p, nil
}

// A bossEnd is a pool's hold on its boss: its own, or a daemon.
type bossEnd interface {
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

func (b *ownBoss) release(*wire.Sender[pb.SessionRequest]) { b.LetGo() }

func (b *ownBoss) cut() { b.Kill() }

func (b *ownBoss) track(born, dead []int32) {
	for _, pid := range born {
		b.workers[int(pid)] = struct{}{}
	}
	for _, pid := range dead {
		delete(b.workers, int(pid))
	}
}

func (b *ownBoss) lost(clean bool) string { return fmt.Sprintf("the boss died with %v", b.bury(clean)) }

// bury ends the boss. Unless that has cleaned up, so does all that was below it.
func (b *ownBoss) bury(clean bool) process.Status {
	b.Kill()
	status := b.Wait()
	if !clean {
		family := process.Family{Mark: b.mark}
		for pid := range b.workers {
			process.KillGroup(pid)
			family.Sessions = append(family.Sessions, pid)
		}
		family.Sweep()
		process.RemoveSockets(b.mark)
		if b.socket != "" {
			_ = process.RemoveStale(b.socket) // unless the next daemon has it already
		}
	}
	return status
}
