package span

import (
	"github.com/bossworker/bossworker/internal/attrs"
	pb "github.com/bossworker/bossworker/proto"
)

// Cut returns those jobs of a run that are in s, of which there must be some. It
// shares memory with r.
func Cut(r *pb.Run, s Span) *pb.Run {
	s = s.And(Of(r))
	from, to := int(s.From-r.Id), int(s.To-r.Id)
	part := &pb.Run{
		Id: s.From, Count: uint32(s.Len()), Spec: r.Spec,
		Inputs: cutValues(r.Inputs, from, to), Attributes: attrs.Cut(r.Attributes, from, to),
		Generation: r.Generation, Schedule: r.Schedule, Step: r.Step, Starts: r.Starts,
		Leased: r.Leased, Running: r.Running, StartedNs: r.StartedNs, State: r.State, Obstacle: r.Obstacle,
	}
	if o := r.Outcome; o != nil {
		part.Outcome = &pb.Outcome{
			Failure: o.Failure, Outputs: cutValues(o.Outputs, from, to), Slot: o.Slot, Pid: o.Pid, Earlier: o.Earlier,
			StartsNs: cutColumn(o.StartsNs, from, to), DurationsNs: cutColumn(o.DurationsNs, from, to),
			CpuNs: cutColumn(o.CpuNs, from, to), PeakMemory: cutColumn(o.PeakMemory, from, to),
		}
	}
	return part
}

// Copy returns a run whose fields, and those of its outcome, can be set without
// changing r. It shares all other memory with r.
func Copy(r *pb.Run) *pb.Run { return Cut(r, Of(r)) }

func cutColumn(column []int64, from, to int) []int64 {
	if len(column) == 0 {
		return nil
	}
	return column[from:to:to]
}

func cutValues(v *pb.Values, from, to int) *pb.Values {
	if len(v.GetSizes()) == 0 {
		return nil
	}
	start := Size(v.Sizes[:from])
	end := start + Size(v.Sizes[from:to])
	return &pb.Values{Sizes: v.Sizes[from:to:to], Data: v.Data[start:end:end]}
}

// Size returns how many bytes values of the given sizes have together.
func Size(sizes []uint32) (bytes int) {
	for _, size := range sizes {
		bytes += int(size)
	}
	return bytes
}

// Valid reports whether every list in a run that came from outside has the right
// length, so that Cut is safe.
func Valid(r *pb.Run) bool {
	noneOrAll := func(n int) bool { return n == 0 || n == int(r.Count) }
	values := func(v *pb.Values) bool { return noneOrAll(len(v.GetSizes())) && Size(v.GetSizes()) == len(v.GetData()) }
	o := r.GetOutcome()
	return Of(r).Len() > 0 && values(r.Inputs) && values(o.GetOutputs()) &&
		noneOrAll(len(o.GetStartsNs())) && len(o.GetStartsNs()) == len(o.GetDurationsNs()) &&
		noneOrAll(len(o.GetCpuNs())) && noneOrAll(len(o.GetPeakMemory())) && attrs.Valid(r.Attributes, int(r.Count))
}
