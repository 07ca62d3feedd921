package cli

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"math"
	"os"
	"strconv"
	"strings"

	"github.com/bossworker/bossworker/client"
	"github.com/bossworker/bossworker/cmd/bossworker/internal/input"
)

// Lines are submitted together as they gather, up to this many, or bytes of them.
const (
	batchLines = 8 << 10
	batchBytes = 4 << 20
)

// A taskInput is a line of stdin, or the error that ends them.
type taskInput struct {
	value any
	size  int
	err   error
}

func (o *submitOptions) submitLines(ctx context.Context, pool *client.Pool) error {
	task := client.Remote[any, any](o.task).With(o.options)
	// A command's input may hold an environment.
	filing := client.Filing{Key: o.key, Private: o.task == commandTask}
	// With no input at all, this still refuses a task that the workers lack.
	if _, err := task.Enqueue(ctx, pool, filing); err != nil {
		return err
	}
	inputs := make(chan []taskInput)
	go readTaskInputs(inputs, o.key != "")
	for batch := range inputs {
		values := make([]any, 0, len(batch))
		for _, in := range batch {
			if in.err == nil {
				values = append(values, in.value)
			}
		}
		bad := batch[len(batch)-1].err
		if bad != nil && o.key != "" {
			return bad // or the key would stand for a part of the input
		}
		if err := errors.Join(o.accepted(task.Enqueue(ctx, pool, filing, values...)), bad); err != nil {
			return err
		}
	}
	return nil
}

// readTaskInputs sends the lines that have gathered while the last were being
// submitted, so that neither a flood nor a trickle waits; or else all at once.
func readTaskInputs(batches chan<- []taskInput, whole bool) {
	defer close(batches)
	parsed := make(chan taskInput, 64)
	go parseLines(parsed)
	var batch []taskInput
	for size := 0; parsed != nil || len(batch) > 0; {
		more, ready := parsed, batches
		if !whole && (len(batch) >= batchLines || size >= batchBytes) {
			more = nil
		}
		if len(batch) == 0 || (whole && parsed != nil) {
			ready = nil
		}
		select {
		case in, ok := <-more:
			if !ok {
				parsed = nil
			} else {
				batch, size = append(batch, in), size+in.size
			}
		case ready <- batch:
			batch, size = nil, 0
		}
	}
}

func parseLines(parsed chan<- taskInput) {
	defer close(parsed)
	lines := input.NewLines(os.Stdin, "stdin")
	for line, err := range lines.All() {
		var value any
		if err == nil {
			if value, err = parseJSON(line); err != nil {
				err = fmt.Errorf("line %d of stdin is not one JSON value: %w", lines.Number(), err)
			}
		}
		if parsed <- (taskInput{value, len(line), err}); err != nil {
			return
		}
	}
}

func parseJSON(line string) (value any, err error) {
	decoder := json.NewDecoder(strings.NewReader(line))
	decoder.UseNumber()
	if err := decoder.Decode(&value); err != nil {
		return nil, err
	}
	if _, err := decoder.Token(); !errors.Is(err, io.EOF) {
		return nil, errors.New("more follows the first")
	}
	return withNumbers(value)
}

// withNumbers keeps whole numbers whole, and exact.
func withNumbers(value any) (_ any, err error) {
	switch v := value.(type) {
	case json.Number:
		if strings.ContainsAny(string(v), ".eE") {
			return v.Float64()
		}
		if n, err := v.Int64(); err == nil {
			return n, nil
		}
		if n, err := strconv.ParseUint(string(v), 10, 64); err == nil {
			return n, nil
		}
		return nil, fmt.Errorf("%s does not fit 64 bits; write it as a string, or with an exponent", v)
	case []any:
		for i := 0; i < len(v) && err == nil; i++ {
			v[i], err = withNumbers(v[i])
		}
	case map[string]any:
		for key := range v {
			if v[key], err = withNumbers(v[key]); err != nil {
				break
			}
		}
	}
	return value, err
}

// toJSON writes any decoded value. What JSON lacks (other keys than strings, and
// numbers that are not finite) becomes strings.
func toJSON(value any) json.RawMessage {
	var encoded strings.Builder
	if err := jsonEncoder(&encoded).Encode(jsonable(value)); err != nil {
		return toJSON(fmt.Sprint(value)) // a time past the year 9999
	}
	return json.RawMessage(strings.TrimSuffix(encoded.String(), "\n"))
}

func jsonable(value any) any {
	switch v := value.(type) {
	case float32:
		if f := float64(v); math.IsNaN(f) || math.IsInf(f, 0) {
			return fmt.Sprint(v)
		}
	case float64:
		if math.IsNaN(v) || math.IsInf(v, 0) {
			return fmt.Sprint(v)
		}
	case []any:
		for i := range v {
			v[i] = jsonable(v[i])
		}
	case map[string]any:
		for key := range v {
			v[key] = jsonable(v[key])
		}
	case map[any]any:
		named := make(map[string]any, len(v))
		for key := range v {
			named[fmt.Sprint(key)] = jsonable(v[key])
		}
		return named
	}
	return value
}
