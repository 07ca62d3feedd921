package script

import (
	"context"
	"errors"
	"fmt"
	"os"
	"strings"
	"time"

	"github.com/bossworker/bossworker/client"
	"github.com/bossworker/bossworker/client/script/internal/resident"
)

const (
	// A job that is quicker than firstLook costs only its reads and writes. A slower one
	// is looked at after that time, then after twice as long, and so on up to lastLook.
	firstLook = 10 * time.Millisecond
	lastLook  = time.Second
	// pollLimit is how late the end of a context may be noticed.
	pollLimit = 20 * time.Millisecond
	// tailSize is how much of a program's stderr goes into the report of its crash.
	tailSize = 4 << 10
	// maxQuoted is how much of a line a message shows.
	maxQuoted = 80
)

var (
	// errNotRead means that the process is gone, and had not begun to read the request.
	errNotRead = errors.New("the program ended before it read its input")
	errDied    = errors.New("the program died")
)

// An instance is one copy of a program, and those that replace it. One call at a
// time uses it.
type instance struct {
	program *Program
	process *resident.Process // nil if none runs
	pid     int               // of the latest process
	answers int               // that it has given
	meter   meter
	devices string // its GPUs
	latest  string // the start of the last answer, for messages

	// These belong to the call under way.
	job     context.Context
	request []byte
	tail    []byte          // the end of its stderr
	output  resident.Output // writeOutput, bound once
}

func newInstance(p *Program) *instance {
	i := &instance{program: p}
	i.output = i.writeOutput
	return i
}

func (i *instance) begin(ctx context.Context) {
	i.job, i.tail, i.request = ctx, i.tail[:0], i.request[:0]
}

func (i *instance) writeOutput(stderr bool, data []byte) {
	// A write fails only once the job has been stopped.
	if info := client.Job(i.job); !stderr {
		_, _ = info.Stdout.Write(data)
	} else {
		_, _ = info.Stderr.Write(data)
		i.tail = append(i.tail, data...)
		i.tail = i.tail[max(0, len(i.tail)-tailSize):]
	}
}

// call has a process answer. One that dies without having read the request has
// not started the job, so the request goes to the next.
func (i *instance) call(ctx context.Context, in Value) (Value, error) {
	i.begin(ctx)
	i.request = i.program.protocol.encode(i.request, in)
	devices := strings.Join(client.Job(ctx).GPUs, ",")
	limit := i.program.config.MaxJobs
	// A program learns its devices as it starts, so other devices need another program.
	if i.process != nil && (limit > 0 && i.answers >= limit || devices != i.devices) {
		if err := client.Untimed(ctx, i.stop); err != nil {
			return Value{}, err
		}
	}
	if i.process != nil {
		answer, err := i.ask(ctx)
		if !errors.Is(err, errNotRead) {
			return answer, err
		}
	}
	i.devices = devices
	if err := client.Untimed(ctx, i.start); err != nil {
		return Value{}, err
	}
	i.meter = meter{}
	i.meter.begin(i.process)
	return i.answer(ctx)
}

// ask sends the request to a process that has answered before.
func (i *instance) ask(ctx context.Context) (Value, error) {
	if i.byLines() {
		i.process.Poll(0, i.output)
	}
	if len(i.process.Replies) > 0 {
		return Value{}, i.leftOver()
	}
	i.meter.begin(i.process)
	i.process.Send(i.request)
	return i.answer(ctx)
}

func (i *instance) byLines() bool { return !i.program.spec.OwnChannel }

func (i *instance) requestUnread() bool { return i.process.Unread() >= len(i.request) }

// answer waits for the reply to a request that has been sent.
func (i *instance) answer(ctx context.Context) (Value, error) {
	watch := &watcher{instance: i}
	reply, err := i.awaitReply(ctx, i.output, watch.look)
	if err != nil {
		return Value{}, i.explain(err)
	}
	if i.byLines() && i.process.Unread() > 0 {
		i.kill()
		return Value{}, surplus("before it had read its input", reply.Data)
	}
	i.meter.end(ctx, i.process)
	i.answers++
	i.latest = reply.Data
	if len(i.latest) > maxQuoted {
		i.latest = strings.Clone(i.latest[:maxQuoted])
	}
	switch {
	case len(i.process.Replies) > 0:
		return Value{}, i.leftOver()
	case reply.Kind == ready:
		i.kill()
		return Value{}, errChannelMisused
	case reply.Kind == raised:
		message, traceback, _ := strings.Cut(reply.Data, "\x00")
		return Value{}, &client.ProgramError{Message: message, Report: traceback}
	}
	return reply, nil
}

