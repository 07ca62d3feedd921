package boss

import (
	"errors"

	"google.golang.org/protobuf/proto"

	"github.com/bossworker/bossworker/boss/internal/sched"
	"github.com/bossworker/bossworker/internal/ledger"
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
		if err != nil {
			return reports, err
		}
		reports = append(reports, single(&ledger.Record{Number: r.Number, Body: output}, r.StartNs, max(r.DurationNs, 0), r.Failure))
	}
	return reports, nil
}

// single returns a report on one job.
func single(record *ledger.Record, start, duration int64, failure *pb.Failure) sched.Report {
	if failure != nil && failure.Status != pb.Status_STATUS_TIMEOUT {
		failure.Status, failure.Cause = pb.Status_STATUS_FAILED, pb.Cause_CAUSE_UNSPECIFIED
	}
	return sched.Report{
		Number: record.Number, Values: wire.Batch{Sizes: []uint32{uint32(len(record.Body))}, Data: record.Body},
		Starts: []int64{start}, Durations: []int64{duration}, Failure: failure,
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
		var report sched.Report
		switch {
		case record.Kind != ledger.Result:
			report = single(&record, int64(record.Start), 0, nil)
			report.Output = &pb.Output{Stderr: record.Kind == ledger.Stderr}
			if record.Kind == ledger.WantCredit {
				report.Output.Credit = &pb.Credit{Worker: c.worker.ID(), Number: record.Number}
			}
		case len(record.Failure) > 0:
			failure := new(pb.Failure)
			if err := proto.Unmarshal(record.Failure, failure); err != nil {
				return reports, errors.Join(ledger.ErrCorrupt, err)
			}
			report = single(&record, int64(record.Start), int64(record.Duration), failure)
		default:
			report, rest = gather(record.Number, records)
		}
		reports, records = append(reports, report), rest
	}
	return reports, nil
}

// gather takes the results at the front of records that were ok and have
// consecutive numbers from first. It packs their outputs in place.
func gather(first uint64, records []byte) (report sched.Report, rest []byte) {
	var record ledger.Record
	n := 0
	for rest = records; len(rest) > 0; n++ {
		after, err := record.Parse(rest)
		if err != nil || record.Kind != ledger.Result || len(record.Failure) > 0 || record.Number != first+uint64(n) {
			break
		}
		rest = after
	}
	times := make([]int64, 2*n)
	report = sched.Report{Number: first, Values: wire.Batch{Sizes: make([]uint32, n), Data: records[:0]}, Starts: times[:n], Durations: times[n:]}
	for i := range n {
		records, _ = record.Parse(records)
		report.Values.Sizes[i], report.Starts[i], report.Durations[i] = uint32(len(record.Body)), int64(record.Start), int64(record.Duration)
		report.Values.Data = append(report.Values.Data, record.Body...)
	}
	return report, rest
}
