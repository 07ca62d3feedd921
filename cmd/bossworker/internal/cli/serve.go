package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"os"
	"os/signal"
	"runtime"
	"syscall"
	"time"

	"github.com/spf13/cobra"

	"github.com/bossworker/bossworker/boss/store"
	"github.com/bossworker/bossworker/client"
	"github.com/bossworker/bossworker/cmd/bossworker/internal/driver"
	"github.com/bossworker/bossworker/cmd/bossworker/internal/run/command"
)

// commandTask is the name of command.Task.
const commandTask = "command"

type serveOptions struct {
	socket
	store.Options
	cluster         clusterOptions
	jobs            int
	worker, metrics string
	drain, grace    time.Duration
}

func newServeCommand() *cobra.Command {
	o := &serveOptions{Options: store.Options{Keep: store.DefaultKeep}, drain: 30 * time.Second, grace: time.Second}
	cmd := &cobra.Command{
		Use:   "serve [flags]",
		Short: "Run a boss that stays, with a durable queue",
		Long: `Run a boss that stays, with a queue that survives its death.

Its clients are submit, wait, status, logs, cancel and run --socket. Only you can
connect to it or read its state. SIGTERM lets running jobs finish and keeps the
queue; a second signal kills them.`,
		Example: `  bossworker serve -j 4
  bossworker serve --worker 'node worker.js' --metrics 127.0.0.1:9464`,
		DisableFlagsInUseLine: true,
		Args:                  cobra.NoArgs,
		RunE:                  func(*cobra.Command, []string) error { return o.serve() },
	}
	fs := cmd.Flags()
	fs.SortFlags = false
	fs.IntVarP(&o.jobs, "jobs", "j", runtime.GOMAXPROCS(0), "keep `N` workers, and so run N jobs at once")
	fs.StringVar(&o.Dir, "state", "", "keep the queue in `DIR` (default $XDG_STATE_HOME/bossworker)")
	o.register(cmd)
	fs.StringVar(&o.worker, "worker", "", "start each worker with this shell `COMMAND`")
	fs.Var(driver.Duration(&o.Keep), "keep", "keep results for this `TIME`")
	fs.Func("max-output", "keep the last `SIZE` of each job's output (default 16M)",
		sizeFlag(&o.MaxOutput, 1, "a size, as in 64K or 100M"))
	fs.Var(driver.Duration(&o.drain), "drain", "after SIGTERM, give running jobs this `TIME` to finish")
	fs.Var(driver.Duration(&o.grace), "grace", "the most `TIME` that a job has to stop, after a timeout or a cancel")
	fs.StringVar(&o.metrics, "metrics", "", "serve Prometheus metrics at http://`ADDR`/metrics")
	o.cluster.register(fs)
	return cmd
}

func (o *serveOptions) daemon(log *slog.Logger) (d client.Daemon, err error) {
	switch {
	case o.jobs < 0 || o.jobs > client.MaxWorkers || (o.jobs == 0 && !o.cluster.wanted()):
		return d, fmt.Errorf("-j must be from 1 to %d; with --nats, 0 makes a boss that only submits", client.MaxWorkers)
	case o.Keep <= 0:
		return d, errors.New("--keep must be more than 0, or no result could be read")
	}
	queue, err := o.queue()
	if err != nil {
		return d, err
	}
	sockets, err := o.paths(true)
	if err != nil {
		return d, err
	}
	return client.Daemon{
		Config: client.Config{Workers: cmp.Or(o.jobs, -1), Grace: command.PoolGrace(o.grace), Logger: log},
		Socket: sockets[0], Queue: queue, Worker: o.worker, OneByOne: []string{commandTask},
	}, nil
}

func (o *serveOptions) queue() (_ client.Queue, err error) {
	if o.cluster.wanted() {
		return o.sharedQueue()
	}
	if err = o.cluster.checkUnused(); err == nil && o.Dir == "" {
		o.Dir, err = defaultState()
	}
	return o.Options, err
}

func (o *serveOptions) serve() error {
	log := slog.New(slog.NewTextHandler(os.Stderr, nil))
	d, err := o.daemon(log)
	if err != nil {
		return err
	}
	var metrics net.Listener
	if o.metrics != "" {
		if metrics, err = net.Listen("tcp", o.metrics); err != nil {
			return fmt.Errorf("--metrics: %w", err)
		}
	}
	signals := make(chan os.Signal, 2)
	driver.NotifyEnd(signals)
	defer signal.Stop(signals)
	announce := serviceManager()

	pool, err := client.Serve(d)
	if err != nil {
		return err
	}
	defer pool.Close()
	attrs := []any{"socket", d.Socket, "state", o.Dir, "workers", o.jobs}
	if o.cluster.wanted() {
		attrs = []any{"socket", d.Socket, "nats", o.cluster.URL, "queue", o.cluster.Name, "workers", o.jobs}
	}
	if metrics != nil {
		defer serveMetrics(metrics, pool)()
		attrs = append(attrs, "metrics", metrics.Addr())
	}
	log.Info("listening", attrs...)
	announce("READY=1")

	select {
	case <-pool.Done():
		return pool.Err()
	case first := <-signals:
		log.Info("stopping once the running jobs have finished", "signal", first, "drain", o.drain)
		return o.stop(pool, signals, log)
	}
}

func (o *serveOptions) stop(pool *client.Pool, signals <-chan os.Signal, log *slog.Logger) error {
	ctx, cancel := context.WithTimeout(context.Background(), o.drain)
	defer cancel()
	go func() {
		<-signals
		cancel()
	}()
	err := pool.Shutdown(ctx)
	switch {
	case errors.Is(err, client.ErrCrashed):
		return err
	case err != nil:
		log.Warn("stopped, after killing the jobs that were still running")
	default:
		log.Info("stopped")
	}
	return nil
}

// serviceManager returns a function that tells systemd of our state, if that is
// listening. Jobs must not inherit the way to do so.
func serviceManager() func(state string) {
	const variable = "NOTIFY_SOCKET"
	path := os.Getenv(variable)
	_ = syscall.Unsetenv(variable)
	return func(state string) {
		if conn, err := net.Dial("unixgram", path); err == nil {
			_, _ = conn.Write([]byte(state))
			_ = conn.Close()
		}
	}
}
