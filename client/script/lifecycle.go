package script

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"
	"time"

	"github.com/bossworker/bossworker/client"
	"github.com/bossworker/bossworker/client/script/internal/resident"
)

const (
	// A program that dies as it starts gets this many tries, since the one before
	// it may not yet have given up a lock or a port.
	startTries = 3
	startPause = 50 * time.Millisecond
	// maxStartOutput is how much a starting program may print before it is shown.
	maxStartOutput = 64 << 10
	// afterExit is how long the descendants of a finished program may hold its output.
	afterExit = 500 * time.Millisecond
)

// start returns once a new process has loaded its function and begun to read the
// request, if there is one.
func (i *instance) start(ctx context.Context) error {
	limit := i.program.config.StartTimeout
	starting, cancel := withRunningLimit(ctx, limit, ErrStart)
	defer cancel()
	for try := 1; ; try++ {
		held := &heldOutput{next: i.output}
		err := i.launch(starting, held.write)
		if err == nil {
			held.release()
			return nil
		}
		reason := err.Error()
		if i.process != nil {
			exit, replies := i.killInto(held.write)
			held.write(false, []byte(replies))
			if errors.Is(err, errDied) {
				reason = "it " + i.describe(exit) + " before it read any input"
			}
		}
		switch {
		case ctx.Err() != nil:
			return ctx.Err()
		case starting.Err() != nil:
			reason = fmt.Sprintf("it was not ready for input within the start timeout of %v", limit)
		case try < startTries:
			time.Sleep(time.Duration(try) * startPause)
			continue
		}
		return fmt.Errorf("%w: %s", ErrStart, strings.TrimSpace(reason+"\n"+held.String()))
	}
}

// withRunningLimit is context.WithTimeoutCause for a clock that stands still while
// the worker is suspended, by Ctrl-Z or for lack of memory.
func withRunningLimit(parent context.Context, limit time.Duration, cause error) (context.Context, func()) {
	ctx, cancel := context.WithCancelCause(parent)
	go func() {
		const step = 50 * time.Millisecond
		for left := limit; left > 0; left -= step {
			select {
			case <-ctx.Done():
				return
			case <-time.After(min(left, step)):
			}
		}
		cancel(cause)
	}()
	return ctx, func() { cancel(nil) }
}

func (i *instance) launch(ctx context.Context, output resident.Output) (err error) {
	spec := i.program.spec
	if i.devices != "" {
		spec.Env = slices.Concat(spec.Env, []string{"CUDA_VISIBLE_DEVICES=" + i.devices})
	}
	i.process, err = resident.Start(spec)
	if err != nil {
		return err
	}
	i.pid, i.answers = i.process.PID(), 0
	if !i.byLines() {
		greeting, err := i.awaitReply(ctx, output, nil)
		switch {
		case err != nil:
			return err
		case greeting.Kind == raised:
			message, traceback, _ := strings.Cut(greeting.Data, "\x00")
			return fmt.Errorf("%s: %s\n%s", i.program.config.Function, message, traceback)
		case greeting.Kind != ready:
			return errChannelMisused
		}
	}
	if len(i.request) == 0 {
		return nil
	}
	i.process.Send(i.request)
	return i.awaitRead(ctx, output)
}

// awaitRead returns when the process has begun to read the request, or has printed
// a line all the same. No event tells of a read, so it looks ever less often.
func (i *instance) awaitRead(ctx context.Context, output resident.Output) error {
	for began := time.Now(); i.requestUnread() && !bytes.Contains(i.process.Replies, []byte("\n")); {
		switch {
		case i.process.Exited():
			return errDied
		case len(i.process.Replies) > maxStartOutput:
			return nil
		case ctx.Err() != nil:
			return ctx.Err()
		}
		i.process.Poll(min(time.Millisecond+time.Since(began)/20, pollLimit), output)
	}
	return nil
}

// heldOutput keeps what a program prints as it starts. That becomes the job's
// output if it does start, and otherwise part of the error.
type heldOutput struct {
	next     resident.Output
	pieces   []client.Output
	size     int
	released bool
}

func (h *heldOutput) write(stderr bool, data []byte) {
	h.size += len(data)
	if h.size > maxStartOutput {
		h.release()
	}
	if h.released {
		h.next(stderr, data)
		return
	}
	h.pieces = append(h.pieces, client.Output{Stderr: stderr, Data: bytes.Clone(data)})
}

func (h *heldOutput) release() {
	for _, piece := range h.pieces {
		h.next(piece.Stderr, piece.Data)
	}
	h.pieces, h.released = nil, true
}

func (h *heldOutput) String() string {
	var text strings.Builder
	for _, piece := range h.pieces {
		text.Write(piece.Data)
	}
	return text.String()
}

// stop gives the process end of file and time to finish. It fails if the process
// still had a line to print.
func (i *instance) stop(ctx context.Context) error {
	if i.process == nil {
		return nil
	}
	toStderr := func(_ bool, data []byte) { _, _ = os.Stderr.Write(data) }
	limit := i.program.config.StopTimeout
	finished := i.finish(ctx, limit, toStderr)
	exit, replies := i.killInto(toStderr)
	switch {
	case replies != "" && i.byLines():
		return surplus(fmt.Sprintf("after its last answer %q", i.latest), replies)
	case !finished:
		warn("the program had not finished %v after the end of its input, and was killed", limit)
	case exit.Status.Signal != 0:
		warn("the program %s after its last job", i.describe(exit))
	}
	return nil
}

// finish closes the input, and waits until the process has exited or writes among
// its replies. It reports whether that happened within the limit.
func (i *instance) finish(ctx context.Context, limit time.Duration, output resident.Output) bool {
	p := i.process
	p.CloseInput()
	deadline := time.Now().Add(limit)
	for !p.Exited() && !bytes.Contains(p.Replies, []byte("\n")) && len(p.Replies) < maxStartOutput {
		if ctx.Err() != nil || time.Now().After(deadline) {
			return false
		}
		p.Poll(pollLimit, output)
	}
	deadline = time.Now().Add(afterExit)
	for !p.OutputClosed() && len(p.Replies) == 0 && time.Now().Before(deadline) {
		p.Poll(pollLimit, output)
	}
	return true
}
