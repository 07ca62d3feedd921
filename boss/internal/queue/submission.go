package queue

import (
	"errors"
	"fmt"
	"math"
	"slices"
	"sort"
	"time"

	"github.com/bossworker/bossworker/internal/attrs"
	"github.com/bossworker/bossworker/internal/span"
	pb "github.com/bossworker/bossworker/proto"
)

// The limits of a submission. Its spec is kept with each batch of its jobs, and its
// secret is added to each input.
const (
	maxKey    = 1 << 10
	maxLabel  = 4 << 10
	maxSecret = 4 << 20
)

// A Submission is a checked request to enqueue jobs, which have no ids yet. A job's
// dependencies always have lower ids than it has, so there can be no cycle.
type Submission struct {
	// Key is that of every section's spec.
	Key []byte
	// Source names the client. Clients take turns.
	Source uint64
	// Secret is kept until the jobs have ended, and given to [Runnable].
	Secret []byte
	// Sections each have at least one job, and Count is the number in all.
	Sections []*pb.Section
	Count    int

	after, afterEnd span.Set
	dependencies    []*pb.Dependencies
	notBefore, now  int64
}

// NewSubmission checks a request, and completes its specs.
func NewSubmission(request *pb.EnqueueRequest, now time.Time) (*Submission, error) {
	s := &Submission{
		Key: request.Spec.GetKey(), Source: request.Source, Secret: request.Secret,
		after: span.FromWire(request.After), afterEnd: span.FromWire(request.AfterEnd), dependencies: request.Dependencies,
		notBefore: request.NotBeforeNs, now: now.UnixNano(),
	}
	if err := checkSecret(s.Secret); err != nil {
		return nil, err
	}
	first := &pb.Section{Spec: request.Spec, Inputs: request.Inputs, Attributes: request.Attributes}
	for _, section := range append([]*pb.Section{first}, request.More...) {
		if err := s.checkSection(section); err != nil {
			return nil, err
		}
		section.Spec.Key, section.Spec.HasSecret, section.Spec.SubmittedNs = s.Key, len(s.Secret) > 0, s.now
		if jobs := len(section.Inputs.GetSizes()); jobs > 0 {
			s.Sections = append(s.Sections, section)
			s.Count += jobs
		}
	}
	return s, s.checkDependencies()
}

func checkSecret(secret []byte) error {
	if len(secret) == 0 {
		return nil
	}
	if len(secret) > maxSecret {
		return fmt.Errorf("a secret may have %d MiB", maxSecret>>20)
	}
	if _, _, err := splitMap(secret); err != nil {
		return errors.New("a secret must be a struct or a map")
	}
	return nil
}

func (s *Submission) checkSection(section *pb.Section) error {
	spec, sizes, data := section.GetSpec(), section.GetInputs().GetSizes(), section.GetInputs().GetData()
	switch {
	case len(spec.GetSteps()) == 0 || span.Size(sizes) != len(data):
		return errors.New("a submission needs a task, and inputs that match their sizes")
	case !attrs.Valid(section.Attributes, len(sizes)):
		return errors.New("a submission's attributes must match its jobs")
	case len(s.Key) > maxKey || len(spec.Label) > maxLabel:
		return fmt.Errorf("a key may have %d bytes and a label %d", maxKey, maxLabel)
	case len(s.Secret) == 0:
		return nil
	}
	for i, size := range sizes {
		if _, _, err := splitMap(data[:size]); err != nil {
			return fmt.Errorf("input %d is not a struct or a map, so a secret cannot be added to it", s.Count+i)
		}
		data = data[size:]
	}
	return nil
}

func (s *Submission) checkDependencies() error {
	for i, d := range s.dependencies {
		if lastJob(d) >= s.Count || (i > 0 && int(d.GetJob()) <= lastJob(s.dependencies[i-1])) {
			return errors.New("a submission's dependencies must be listed in the order of its jobs, each job at most once")
		}
		notEarlier := func(position uint32) bool { return position >= d.GetJob() }
		if slices.ContainsFunc(d.GetAfter(), notEarlier) || slices.ContainsFunc(d.GetAfterEnd(), notEarlier) {
			return fmt.Errorf("input %d may wait only for inputs that come before it", d.GetJob())
		}
	}
	return nil
}

// lastJob returns the position of the last job that has these dependencies.
func lastJob(d *pb.Dependencies) int { return int(d.GetJob()) + int(d.GetFollowers()) }

// Jobs returns a run for each section, with its spec, inputs and attributes, if the
// submission's ids begin at first.
func (s *Submission) Jobs(first uint64) []*pb.Run {
	runs := make([]*pb.Run, len(s.Sections))
	for i, section := range s.Sections {
		runs[i] = &pb.Run{Id: first, Count: uint32(len(section.Inputs.Sizes)), Spec: section.Spec, Inputs: section.Inputs, Attributes: section.Attributes}
		first += uint64(runs[i].Count)
	}
	return runs
}

// Uniform reports whether all the jobs of a section begin in the same state.
func (s *Submission) Uniform(jobs *pb.Run) bool {
	return len(s.dependencies) == 0 && len(jobs.Attributes.GetNotBeforeNs()) == 0
}

// Table returns the initial state of some jobs, without inputs or attributes. They
// are one of the runs of Jobs(first), or any part of one.
func (s *Submission) Table(first uint64, jobs *pb.Run) *Table {
	table := &Table{Spec: jobs.Spec}
	common := s.schedule(first, nil, 0)
	if s.Uniform(jobs) {
		table.Runs = []*pb.Run{{Id: jobs.Id, Count: jobs.Count, Schedule: common}}
		return table
	}
	position := uint32(min(jobs.Id-first, math.MaxUint32))
	next := sort.Search(len(s.dependencies), func(i int) bool { return lastJob(s.dependencies[i]) >= int(position) })
	for i := range jobs.Count {
		var own *pb.Dependencies
		if next < len(s.dependencies) && s.dependencies[next].GetJob() <= position+i {
			own = s.dependencies[next]
			if lastJob(own) == int(position+i) {
				next++
			}
		}
		schedule := common
		if notBefore := attrs.At(jobs.Attributes.GetNotBeforeNs(), int(i)); own != nil || notBefore != 0 {
			schedule = s.schedule(first, own, notBefore)
		}
		table.Runs = appendRun(table.Runs, &pb.Run{Id: jobs.Id + uint64(i), Count: 1, Schedule: schedule})
	}
	return table
}

// schedule returns that of a job with dependencies and a time of its own, or nil if it is ready.
func (s *Submission) schedule(first uint64, own *pb.Dependencies, notBefore int64) *pb.Schedule {
	with := func(common span.Set, positions []uint32) span.Set {
		spans := slices.Clone(common)
		for _, position := range positions {
			spans = append(spans, span.One(first+uint64(position)))
		}
		return span.Collect(spans)
	}
	after, afterEnd := with(s.after, own.GetAfter()), with(s.afterEnd, own.GetAfterEnd())
	schedule := &pb.Schedule{After: after.Wire(), AfterEnd: afterEnd.Wire(), Awaited: after.Or(afterEnd).Wire()}
	if due := max(s.notBefore, notBefore); due > s.now {
		schedule.DueNs = due
	}
	if sameSchedule(schedule, noSchedule) {
		return nil
	}
	return schedule
}
