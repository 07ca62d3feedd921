package client

import (
	"cmp"
	"context"
	"errors"
	"log/slog"

	"google.golang.org/protobuf/proto"

	"github.com/bossworker/bossworker/internal/logwire"
	pb "github.com/bossworker/bossworker/proto"
)

// receiveNews takes the parts of a message that concern no job. It calls the
// application's logger, so it must be called without the lock.
func (p *Pool) receiveNews(response *pb.SessionResponse) {
	p.log(response.Logs)
	for _, record := range response.Records {
		p.logRecord(record)
	}
	if len(response.EndError) > 0 {
		p.endErrors = append(p.endErrors, errors.New(string(response.EndError)))
	}
	if response.Reloaded != nil {
		p.reloaded <- response.Reloaded
	}
}

func (p *Pool) log(entries []*pb.Log) {
	logger := p.logger.Load()
	if logger == nil {
		return
	}
	for _, e := range entries {
		var attrs []slog.Attr
		if e.Pid != 0 || e.Slot != 0 {
			attrs = append(attrs, slog.Int("pid", int(e.Pid)), slog.Int("slot", int(e.Slot)))
		}
		if len(e.Detail) > 0 {
			attrs = append(attrs, slog.String("detail", string(e.Detail)))
		}
		logger.LogAttrs(context.Background(), slog.Level(e.Level), e.Event, attrs...)
	}
}

// logRecord passes on what a worker has logged.
func (p *Pool) logRecord(data []byte) {
	ctx, logger := context.Background(), cmp.Or(p.logger.Load(), slog.Default())
	record, stopFailure, err := logwire.Decode(data)
	if err != nil {
		logger.Error("a worker's log record is damaged", "detail", err)
		return
	}
	if stopFailure != nil && p.closing.Err() != nil {
		failure := new(pb.Failure)
		_ = proto.Unmarshal(stopFailure, failure) // at worst it has no text
		p.endErrors = append(p.endErrors, &relayedError{"a worker did not stop cleanly: " + string(failure.Message), recognise(failure)})
		return
	}
	if logger.Enabled(ctx, record.Level) {
		_ = logger.Handler().Handle(ctx, record) // slog ignores this error too
	}
}

// lowestLevel returns the lowest level that a logger, or else the default one, records.
func lowestLevel(logger *slog.Logger) slog.Level {
	logger = cmp.Or(logger, slog.Default())
	level := slog.LevelDebug - 16
	for level < slog.LevelError+16 && !logger.Enabled(context.Background(), level) {
		level++
	}
	return level
}
