package boss

import (
	"bytes"
	"errors"

	"google.golang.org/protobuf/proto"

	"github.com/bossworker/bossworker/boss/internal/sched"
	"github.com/bossworker/bossworker/internal/ledger"
	"github.com/bossworker/bossworker/internal/shm"
	"github.com/bossworker/bossworker/internal/wire"
	pb "github.com/bossworker/bossworker/proto"
)

// Unread returns what the worker has recorded and the boss has not yet seen.
func (c *connection) Unread() ([]sched.Report, error) {
	records, err := c.outbox.Unread()
	if err != nil {
		return nil, err
	}
	return c.parse(records)
}

// reportsIn returns the news in a response, as far as it makes sense.
func (c *connection) reportsIn(response *pb.WorkResponse) (reports []sched.Report, err error) {
	if outbox := response.Outbox; outbox != nil {
		records, err := wire.Payload(response.Payloads, outbox.Payload)
		if err == nil {
			records, err = c.outbox.Accept(outbox.Position, records)
		}
		if err == nil {
			reports, err = c.parse(records)
		}
		if err != nil {
			return reports, err
		}
	}
	for _, r := range response.Reports {
		output, err := wire.Payload(response.Payloads, r.Payload)
		if err == nil {
			err = c.retain(output)
		}
		if err != nil {
			return reports, err
		}
		restrict(r.Failure)
		reports = append(reports, single(&ledger.Record{Number: r.Number, Body: output}, r.StartNs, max(r.DurationNs, 0), r.Failure))
	}
	return reports, nil
}

// restrict changes a failure into one that a worker may report. All other outcomes are
// for the scheduler to decide.
func restrict(failure *pb.Failure) {
	switch {
	case failure == nil:
	case failure.Status == pb.Status_STATUS_CANCELLED && failure.Cause == pb.Cause_CAUSE_DEADLINE:
	case failure.Status == pb.Status_STATUS_TIMEOUT || failure.Status == pb.Status_STATUS_CRASHED:
		failure.Cause = pb.Cause_CAUSE_UNSPECIFIED
	default:
		failure.Status, failure.Cause = pb.Status_STATUS_FAILED, pb.Cause_CAUSE_UNSPECIFIED
	}
}

// single returns a report on one job.
func single(record *ledger.Record, start, duration int64, failure *pb.Failure) sched.Report {
	times := []int64{start, duration}
	return sched.Report{
		Number: record.Number, Values: wire.Batch{Sizes: []uint32{uint32(len(record.Body))}, Data: record.Body},
		Starts: times[:1:1], Durations: times[1:], Failure: failure,
	}
}

// parse turns records into reports, gathering results that were ok into runs.
func (c *connection) parse(records []byte) (reports []sched.Report, err error) {
	var record ledger.Record
	for len(records) > 0 {
		rest, err := record.Parse(records)
		if err != nil {
			return reports, err
		}
		report, afterRun := gather(record.Number, records)
		switch {
		case len(report.Starts) > 0:
			rest = afterRun
		case record.Kind == ledger.Returning:
			report = single(&record, int64(record.Start), 0, nil)
			report.Returning = true
		case record.Kind == ledger.Log:
			c.forwardLog(bytes.Clone(record.Body))
			records = rest
			continue
		case record.Kind == ledger.Usage:
			report = usageReport(&record)
		case record.Kind != ledger.Result:
			report = single(&record, int64(record.Start), 0, nil)
			report.Output = &pb.Output{Stderr: record.Kind == ledger.Stderr}
			if record.Kind == ledger.WantCredit {
				report.Output.Credit = &pb.Credit{Worker: c.worker.ID(), Number: record.Number}
			}
		default:
			report, err = c.alone(&record)
			if err != nil {
				return reports, errors.Join(ledger.ErrCorrupt, err)
			}
		}
		reports, records = append(reports, report), rest
	}
	return reports, nil
}

// plain reports whether a record is a result that was ok, and is not in shared memory.
func plain(record *ledger.Record) bool {
	return record.Kind == ledger.Result && len(record.Failure) == 0 && !shm.IsReference(record.Body)
}

