// Command service is an HTTP service around work that may crash or hang. Each worker
// loads a model once. A request has a deadline, and gets 503 when too many wait.
// SIGHUP loads the model again without failing a request, and SIGTERM ends the service
// once its requests have been answered. A request's spans form one trace.
//
//	go run . -model model.json &
//	curl -d 'a good day' localhost:8080/score
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"io"
	"log"
	"log/slog"
	"net"
	"net/http"
	"os"
	"os/signal"
	"syscall"
	"time"

	"github.com/bossworker/bossworker/client"
)

var (
	address    = flag.String("listen", "localhost:8080", "the address to listen on")
	modelPath  = flag.String("model", "model.json", "a JSON object that gives words their weights")
	tracesPath = flag.String("traces", "traces.jsonl", "the file that spans are added to")
	workers    = flag.Int("workers", 0, "the number of workers (default: one for each CPU)")
	maxQueued  = flag.Int("queue", 100, "how many requests may wait for a worker")
	maxJobs    = flag.Int("recycle", 10_000, "replace a worker after this many requests")
	deadline   = flag.Duration("deadline", 2*time.Second, "the limit for a request, waiting included")
)

func main() {
	client.Main()
	flag.Parse()
	if err := run(context.Background()); err != nil {
		log.Fatal(err)
	}
}

func run(ctx context.Context) (err error) {
	signals := make(chan os.Signal, 1)
	signal.Notify(signals, syscall.SIGHUP, syscall.SIGTERM, syscall.SIGINT)

	provider, err := startTracing(ctx, *tracesPath)
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, provider.Shutdown(ctx)) }()

	config := client.Config{
		Workers: *workers, MaxQueued: *maxQueued, MaxJobsPerWorker: *maxJobs,
		RecycleAbove: 500 << 20, MaxMemory: 1 << 30, Logger: slog.Default(),
		Locals: []client.LocalConfig{tracing.With(*tracesPath), model.With(*modelPath)},
	}
	pool, err := client.Start(config)
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, pool.Shutdown(ctx)) }()

	listener, err := net.Listen("tcp", *address)
	if err != nil {
		return err
	}
	mux := http.NewServeMux()
	mux.Handle("POST /score", traced(func(w http.ResponseWriter, r *http.Request) { answer(w, r, pool) }))
	server := &http.Server{Handler: mux, ReadTimeout: 10 * time.Second}
	failed := make(chan error, 1)
	go func() { failed <- server.Serve(listener) }()
	fmt.Println("listening on", listener.Addr())

	for {
		select {
		case err := <-failed:
			return err
		case <-pool.Done():
			return pool.Err()
		case received := <-signals:
			if received != syscall.SIGHUP {
				return server.Shutdown(ctx)
			}
			if err := pool.Reload(ctx, config); err != nil {
				fmt.Println("keeping the old model:", err)
			} else {
				fmt.Println("reloaded")
			}
		}
	}
}

func answer(w http.ResponseWriter, r *http.Request, pool *client.Pool) {
	text, err := io.ReadAll(http.MaxBytesReader(w, r.Body, 1<<20))
	if err != nil {
		http.Error(w, err.Error(), http.StatusBadRequest)
		return
	}
	// The job ends with this context: at the deadline, or when the caller hangs up.
	ctx, cancel := context.WithTimeout(r.Context(), *deadline)
	defer cancel()
	total, err := score.Submit(ctx, pool, string(text)).Wait(ctx)
	switch {
	case err == nil:
		fmt.Fprintln(w, total)
	case errors.Is(err, errEmpty):
		http.Error(w, errEmpty.Error(), http.StatusBadRequest)
	case errors.Is(err, client.ErrBusy):
		w.Header().Set("Retry-After", "1")
		http.Error(w, "too many requests are waiting", http.StatusServiceUnavailable)
	case errors.Is(err, context.DeadlineExceeded):
		http.Error(w, "the text took too long", http.StatusGatewayTimeout)
	default:
		slog.ErrorContext(ctx, "scoring failed", "err", err)
		http.Error(w, "the text could not be scored", http.StatusInternalServerError)
	}
}