// awaitReply removes the next reply from the process. It calls look, if that is
// not nil, now and then, and gives up if that fails.
func (i *instance) awaitReply(ctx context.Context, output resident.Output, look func(context.Context) error) (Value, error) {
	p := i.process
	var (
		seen     int
		nextLook time.Time
		interval = firstLook
	)
	for polls := 0; ; polls++ {
		reply, size, err := i.program.protocol.decode(p.Replies, seen)
		seen = len(p.Replies)
		switch {
		case err != nil:
			return Value{}, err
		case size > 0:
			p.Replies = dropFront(p.Replies, size)
			return reply, nil
		case p.Exited():
			return Value{}, errDied
		}
		if p.Poll(min(interval, pollLimit), output) && polls < 4 {
			continue
		}
		if err := ctx.Err(); err != nil {
			return Value{}, err
		}
		if look == nil || time.Now().Before(nextLook) || len(p.Replies) > seen {
			continue
		}
		if err := look(ctx); err != nil {
			return Value{}, err
		}
		nextLook = time.Now().Add(interval)
		interval = min(2*interval, lastLook)
	}
}

// dropFront keeps a small buffer for the next reply, and lets a large one go.
func dropFront(buffer []byte, n int) []byte {
	if cap(buffer) > 1<<20 {
		return append([]byte(nil), buffer[n:]...)
	}
	return buffer[:copy(buffer, buffer[n:])]
}

// kill ends the process, and returns what it left among its replies.
func (i *instance) kill() (exit resident.Exit, replies string) {
	return i.killInto(i.output)
}

func (i *instance) killInto(output resident.Output) (exit resident.Exit, replies string) {
	exit = i.process.Kill(output)
	replies = string(i.process.Replies)
	i.process = nil
	return exit, replies
}

// explain ends a process that gave no reply, and returns the job's error.
func (i *instance) explain(cause error) error {
	if errors.Is(cause, errIdle) {
		return i.explainIdle()
	}
	exit, replies := i.kill()
	unread := exit.Unread >= len(i.request)
	switch first, rest, whole := strings.Cut(replies, "\n"); {
	case i.byLines() && replies != "" && unread:
		return surplus("before it had read its input", first)
	case i.byLines() && whole && rest != "":
		return surplus("as a second line for one input", rest)
	case errors.Is(cause, errStalled) && i.byLines():
		return client.Permanent(fmt.Errorf("%w: it printed %q, and then never read the next line, so that may have been no answer; %s",
			ErrSurplus, i.latest, surplusAdvice))
	case errors.Is(cause, errStalled):
		return errNotRead
	case !errors.Is(cause, errDied):
		return cause
	case unread && (exit.Status.Signal != 0 || exit.Status.ExitCode != 0):
		warn("the program %s between two jobs, and was replaced", i.describe(exit))
		return errNotRead
	case unread:
		return errNotRead
	}
	return &client.ProgramError{
		Message: "the program " + i.describe(exit), Report: string(i.tail),
		Died: true, Signal: exit.Status.Signal, ExitCode: exit.Status.ExitCode,
	}
}

func (i *instance) describe(exit resident.Exit) string {
	if exit.OverMemory {
		return fmt.Sprintf("was killed for using more than %d MiB of memory", i.program.config.MaxMemory>>20)
	}
	return "ended with " + exit.Status.String()
}

// leftOver ends a process that has written more than it was asked for.
func (i *instance) leftOver() error {
	_, replies := i.kill()
	if !i.byLines() {
		return errChannelMisused
	}
	return surplus(fmt.Sprintf("after its answer %q", i.latest), replies)
}

const surplusAdvice = "print one line for each input, and all else on stderr"

func surplus(when, printed string) error {
	line, _, _ := strings.Cut(printed, "\n")
	return client.Permanent(fmt.Errorf("%w: it printed the surplus line %.*q %s, so earlier answers may belong to other inputs; %s",
		ErrSurplus, maxQuoted, line, when, surplusAdvice))
}

// warn is for what concerns no job.
func warn(format string, args ...any) { fmt.Fprintf(os.Stderr, "bossworker: "+format+"\n", args...) }
