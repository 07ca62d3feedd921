package worker

import (
	"context"
	"log"
	"log/slog"
	"os"
	"slices"
	"time"

	"google.golang.org/protobuf/proto"

	"github.com/bossworker/bossworker/internal/logwire"
	pb "github.com/bossworker/bossworker/proto"
)

// ForwardLogs has slog's default logger send records of at least a level to the
// application. Call it from Program.Start.
func ForwardLogs(level slog.Level) {
	// SetDefault would take package log along, whose Fatal belongs in the crash report.
	writer, flags := log.Writer(), log.Flags()
	slog.SetDefault(slog.New(&logHandler{worker: self.worker, level: level}))
	log.SetOutput(writer)
	log.SetFlags(flags)
}

// A logHandler forwards records through the ledger, so that they survive a crash.
type logHandler struct {
	worker *worker
	level  slog.Level
	scopes []scope // outermost first
}

// A scope is a call of WithGroup, or else of WithAttrs.
type scope struct {
	group string
	attrs []slog.Attr
}

func (h *logHandler) Enabled(_ context.Context, level slog.Level) bool { return level >= h.level }

func (h *logHandler) WithAttrs(attrs []slog.Attr) slog.Handler { return h.with(scope{attrs: attrs}) }

func (h *logHandler) WithGroup(name string) slog.Handler { return h.with(scope{group: name}) }

func (h *logHandler) with(s scope) slog.Handler {
	return &logHandler{h.worker, h.level, append(slices.Clip(h.scopes), s)}
}

func (h *logHandler) Handle(ctx context.Context, r slog.Record) error {
	attrs := slices.Collect(r.Attrs)
	for _, s := range slices.Backward(h.scopes) {
		if s.group == "" {
			attrs = slices.Concat(s.attrs, attrs)
		} else {
			attrs = []slog.Attr{slog.GroupAttrs(s.group, attrs...)}
		}
	}
	if j := h.worker.loggingJob(ctx); j != nil {
		a := j.assignment
		attrs = append(attrs, slog.String("task", a.Task), slog.Uint64("job", j.id()), slog.Int("attempt", int(a.Attempt)))
	}
	record := slog.NewRecord(r.Time, r.Level, r.Message, r.PC)
	record.AddAttrs(attrs...)
	return h.worker.log(record, nil)
}

// loggingJob returns the job that ctx belongs to, or else the one that has the worker
// to itself just now, or nil.
func (w *worker) loggingJob(ctx context.Context) *job {
	if j, ok := ctx.Value(jobKey{}).(*job); ok {
		return j
	}
	j := w.runner.current.Load()
	if j == nil {
		return nil
	}
	if s := j.live.Load(); s != nil && s.commands.ended() {
		return nil
	}
	return j
}

func (w *worker) logStopFailure(failure *pb.Failure) {
	record := slog.NewRecord(time.Now(), slog.LevelError, "worker did not stop cleanly", 0)
	record.Add("pid", os.Getpid(), "slot", self.slot, "detail", string(failure.Message))
	encoded, _ := proto.Marshal(failure) // it has no field that can be invalid
	_ = w.log(record, encoded)           // nor has the record
}

func (w *worker) log(record slog.Record, stopFailure []byte) error {
	data, err := logwire.Encode(record, stopFailure)
	if err == nil {
		self.hasLogged.Store(true)
		w.reporter.log(data)
	}
	return err
}
