package worker

import (
	"slices"

	"github.com/bossworker/bossworker/internal/ledger"
)

const (
	// A job is at most two windows ahead of the reader of its output.
	outputWindow = 256 << 10
	outputPiece  = 32 << 10
)

// An output is one of a job's two streams. What Write has accepted is in the
// ledger, so it survives a crash or a kill.
type output struct {
	job  *job
	kind ledger.Kind
}

func (o output) Write(p []byte) (n int, err error) {
	if o.job.worker.reporter.recordFirstOutput(o, p) {
		return len(p), nil
	}
	j, s := o.job, o.job.state()
	s.writing.Lock()
	defer s.writing.Unlock()
	for piece := range slices.Chunk(p, outputPiece) {
		if s.written >= outputWindow {
			o.nextWindow(s)
		}
		if err := s.ctx.Err(); err != nil {
			// A job that is being stopped may still say why, until it has returned.
			if s.commands.ended() || s.written+len(piece) > 2*outputWindow {
				return n, err
			}
		}
		o.put(&ledger.Record{Kind: o.kind, Number: j.number, Start: j.start, Body: piece})
		s.written += len(piece)
		n += len(piece)
	}
	return n, nil
}

// firstOutput counts what the running job has written without a state.
type firstOutput struct {
	job   *job
	bytes int
}

// recordFirstOutput records the first little that a job writes, and reports whether it
// could. That needs no flow control, and so spares the job its state and timer. The
// job's end sets its state before its result is recorded, so nothing can follow that.
func (r *reporter) recordFirstOutput(o output, p []byte) bool {
	j := o.job
	if j.assignment.Shared || len(p) == 0 {
		return false
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	if j.live.Load() != nil {
		return false
	}
	if r.first.job != j {
		r.first = firstOutput{job: j}
	}
	if r.first.bytes+len(p) >= outputPiece || !r.outbox.Append(&ledger.Record{Kind: o.kind, Number: j.number, Start: j.start, Body: p}) {
		return false
	}
	r.first.bytes += len(p)
	r.armLocked()
	return true
}

// nextWindow waits until the window before last has been read.
func (o output) nextWindow(s *state) {
	if s.creditDue {
		select {
		case <-s.credit:
		case <-s.ctx.Done():
		}
	}
	if s.ctx.Err() == nil {
		o.put(&ledger.Record{Kind: ledger.WantCredit, Number: o.job.number, Start: o.job.start})
		s.written, s.creditDue = 0, true
	}
}

func (o output) put(record *ledger.Record) {
	r := o.job.worker.reporter
	if _, backlog := r.record(record); record.Kind == ledger.WantCredit || backlog >= outputPiece {
		r.flushSoon()
	} else {
		r.flushLater()
	}
}
