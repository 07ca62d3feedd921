package cli

import (
	"context"
	"fmt"

	"github.com/bossworker/bossworker/client"
	"github.com/bossworker/bossworker/cmd/bossworker/internal/graph"
	"github.com/bossworker/bossworker/cmd/bossworker/internal/input"
	"github.com/bossworker/bossworker/cmd/bossworker/internal/run/command"
	"github.com/bossworker/bossworker/cmd/bossworker/internal/run/template"
)

// submitGraph submits the jobs of --graph, and reports their ids in the order of its lines.
func (s *submission) submitGraph(ctx context.Context) error {
	lines, err := input.OpenLines(s.options.graph)
	if err != nil {
		return err
	}
	listed, order, err := graph.Read(lines)
	if err != nil {
		return fmt.Errorf("nothing was submitted: %w", err)
	}
	if len(listed) == 0 {
		remark("the graph is empty, so nothing was submitted")
		return nil
	}
	b := &graphBuilder{submission: s, nodes: make([]client.Node, len(listed)), kinds: map[string]*commandKind{}}
	for _, position := range order {
		b.nodes[position], err = b.add(&listed[position])
		if err != nil {
			return fmt.Errorf("nothing was submitted: line %d: %w", listed[position].Line, err)
		}
	}
	receipt, err := s.enqueue(ctx, &b.jobs)
	if err != nil {
		return err
	}
	if len(receipt.IDs) != len(listed) { // the key is that of other jobs
		return s.report(receipt.IDs, nil)
	}
	ids, names := make([]client.JobID, len(listed)), make([]string, len(listed))
	for position, node := range b.nodes {
		ids[position], names[position] = receipt.IDs[node], listed[position].Name
	}
	return s.report(ids, names)
}

// A graphBuilder turns the lines of a graph into jobs.
type graphBuilder struct {
	submission *submission
	jobs       client.Graph
	nodes      []client.Node           // of the lines that have been added, by position
	kinds      map[string]*commandKind // by a line's options
}

func (b *graphBuilder) add(line *graph.Job) (client.Node, error) {
	kind, err := b.kindOf(line)
	if err != nil {
		return 0, err
	}
	words := line.Words
	if line.ShellLine != "" {
		words = []string{line.ShellLine}
	}
	var job command.Stored
	if len(line.Words) == 1 { // a program without arguments, which meets no shell
		job = kind.job(words, template.Join(words), command.Digests(kind.base.Origin.Passed))
	} else {
		job, err = kind.literalJob(words, b.submission.options.command.Shell)
	}
	if err != nil {
		return 0, err
	}
	job.Origin.Name = line.Name
	return kind.add(&b.jobs, job, noInputs, client.Placement{
		Label: kind.flags.label, NotBefore: kind.flags.notBefore, After: b.nodesOf(line.After), AfterEnd: b.nodesOf(line.AfterEnd),
	})
}

func (b *graphBuilder) kindOf(line *graph.Job) (*commandKind, error) {
	options := fmt.Sprintf("%q", line.Options)
	if kind := b.kinds[options]; kind != nil {
		return kind, nil
	}
	flags, err := b.submission.options.job.with(line.Options)
	if err != nil {
		return nil, err
	}
	flags.remarkTime(fmt.Sprintf("line %d is ", line.Line))
	b.kinds[options], err = b.submission.newCommandKind(flags, template.Config{})
	return b.kinds[options], err
}

func (b *graphBuilder) nodesOf(positions []int) []client.Node {
	nodes := make([]client.Node, len(positions))
	for i, position := range positions {
		nodes[i] = b.nodes[position]
	}
	return nodes
}