// alone returns the report on a result that is not plain.
func (c *connection) alone(record *ledger.Record) (sched.Report, error) {
	failure, err := c.decodeFailure(record.Failure)
	if err != nil {
		return sched.Report{}, err
	}
	return single(record, int64(record.Start), int64(record.Duration), failure), c.retain(record.Body)
}

// A failureRecord is a failure with the bytes that it was decoded from.
type failureRecord struct {
	encoded []byte
	failure *pb.Failure
}

// decodeFailure returns nil for no bytes. Jobs often fail alike, and then share one
// failure, which nobody may change.
func (c *connection) decodeFailure(recorded []byte) (*pb.Failure, error) {
	const mostKept = 1 << 10
	if len(recorded) == 0 {
		return nil, nil
	}
	encoded, err := c.inline(recorded)
	if err != nil {
		return nil, err
	}
	if c.latest.failure != nil && bytes.Equal(encoded, c.latest.encoded) {
		return c.latest.failure, nil
	}
	failure := new(pb.Failure)
	if err := proto.Unmarshal(encoded, failure); err != nil {
		return nil, err
	}
	restrict(failure)
	if len(encoded) <= mostKept {
		c.latest = failureRecord{bytes.Clone(encoded), failure}
	}
	return failure, nil
}

// retain takes over a value from the worker, if that is a reference.
func (c *connection) retain(value []byte) error {
	if !shm.IsReference(value) {
		return nil
	}
	id, err := shm.Retain(value)
	if err == nil {
		c.out.Add(0, func(m *pb.WorkRequest) { m.Retained = append(m.Retained, id) })
	}
	return err
}

// inline returns the bytes that a value from the worker stands for.
func (c *connection) inline(value []byte) ([]byte, error) {
	if !shm.IsReference(value) {
		return value, nil
	}
	if err := c.retain(value); err != nil {
		return nil, err
	}
	defer shm.Release(value)
	return shm.Inline(value)
}

// measureJob returns how many records, from the front, are a job's pieces of output
// and then its plain result. It returns 0 if they are anything else.
func measureJob(number uint64, records []byte) (count int, rest []byte) {
	// The search is repeated from each piece of a job that has no result yet.
	const mostPieces = 8
	var record ledger.Record
	for count < mostPieces {
		rest, err := record.Parse(records)
		isPiece := (record.Kind == ledger.Stdout || record.Kind == ledger.Stderr) && len(record.Body) > 0
		switch {
		case err != nil || record.Number != number:
			return 0, nil
		case plain(&record):
			return count + 1, rest
		case !isPiece:
			return 0, nil
		}
		count, records = count+1, rest
	}
	return 0, nil
}

// gather makes one report of the whole jobs at the front of records that were ok, and
// have consecutive numbers from first. The report is empty if there is none.
func gather(first uint64, records []byte) (report sched.Report, rest []byte) {
	jobs, total := 0, 0
	for rest = records; ; jobs++ {
		count, after := measureJob(first+uint64(jobs), rest)
		if count == 0 {
			break
		}
		total, rest = total+count, after
	}
	if jobs == 0 {
		return report, rest
	}
	times := make([]int64, 2*jobs)
	report = sched.Report{
		Number: first, Starts: times[:0:jobs], Durations: times[jobs:jobs], Pieces: make([]sched.Piece, 0, total-jobs),
		// The results are packed in place, unless that would overwrite pieces.
		Values: wire.Batch{Sizes: make([]uint32, 0, jobs), Data: records[:0]},
	}
	if total > jobs {
		report.Values.Data = nil
	}
	var record ledger.Record
	for range total {
		records, _ = record.Parse(records)
		if record.Kind != ledger.Result {
			report.Pieces = append(report.Pieces, sched.Piece{Number: record.Number, Stderr: record.Kind == ledger.Stderr, Data: record.Body})
			continue
		}
		report.Values.Sizes = append(report.Values.Sizes, uint32(len(record.Body)))
		report.Values.Data = append(report.Values.Data, record.Body...)
		report.Starts = append(report.Starts, int64(record.Start))
		report.Durations = append(report.Durations, int64(record.Duration))
	}
	return report, rest
}
