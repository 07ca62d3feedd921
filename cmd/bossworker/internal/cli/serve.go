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
	"github.com/spf13/pflag"

	"github.com/bossworker/bossworker/boss/store"
	"github.com/bossworker/bossworker/client"
	"github.com/bossworker/bossworker/cmd/bossworker/internal/driver"
	"github.com/bossworker/bossworker/cmd/bossworker/internal/run/command"
)

type serveOptions struct {
	socket          socket
	store           store.Options
	cluster         clusterOptions
	workers         client.Config // what the flags under "Workers" set
	calls           callFlags
	resources       driver.PoolFlags
	jobs            int
	worker, metrics string
	drain, grace    time.Duration
	detach          bool
	detached        bool // this is the process that --detach has started
}

func newServeCommand() *cobra.Command {
	o := &serveOptions{store: store.Options{Keep: store.DefaultKeep}, drain: 30 * time.Second, grace: defaultGrace}
	cmd := &cobra.Command{
		Use:   "serve [flags]",
		Short: "Run a boss that stays, with a durable queue",
		Long: `Run a boss that stays, with a queue that survives its death.

Give it jobs with submit, follow them with status, logs and wait, and end it with
stop. Only you can connect to it or read its state. SIGTERM lets running jobs
finish and keeps the queue; a second signal kills them.`,
		Example: `  bossworker serve --detach -j 4
  bossworker serve --worker 'node worker.js' --metrics 127.0.0.1:9464`,
		DisableFlagsInUseLine: true,
		Args:                  cobra.NoArgs,
		RunE: func(*cobra.Command, []string) error {
			switch {
			case o.detached:
				return o.serveDetached()
			case o.detach:
				return o.startDetached()
			default:
				return o.serve(func() {})
			}
		},
	}
	fs := cmd.Flags()
	fs.SortFlags = false
	fs.IntVarP(&o.jobs, "jobs", "j", runtime.GOMAXPROCS(0), "keep `N` workers, and so run N jobs at once")
	fs.BoolVar(&o.detach, "detach", false, "run in the background, and return once the daemon answers")
	fs.BoolVar(&o.detached, detachedFlag, false, "")
	fs.Lookup(detachedFlag).Hidden = true
	fs.StringVar(&o.store.Dir, "state", "", "keep the queue in `DIR` (default $XDG_STATE_HOME/bossworker)")
	o.socket.register(cmd)
	fs.Var(driver.Duration(&o.store.Keep), "keep", "keep results for this `TIME`")
	fs.Func("max-output", "keep the last `SIZE` of each job's output (default 16M)",
		sizeFlag(&o.store.MaxOutput, 1, "a size, as in 64K or 100M"))
	fs.Var(driver.Duration(&o.drain), "drain", "after SIGTERM, give running jobs this `TIME` to finish")
	fs.Var(driver.Duration(&o.grace), "grace", "the `TIME` that a job with no --grace of its own has to stop")
	fs.StringVar(&o.metrics, "metrics", "", "serve Prometheus metrics at http://`ADDR`/metrics")
	o.resources.Register(fs)
	driver.Group(fs, "Workers", func() { o.registerWorkers(fs) })
	driver.Group(fs, "Cluster", func() { o.cluster.register(fs) })
	return cmd
}

func (o *serveOptions) registerWorkers(fs *pflag.FlagSet) {
	config := &o.workers
	fs.StringVar(&o.worker, "worker", "", "start each worker with this shell `COMMAND`")
	o.calls.register(fs)
	fs.IntVar(&config.MaxJobsPerWorker, "max-jobs", 0, "replace a worker after `N` jobs")
	fs.Func("recycle-above", "replace a worker, between jobs, once it holds this `SIZE`", memoryFlag(&config.RecycleAbove))
	fs.Var(driver.Duration(&config.IdleTimeout), "idle-timeout", "end a worker that has had no job for this `TIME`; they return on demand")
	fs.IntVar(&config.MinWorkers, "min-workers", 0, "with --idle-timeout: keep `N` workers all the same")
}

