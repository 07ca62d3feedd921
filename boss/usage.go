package boss

import (
	"encoding/binary"

	"github.com/bossworker/bossworker/boss/internal/sched"
	"github.com/bossworker/bossworker/internal/ledger"
)

// usageReport passes on what a worker has measured of a job.
func usageReport(record *ledger.Record) sched.Report {
	// A report with no usage at all would stand for the job's result.
	usage := sched.Usage{CPU: max(record.Duration, 1)}
	_, _ = binary.Decode(record.Body, binary.LittleEndian, &usage.PeakMemory) // it stays 0 if there is none
	return sched.Report{Number: record.Number, Starts: []int64{int64(record.Start)}, Durations: []int64{0}, Usage: usage}
}
