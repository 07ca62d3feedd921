package cli

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"iter"
	"net"
	"os"

	"github.com/bossworker/bossworker/client"
	"github.com/bossworker/bossworker/cmd/bossworker/internal/input"
	"github.com/bossworker/bossworker/cmd/bossworker/internal/run"
	"github.com/bossworker/bossworker/cmd/bossworker/internal/run/command"
	"github.com/bossworker/bossworker/cmd/bossworker/internal/run/template"
)

const (
	// Lines are submitted together as they gather, up to this many, or bytes of them.
	batchLines = 8 << 10
	batchBytes = 4 << 20
	// With a key they are one submission, of at most this size.
	wholeLines = 10_000_000
	wholeBytes = 256 << 20
)

// A taskInput is a line of stdin.
type taskInput struct {
	value any
	size  int
}

// A taskBatch is some lines, and the error that ends them, if any.
type taskBatch struct {
	values []any
	size   int
	err    error
}

// remoteTask returns the task of --task. All its jobs have the same key and needs.
func (o *submitOptions) remoteTask() (task client.Task[any, any], err error) {
	resources, err := o.job.resources.Parse(template.Config{})
	if err != nil {
		return task, err
	}
	key, needs, err := resources.Of(noInputs.Seq, noInputs.Rows)
	task = client.Remote[any, any](o.task).With(o.job.taskOptions())
	return run.WithResources(task, resources, func(any) (string, client.Needs) { return key, needs }), err
}

func (s *submission) submitTask(ctx context.Context) error {
	o := s.options
	task, err := o.remoteTask()
	if err != nil {
		return err
	}
	s.filing.Private = o.task == command.TaskName // such an input may hold an environment
	// With no input at all, this still refuses a task that the workers lack.
	if _, err := task.Enqueue(ctx, s.pool, s.filing); err != nil {
		return err
	}
	s.shareFlags()
	if o.key != "" {
		return s.submitWhole(ctx, task)
	}
	batches := make(chan taskBatch)
	go gatherLines(batches)
	for batch := range batches {
		var jobs client.Graph
		for _, value := range batch.values {
			if _, err := task.AddTo(&jobs, value, client.Placement{}); err != nil {
				return err
			}
		}
		if err := errors.Join(s.store(ctx, &jobs), batch.err); err != nil {
			return err
		}
	}
	return nil
}

// submitWhole submits all lines or none, since a key must not stand for a part of them.
func (s *submission) submitWhole(ctx context.Context, task client.Task[any, any]) error {
	stdin, err := readWhole(os.Stdin)
	if err != nil {
		return err
	}
	var jobs client.Graph
	for line, err := range parseLines(stdin) {
		if err == nil {
			_, err = task.AddTo(&jobs, line.value, client.Placement{})
		}
		if err != nil {
			return err
		}
	}
	return s.store(ctx, &jobs)
}

// readWhole reads an input before it is parsed, so that one past the limits is refused
// quickly. The copy that it returns is freed as it is read.
func readWhole(r io.Reader) (io.Reader, error) {
	var chunks net.Buffers
	size, lines := 0, 0
	for {
		chunk := make([]byte, 1<<20)
		n, err := io.ReadFull(r, chunk)
		chunks = append(chunks, chunk[:n])
		size += n
		lines += bytes.Count(chunk[:n], newline)
		switch {
		case size > wholeBytes || lines > wholeLines:
			return nil, fmt.Errorf("with --key the input is one submission, of at most %d MiB and %d lines; split it, or leave out --key", wholeBytes>>20, wholeLines)
		case errors.Is(err, io.EOF) || errors.Is(err, io.ErrUnexpectedEOF):
			return &chunks, nil
		case err != nil:
			return nil, err
		}
	}
}

// gatherLines sends the lines of stdin that have gathered while the last were being
// submitted, so that neither a flood nor a trickle waits.
func gatherLines(batches chan<- taskBatch) {
	defer close(batches)
	parsed := make(chan taskInput, 64)
	var parseErr error // set before parsed is closed
	go func() {
		defer close(parsed)
		for line, err := range parseLines(os.Stdin) {
			if err != nil {
				parseErr = err
				return
			}
			parsed <- line
		}
	}()
	var batch taskBatch
	for {
		more, ready := parsed, batches
		if len(batch.values) >= batchLines || batch.size >= batchBytes {
			more = nil
		}
		if len(batch.values) == 0 {
			ready = nil
		}
		select {
		case line, ok := <-more:
			if !ok {
				batch.err = parseErr
				batches <- batch
				return
			}
			batch.values = append(batch.values, line.value)
			batch.size += line.size
		case ready <- batch:
			batch = taskBatch{}
		}
	}
}

// parseLines yields the JSON value of each line. Its caller must stop at an error.
func parseLines(stdin io.Reader) iter.Seq2[taskInput, error] {
	return func(yield func(taskInput, error) bool) {
		lines := input.NewLines(stdin, "stdin")
		for line, err := range lines.All() {
			if err != nil {
				yield(taskInput{}, err)
				return
			}
			value, err := parseJSON(line)
			if err != nil {
				err = fmt.Errorf("line %d of stdin is not one JSON value: %w", lines.Number(), err)
			}
			if !yield(taskInput{value, len(line)}, err) {
				return
			}
		}
	}
}
