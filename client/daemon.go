package client

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"net"
	"reflect"
	"sync"
	"sync/atomic"
	"syscall"
	"time"
	"unicode/utf8"

	"google.golang.org/grpc"
	"google.golang.org/protobuf/proto"

	"github.com/bossworker/bossworker/internal/process"
	"github.com/bossworker/bossworker/internal/wire"
	pb "github.com/bossworker/bossworker/proto"
)

// How long Dial waits for a daemon that is there, but starting or frozen.
const dialTimeout = 30 * time.Second

// ErrNoDaemon means that nothing listens on the socket given to [Dial].
var ErrNoDaemon = errors.New("no daemon is listening")

// A Queue says where a daemon keeps its jobs. The Options of package boss/store
// are one.
type Queue interface {
	// Queue returns the name that the queue registered with package boss, and
	// the settings to open it with.
	Queue() (name string, settings []byte)
}

// A Daemon describes a boss that keeps a durable queue, and serves other programs.
type Daemon struct {
	// Config's Timeout and MaxQueued hold for each pool from Dial. If Workers is
	// negative there are none, and jobs wait for another boss.
	Config
	// Socket is the path to listen on. Only this user can connect.
	Socket string
	Queue  Queue
	// Worker is a shell command that starts one worker, in place of this program:
	// a Go program that calls Main, or any that speaks the worker protocol.
	Worker string
	// OneByOne names the tasks whose enqueued jobs are never sent ahead to a busy
	// worker, unless they are Idempotent. After a kill, only those that were running
	// are in doubt.
	OneByOne []string
}

func (d *Daemon) wire(config *pb.Config) {
	config.Daemon = &pb.Daemon{
		Socket: []byte(d.Socket), Worker: []byte(d.Worker), OneByOne: d.OneByOne,
		TimeoutNs: int64(d.Timeout), MaxQueued: uint64(d.MaxQueued),
	}
	config.Daemon.Queue, config.Daemon.Settings = d.Queue.Queue()
	if d.Workers < 0 {
		config.Workers = 0
	}
}

// Serve is [Start] for a daemon, which lasts as long as the pool and this process.
// Shutdown lets running jobs finish and keeps the queue; Close kills them.
func Serve(d Daemon) (*Pool, error) {
	if d.Socket == "" || d.Queue == nil {
		return nil, errors.New("a daemon needs a Socket and a Queue")
	}
	config := d.Config
	if config.Workers < 0 {
		config.Workers = 1 // for the size of the pool's windows
	}
	return start(config, &d)
}

// Dial returns a pool on the daemon that listens on socket. Its jobs end when it
// is closed or this process dies; for jobs that stay, see [Task.Enqueue]. It shares
// the daemon's workers by turns, and its limits bind only its own jobs.
func Dial(socket string) (*Pool, error) {
	raw, err := process.Dial(socket)
	if errors.Is(err, fs.ErrNotExist) || errors.Is(err, syscall.ECONNREFUSED) {
		return nil, fmt.Errorf("%w on %s; start one with `bossworker serve`", ErrNoDaemon, socket)
	}
	if err != nil {
		return nil, fmt.Errorf("reaching the daemon: %w", err)
	}
	go prepareMessages()
	// A pool has one connection, and ends with it.
	var used atomic.Bool
	conn, err := grpc.NewClient("passthrough:///bossworker", append(wire.DialOptions(),
		grpc.WithContextDialer(func(context.Context, string) (net.Conn, error) {
			if used.Swap(true) {
				return nil, net.ErrClosed
			}
			return raw, nil
		}))...)
	if err != nil {
		return nil, errors.Join(err, raw.Close())
	}
	b := &dialedBoss{conn}
	defer time.AfterFunc(dialTimeout, b.cut).Stop()
	stream, err := pb.NewBossServiceClient(conn).Session(context.Background())
	if err != nil {
		_ = conn.Close()
		return nil, fmt.Errorf("the daemon on %s does not answer: %w", socket, err)
	}
	p := newPool(Config{}, b)
	p.connect(conn)
	go p.runStream(conn, stream)
	if err := <-p.ready; err != nil {
		return nil, fmt.Errorf("the daemon on %s does not answer: %w", socket, err)
	}
	return p, nil
}

// prepareMessages has protobuf build its tables for the usual messages, which it otherwise
// does at the first use of each. That is a tenth of a short-lived client's time, and
// can overlap with the handshake.
var prepareMessages = sync.OnceFunc(func() {
	for _, m := range []proto.Message{
		new(pb.SessionResponse), new(pb.Ready), new(pb.SharedMemory), new(pb.SessionRequest),
		new(pb.EnqueueRequest), new(pb.Spec), new(pb.Step), new(pb.Values), new(pb.EnqueueResponse), new(pb.Span),
		new(pb.StatusResponse), new(pb.Summary), new(pb.Stats), new(pb.FindRequest), new(pb.FindResponse), new(pb.Run), new(pb.Outcome),
	} {
		proto.Size(m)
	}
})

// A dialedBoss is a daemon that someone else started.
type dialedBoss struct{ conn *grpc.ClientConn }

// release closes our side of the stream, at which a daemon ends our jobs.
func (*dialedBoss) release(out *wire.Sender[pb.SessionRequest]) { out.Close() }

func (b *dialedBoss) cut()             { _ = b.conn.Close() }
func (*dialedBoss) track(_, _ []int32) {}
func (*dialedBoss) lost(bool) string   { return "the connection to the daemon was lost" }

// Remote names a task that another program handles, such as the workers of a
// daemon. It may be called at any time. If the workers have no such task, its jobs
// are refused at once with [ErrUnknownTask], and the names of those that they have.
func Remote[In, Out any](name string) Task[In, Out] {
	call := fmt.Sprintf("Remote(%q)", name)
	if name == "" || !utf8.ValidString(name) {
		panic("bossworker: " + call + " needs a name in UTF-8")
	}
	t := newTask[In, Out](call, name)
	t.in = t.in.Portable() // the workers may be in another language
	return t
}

func newTask[In, Out any](call, name string) Task[In, Out] {
	return Task[In, Out]{
		plan: newPlan([]step{{task: name, out: reflect.TypeFor[Out]()}}, Options{}),
		in:   mustCodec[In](call, "input"),
		out:  mustCodec[Out](call, "output"),
	}
}
