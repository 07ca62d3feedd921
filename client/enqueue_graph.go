package client

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math"
	"slices"
	"time"

	"github.com/bossworker/bossworker/internal/attrs"
	"github.com/bossworker/bossworker/internal/codec"
	pb "github.com/bossworker/bossworker/proto"
)

// A Graph is jobs to enqueue together, all or none. They may be of different tasks,
// and may wait for each other. Add them with [Task.AddTo], and store them with
// [Pool.EnqueueGraph]. The zero value is empty. It is for one goroutine at a time.
type Graph struct {
	sections     []*graphSection
	dependencies []*pb.Dependencies
	jobs, bytes  int
	encoder      codec.Encoder
}

// A graphSection is consecutive jobs with one task and label.
type graphSection struct {
	plan       *plan
	label      string
	inputs     pb.Values
	attributes *pb.Attributes
}

// A Node is a job's position in its [Graph], from 0.
type Node int

// A Placement is what one job of a [Graph] has besides the [Filing] of them all.
type Placement struct {
	// After and AfterEnd are as in a Filing, but name earlier jobs of the graph.
	After, AfterEnd []Node
	NotBefore       time.Time
	// Label replaces the filing's.
	Label string
}

// A Receipt names the jobs of a submission.
type Receipt struct {
	// IDs are in the order of the nodes.
	IDs []JobID
	// Existing says that the key was known: nothing was added, and IDs are the earlier jobs.
	Existing bool
}

// AddTo adds a job to a graph. It fails if the input cannot be encoded, or if the
// graph's inputs would pass 256 MiB.
func (t Task[In, Out]) AddTo(g *Graph, in In, placement Placement) (Node, error) {
	return t.addTo(g, &in, &placement)
}

func (t *Task[In, Out]) addTo(g *Graph, in *In, placement *Placement) (Node, error) {
	section, err := g.sectionFor(t.plan, placement.Label)
	if err != nil {
		return 0, err
	}
	dependencies, err := g.dependenciesOf(placement)
	if err != nil {
		return 0, err
	}
	data, err := t.in.Append(&g.encoder, section.inputs.Data, in)
	if err != nil {
		return 0, fmt.Errorf("input %d: %w", g.jobs, inputError(err))
	}
	size := len(data) - len(section.inputs.Data)
	if g.bytes+size > codec.MaxSize {
		return 0, errors.New("the inputs are larger than 256 MiB together; enqueue fewer at a time")
	}
	own, err := t.placedAttributes(in, placement.NotBefore)
	if err != nil {
		return 0, fmt.Errorf("input %d: %w", g.jobs, err)
	}
	if own != nil || section.attributes != nil {
		section.attributes = attrs.Append(section.attributes, len(section.inputs.Sizes), own, 1)
	}
	if dependencies != nil {
		g.addDependencies(dependencies)
	}
	section.inputs.Data = data
	section.inputs.Sizes = append(section.inputs.Sizes, uint32(size))
	g.bytes += size
	g.jobs++
	return Node(g.jobs - 1), nil
}

// placedAttributes returns the attributes of one job, or nil if it has none.
func (t *Task[In, Out]) placedAttributes(in *In, notBefore time.Time) (*pb.Attributes, error) {
	if !t.hasAttributes() && notBefore.IsZero() {
		return nil, nil
	}
	own := new(pb.Attributes)
	if !notBefore.IsZero() {
		own.NotBeforeNs = []int64{storedTime(notBefore)}
	}
	return own, t.appendAttributes(own, *in)
}

// sectionFor returns the section that the next job joins.
func (g *Graph) sectionFor(plan *plan, label string) (*graphSection, error) {
	if n := len(g.sections); n > 0 && g.sections[n-1].plan == plan && g.sections[n-1].label == label {
		return g.sections[n-1], nil
	}
	if plan.failFast {
		return nil, errors.New("enqueued jobs stand alone, so FailFast does not apply to them")
	}
	section := &graphSection{plan: plan, label: label}
	g.sections = append(g.sections, section)
	return section, nil
}

