package cluster

import (
	"slices"

	"google.golang.org/protobuf/proto"

	"github.com/bossworker/bossworker/boss/cluster/internal/stream"
	"github.com/bossworker/bossworker/boss/internal/queue"
	"github.com/bossworker/bossworker/internal/span"
	pb "github.com/bossworker/bossworker/proto"
)

// A batch is rewritten whole at each change, so one that is larger than this is split.
const (
	maxBatchSize = 128 << 10
	maxBatchRuns = 256
)

// A batch is a pb.PendingBatch, and where it is stored. It is never changed in place.
// It is one of these:
//
//   - ready: its jobs are ready and have one route, and it has a work item there;
//   - claimed: it was ready, still has that item, and a boss has leased its jobs;
//   - waiting: none of its jobs is ready, and it has a timer if any waits for a time;
//   - staged: its jobs are accepted, but are not yet sorted into the other kinds.
type batch struct {
	data    *pb.PendingBatch
	subject string
	seq     uint64
}

// batchesIn returns the batches in a record, of which only a staged one has several.
func batchesIn(record *stream.Record) ([]*batch, error) {
	data := new(pb.PendingBatch)
	if err := decode(record, data); err != nil {
		return nil, err
	}
	all := data.Bundled
	if len(all) == 0 {
		all = []*pb.PendingBatch{data}
	}
	batches := make([]*batch, len(all))
	for i, data := range all {
		if len(data.Spec.GetSteps()) == 0 || !validRuns(data.Runs) {
			return nil, damaged(record.Subject)
		}
		if data.WorkQueue == "" && !data.Waiting {
			readFormat1(data)
		}
		batches[i] = &batch{data, record.Subject, record.Seq}
	}
	return batches, nil
}

// readFormat1 fills in what a batch of format 1 says in other ways.
func readFormat1(data *pb.PendingBatch) {
	step := data.Spec.Steps[0]
	data.WorkQueue = route{tasks: []string{taskToken(step.Task)}, priority: step.Priority}.name()
	if data.Holder == 0 && len(data.Cancels) == 0 {
		return
	}
	table := queue.Table{Spec: data.Spec, Runs: data.Runs}
	table.Apply(span.All, queue.Lease{})
	for _, cancel := range data.Cancels {
		for _, ids := range cancel.Ids {
			table.Apply(fromWire(ids), queue.Cancel{Cause: cancel.Cause})
		}
	}
	data.Runs, data.Cancels = table.Runs, nil
}

func (b *batch) ids() span.Set { return idsOf(b.data.Runs) }

// subset returns a new batch that has only the given jobs of another, with all that
// belongs to them. It is not yet claimed, ready or waiting.
func subset(data *pb.PendingBatch, runs []*pb.Run) *pb.PendingBatch {
	ids := idsOf(runs)
	unrelated := func(s *pb.Span) bool { return !ids.Overlaps(fromWire(s)) }
	return &pb.PendingBatch{
		Spec: data.Spec, Submission: data.Submission, Runs: runs, Secret: data.Secret,
		Chunks: slices.DeleteFunc(slices.Clone(data.Chunks), unrelated), ChunkName: data.ChunkName,
		Written: entriesOf(ids, data.Written), StepInputs: entriesOf(ids, data.StepInputs),
		Dependents: slices.DeleteFunc(slices.Clone(data.Dependents), func(d *pb.Dependents) bool { return unrelated(d.Of) }),
	}
}

// split halves a batch until each piece is small enough, or is one job.
func split(data *pb.PendingBatch) []*pb.PendingBatch {
	ids := idsOf(data.Runs)
	// Halving does nothing about a large schedule, which each half would have.
	shared := proto.Size(data.Runs[0].Schedule)
	if ids.Len() == 1 || (len(data.Runs) <= maxBatchRuns && proto.Size(data)-shared <= maxBatchSize) {
		return []*pb.PendingBatch{data}
	}
	middle := queue.Hull(lowest(ids, ids.Len()/2)).To
	if len(data.Runs) > maxBatchRuns {
		middle = data.Runs[len(data.Runs)/2].Id
	}
	// Every scan lists the batches that reach across blocks, so there should be few.
	if start := blockOf(middle).From; start > ids[0].From {
		middle = start
	}
	front, back := divide(data.Runs, span.Set{{To: middle}})
	return append(split(subset(data, front)), split(subset(data, back))...)
}

// sorted returns jobs that no boss holds as ready and waiting batches.
func sorted(data *pb.PendingBatch, runs []*pb.Run) (batches []*pb.PendingBatch) {
	var names []string
	byQueue := map[string][]*pb.Run{} // with "" for those that wait
	for _, r := range runs {
		name := ""
		if queue.Leasable(r) {
			name = routeOf(data.Spec, r).name()
		}
		if byQueue[name] == nil {
			names = append(names, name)
		}
		byQueue[name] = append(byQueue[name], r)
	}
	for _, name := range names {
		for _, piece := range split(subset(data, byQueue[name])) {
			piece.WorkQueue, piece.Waiting = name, name == ""
			batches = append(batches, piece)
		}
	}
	return batches
}

// narrowWaiting cuts each short waiting batch in two where a block ends. Half of all full
// claims reach across blocks. If their jobs stayed so through a back-off, every scan would
// have to list them.
func narrowWaiting(batches []*pb.PendingBatch) (narrow []*pb.PendingBatch) {
	for _, data := range batches {
		ids := queue.Hull(idsOf(data.Runs))
		front, back := divide(data.Runs, span.Set{blockOf(ids.From)})
		if !data.Waiting || len(back) == 0 || ids.Len() > blockSize {
			narrow = append(narrow, data)
			continue
		}
		narrow = slices.Concat(narrow, sorted(data, front), sorted(data, back))
	}
	return narrow
}

// nextDue returns when a waiting batch must be looked at again, or 0 if no time matters.
func nextDue(data *pb.PendingBatch) int64 {
	due := data.Spec.DeadlineNs
	for _, r := range data.Runs {
		if queue.StateOf(r) == pb.State_STATE_SCHEDULED && (due == 0 || r.Schedule.DueNs < due) {
			due = r.Schedule.DueNs
		}
	}
	return due
}