func (o *serveOptions) daemon(log *slog.Logger) (d client.Daemon, err error) {
	switch {
	case o.jobs < 0 || o.jobs > client.MaxWorkers || (o.jobs == 0 && !o.cluster.wanted()):
		return d, fmt.Errorf("-j must be from 1 to %d; with --nats, 0 makes a boss that only submits", client.MaxWorkers)
	case o.store.Keep <= 0:
		return d, errors.New("--keep must be more than 0, or no result could be read")
	case o.workers.MaxJobsPerWorker < 0:
		return d, errors.New("--max-jobs cannot be negative")
	case o.workers.MinWorkers != 0 && o.workers.IdleTimeout == 0:
		return d, errors.New("--min-workers needs --idle-timeout")
	case o.workers.MinWorkers < 0 || o.workers.MinWorkers > o.jobs:
		return d, errors.New("--min-workers must be from 0 to -j")
	}
	queue, err := o.queue()
	if err != nil {
		return d, err
	}
	sockets, err := o.socket.paths(true)
	if err != nil {
		return d, err
	}
	config := o.workers
	config.Workers, config.Grace, config.Logger = cmp.Or(o.jobs, -1), command.PoolGrace(o.grace), log
	config.Memory, config.GPUs = cmp.Or(o.resources.MemoryBudget, client.AvailableMemory), o.resources.GPUs
	return client.Daemon{Config: config, Socket: sockets[0], Queue: queue, Worker: o.worker, OneByOne: []string{command.TaskName}}, nil
}

func (o *serveOptions) queue() (_ client.Queue, err error) {
	if o.cluster.wanted() {
		return o.sharedQueue()
	}
	err = o.cluster.checkUnused()
	if err == nil && o.store.Dir == "" {
		o.store.Dir, err = defaultState()
	}
	return o.store, err
}

// serve runs the daemon, and calls ready once that answers.
func (o *serveOptions) serve(ready func()) error {
	log := slog.New(slog.NewTextHandler(os.Stderr, nil))
	d, err := o.daemon(log)
	if err != nil {
		return err
	}
	if err := o.calls.apply(o.worker != ""); err != nil {
		return err
	}
	var metrics net.Listener
	if o.metrics != "" {
		metrics, err = net.Listen("tcp", o.metrics)
		if err != nil {
			return fmt.Errorf("--metrics: %w", err)
		}
	}
	signals := make(chan os.Signal, 2)
	signal.Notify(signals, syscall.SIGINT, syscall.SIGTERM)
	// The daemon outlives its terminal, and the reader of its log. Ignoring these
	// signals, unlike catching them, would pass on to jobs.
	signal.Notify(make(chan os.Signal, 1), syscall.SIGHUP, syscall.SIGPIPE)
	defer signal.Stop(signals)
	announce := serviceManager()

	pool, err := client.Serve(d)
	if err != nil {
		return err
	}
	defer pool.Close()
	attrs := []any{"socket", d.Socket, "state", o.store.Dir, "workers", o.jobs}
	if o.cluster.wanted() {
		attrs = []any{"socket", d.Socket, "nats", o.cluster.URL, "queue", o.cluster.Name, "workers", o.jobs}
	}
	if metrics != nil {
		defer serveMetrics(metrics, pool)()
		attrs = append(attrs, "metrics", metrics.Addr())
	}
	log.Info("listening", attrs...)
	announce("READY=1")
	ready()

	select {
	case <-pool.Done():
		if err := pool.Close(); err != nil {
			return err
		}
		log.Info("stopped on request")
		return nil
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
	drained := pool.Shutdown(ctx) == nil
	// Close tells of a boss that died, and of results that it could not store.
	if err := pool.Close(); err != nil {
		return err
	}
	if drained {
		log.Info("stopped")
	} else {
		log.Warn("stopped, after killing the jobs that were still running")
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
