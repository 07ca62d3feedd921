package cli

import (
	"fmt"
	"io"
	"net"
	"net/http"
	"time"

	"github.com/bossworker/bossworker/client"
)

var allStatuses = []client.Status{
	client.StatusOK, client.StatusFailed, client.StatusTimeout, client.StatusCrashed, client.StatusCancelled, client.StatusSkipped,
}

// serveMetrics answers scrapes until stop is called.
func serveMetrics(listener net.Listener, pool *client.Pool) (stop func()) {
	mux := http.NewServeMux()
	mux.HandleFunc("GET /metrics", func(w http.ResponseWriter, r *http.Request) {
		status, err := pool.Status(r.Context())
		if err != nil {
			http.Error(w, err.Error(), http.StatusServiceUnavailable)
			return
		}
		w.Header().Set("Content-Type", "text/plain; version=0.0.4; charset=utf-8")
		writeMetrics(w, &status)
	})
	server := &http.Server{Handler: mux, ReadHeaderTimeout: 10 * time.Second, IdleTimeout: 5 * time.Minute}
	go func() { _ = server.Serve(listener) }()
	return func() { _ = server.Close() }
}

// writeMetrics writes Prometheus's text format. Its names and labels are fixed, and
// the client library's init would be paid at the start of every worker and command.
func writeMetrics(w io.Writer, s *client.DaemonStatus) {
	head := func(name, kind, help string) {
		fmt.Fprintf(w, "# HELP bossworker_%s %s\n# TYPE bossworker_%[1]s %[3]s\n", name, help, kind)
	}
	single := func(name, kind, help string, value float64) {
		head(name, kind, help)
		fmt.Fprintf(w, "bossworker_%s %v\n", name, value)
	}
	byStatus := func(name, kind, help string, counts map[client.Status]int) {
		head(name, kind, help)
		for _, status := range allStatuses {
			fmt.Fprintf(w, "bossworker_%s{status=%q} %d\n", name, status, counts[status])
		}
	}
	single("jobs_queued", "gauge", "Submitted jobs that are neither running nor finished.", float64(s.Queued))
	single("jobs_blocked", "gauge", "Queued jobs that wait for other jobs.", float64(s.Blocked))
	single("jobs_scheduled", "gauge", "Queued jobs that wait for a time.", float64(s.Scheduled))
	single("jobs_paused", "gauge", "Queued jobs that wait to be resumed.", float64(s.Paused))
	single("queue_paused", "gauge", "1 while the whole queue is paused.", oneIf(s.QueuePaused))
	single("jobs_running", "gauge", "Submitted jobs that have been given to a worker.", float64(s.Running))
	single("jobs_attached", "gauge", "Unfinished jobs that end with their client.", float64(s.Attached))
	byStatus("results_kept", "gauge", "Results that have not expired.", s.Kept)
	byStatus("jobs_ended_total", "counter", "Jobs that this boss has ended.", s.Ended)
	single("job_seconds_total", "counter", "How long the last attempts of those jobs ran.", s.Busy.Seconds())
	single("workers", "gauge", "Workers that are ready.", float64(len(s.Workers)))
	single("workers_busy", "gauge", "Workers that are running a job.", float64(busyWorkers(s)))
	single("workers_lost_total", "counter", "Workers that died, or had to be killed.", float64(s.WorkersLost))
	single("clients", "gauge", "Connected clients.", float64(s.Clients))
	single("recording_stalled", "gauge", "1 while results cannot be recorded, as on a full disk.", oneIf(s.Trouble != ""))
	single("start_time_seconds", "gauge", "When the boss started, since 1970.", float64(s.Started.Unix()))
}

func oneIf(holds bool) float64 {
	if holds {
		return 1
	}
	return 0
}

func busyWorkers(s *client.DaemonStatus) (busy int) {
	for _, w := range s.Workers {
		busy += min(w.Running, 1)
	}
	return busy
}
