package script

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/bossworker/bossworker/client"
	"github.com/bossworker/bossworker/client/script/internal/resident"
)

const (
	// leastStall is the least time that a process has to turn to its next request.
	leastStall = time.Second
	// flushTime is how long an idle program has to print what it holds, once its input has ended.
	flushTime = time.Second
	// hintAfter is when a program that may be idle gets a warning.
	hintAfter = 2 * time.Second
)

const flushAdvice = `flush after each line: $| = 1 in Perl, fflush() in awk (and mawk -W interactive), jq --unbuffered, ` +
	`sed -u, grep --line-buffered, or stdbuf -oL before a C program`

var (
	errStalled = errors.New("the program did not read its input")
	errIdle    = errors.New("the program waits for more input")
)

// A watcher finds out why a job's answer is slow to come.
type watcher struct {
	instance *instance
	since    time.Time
	read     bool // the process has begun to read the request
	activity resident.Activity
	closed   bool // its replies were closed at the last look
	hinted   bool
}

func (w *watcher) look(ctx context.Context) error {
	i := w.instance
	if !w.read {
		w.read, w.since = true, time.Now()
		if err := w.awaitLateRead(ctx); err != nil {
			return err
		}
	}
	if i.process.RepliesClosed() && time.Since(w.since) > flushTime { // by then, it is not just dying
		if w.closed {
			return errors.New("the program closed its output without an answer")
		}
		w.closed = true
	}
	if !i.byLines() || i.process.Unread() > 0 {
		return nil
	}
	before := w.activity
	w.activity = i.process.Activity()
	if w.activity.Blocked && w.activity == before {
		return errIdle
	}
	// With several threads it may be working, so this is only a hint.
	deadline, limited := ctx.Deadline()
	waited := time.Since(w.since)
	late := waited > hintAfter || limited && time.Until(deadline) < waited
	if w.activity.ReadsInput && w.activity == before && i.answers == 0 && late && !w.hinted {
		w.hinted = true
		warn("the program has read its first line and is idle; if its answer is in a buffer, %s", flushAdvice)
	}
	return nil
}

// awaitLateRead stops the job's clock while the process is still busy with what
// followed its last answer. It may take as long over that as a job may.
func (w *watcher) awaitLateRead(ctx context.Context) error {
	i := w.instance
	deadline, limited := ctx.Deadline()
	if !limited || !i.requestUnread() {
		return nil
	}
	limit := max(time.Until(deadline), leastStall)
	return client.Untimed(ctx, func(ctx context.Context) error {
		ctx, cancel := withRunningLimit(ctx, limit, errStalled)
		defer cancel()
		err := i.awaitRead(ctx, i.output)
		if err != nil && ctx.Err() != nil {
			return context.Cause(ctx)
		}
		return err
	})
}

// explainIdle ends a process that has read its line and waits for the next. If it
// prints something when its input ends, its answer was in a buffer.
func (i *instance) explainIdle() error {
	unfinished := len(i.process.Replies) > 0
	i.finish(i.job, flushTime, i.output)
	_, replies := i.kill()
	switch {
	case replies != "" && !unfinished && i.answers == 0:
		return client.Permanent(fmt.Errorf("%w: it answered only when its input ended; %s", ErrNoFlush, flushAdvice))
	case unfinished:
		return errors.New("the program's answer has no newline; end it with one, and flush")
	}
	return errors.New("the program read the line and printed no answer; it must print and flush one line for each")
}