// dependenciesOf returns those of the next job, or nil if it has none.
func (g *Graph) dependenciesOf(placement *Placement) (_ *pb.Dependencies, err error) {
	if len(placement.After)+len(placement.AfterEnd) == 0 {
		return nil, nil
	}
	positions := func(nodes []Node) []uint32 {
		list := make([]uint32, len(nodes))
		for i, node := range nodes {
			if node < 0 || int(node) >= g.jobs {
				err = fmt.Errorf("input %d waits for node %d, which is not in the graph", g.jobs, node)
			}
			list[i] = uint32(node)
		}
		return list
	}
	dependencies := &pb.Dependencies{Job: uint32(g.jobs), After: positions(placement.After), AfterEnd: positions(placement.AfterEnd)}
	return dependencies, err
}

// addDependencies lets consecutive jobs that wait for the same ones share an entry, which
// keeps a large fan-out small.
func (g *Graph) addDependencies(d *pb.Dependencies) {
	if len(g.dependencies) > 0 {
		last := g.dependencies[len(g.dependencies)-1]
		if last.Job+last.Followers+1 == d.Job && slices.Equal(last.After, d.After) && slices.Equal(last.AfterEnd, d.AfterEnd) {
			last.Followers++
			return
		}
	}
	g.dependencies = append(g.dependencies, d)
}

// storedTime returns nanoseconds since 1970, or the nearest that fit; 0 for no time.
func storedTime(t time.Time) int64 {
	if t.Before(time.Unix(0, 0)) {
		return 0
	}
	if t.After(time.Unix(0, math.MaxInt64)) {
		return math.MaxInt64
	}
	return t.UnixNano()
}

// EnqueueGraph is [Task.Enqueue] for the jobs of a graph.
func (p *Pool) EnqueueGraph(ctx context.Context, filing Filing, g *Graph) (_ Receipt, err error) {
	if p.queue == nil {
		return Receipt{}, ErrNoQueue
	}
	if len(g.sections) == 0 {
		return Receipt{}, nil
	}
	carrier, done := p.program.beginSubmission(ctx, g.sections[0].plan.steps[0].task)
	if done != nil {
		defer func() { done(err) }()
	}
	p.mu.Lock()
	timeout := p.config.Timeout // which Reload may change
	p.mu.Unlock()
	request, err := g.request(&filing, timeout, carrier)
	if err != nil {
		return Receipt{}, err
	}
	response, err := p.queue.enqueue(ctx, request)
	if err != nil {
		return Receipt{}, queueError(ctx, err)
	}
	return Receipt{IDs: idsOf([]*pb.Span{response.Ids}, math.MaxInt), Existing: response.Existing}, nil
}

func (g *Graph) request(filing *Filing, timeout time.Duration, carrier string) (*pb.EnqueueRequest, error) {
	secret, err := encodeSecret(filing.Secret)
	if err != nil {
		return nil, err
	}
	sections := make([]*pb.Section, len(g.sections))
	for i, s := range g.sections {
		spec := &pb.Spec{
			Steps: s.plan.carrying(carrier).wire(timeout),
			Label: []byte(cmp.Or(s.label, filing.Label)), Private: filing.Private, WholeOutput: filing.WholeOutput,
		}
		sections[i] = &pb.Section{Spec: spec, Inputs: &s.inputs, Attributes: s.attributes}
	}
	first := sections[0]
	first.Spec.Key = []byte(filing.Key)
	return &pb.EnqueueRequest{
		Spec: first.Spec, Inputs: first.Inputs, Attributes: first.Attributes, More: sections[1:], Dependencies: g.dependencies,
		After: spansOf(filing.After), AfterEnd: spansOf(filing.AfterEnd), NotBeforeNs: storedTime(filing.NotBefore), Secret: secret,
	}, nil
}

func encodeSecret(secret any) ([]byte, error) {
	if secret == nil {
		return nil, nil
	}
	anything, err := codec.For[any]()
	if err != nil {
		return nil, err
	}
	encoded, err := anything.Append(new(codec.Encoder), nil, &secret)
	if err != nil {
		return nil, fmt.Errorf("encoding the secret: %w", err)
	}
	return encoded, nil
}
