package driver

import (
	"bufio"
	"errors"
	"fmt"
	"io"
	"os"
	"sync"
	"syscall"
	"time"

	"golang.org/x/term"

	"github.com/bossworker/bossworker/cmd/bossworker/internal/pipes"
)

// console shares stdout and stderr between results and a status line, which
// stays below them if stderr is a terminal.
type console struct {
	stdout, stderr stream
	colors         palette
	interactive    bool
	// failed is told of each write that fails.
	failed func(error)

	growStdout sync.Once

	// After bufferStdout, writes to stdout wait in buffer until flushTimer fires.
	bufferMu   sync.Mutex
	buffer     *bufio.Writer
	flushTimer *time.Timer

	mu      sync.Mutex
	shown   bool // the status line is on the screen
	midLine bool // the last output left its line open, so a status would overwrite it
}

type stream struct {
	console  *console
	file     *os.File
	name     string
	terminal bool
}

func newConsole(failed func(error)) *console {
	c := &console{failed: failed}
	c.stdout = stream{c, os.Stdout, "stdout", term.IsTerminal(syscall.Stdout)}
	c.stderr = stream{c, os.Stderr, "stderr", term.IsTerminal(syscall.Stderr)}
	c.interactive = c.stderr.terminal && os.Getenv("TERM") != "dumb"
	c.colors = palette(c.interactive && os.Getenv("NO_COLOR") == "")
	return c
}

const flushDelay = time.Millisecond

func (c *console) bufferStdout() {
	c.buffer = bufio.NewWriterSize(unbuffered{&c.stdout}, 64<<10)
	c.flushTimer = time.AfterFunc(flushDelay, func() { _ = c.flush() }) // c.failed hears of a failure
}

func (c *console) flush() error {
	if c.buffer == nil {
		return nil
	}
	c.bufferMu.Lock()
	defer c.bufferMu.Unlock()
	return c.buffer.Flush()
}

func (s *stream) Write(p []byte) (int, error) {
	c := s.console
	if c.buffer == nil || s != &c.stdout {
		_ = c.flush() // keeps the order where both streams go to one place
		return unbuffered{s}.Write(p)
	}
	c.bufferMu.Lock()
	defer c.bufferMu.Unlock()
	if c.buffer.Buffered() == 0 {
		c.flushTimer.Reset(flushDelay)
	}
	return c.buffer.Write(p)
}

// unbuffered writes straight to a stream's file.
type unbuffered struct{ stream *stream }

func (u unbuffered) Write(p []byte) (int, error) {
	if len(p) == 0 {
		return 0, nil
	}
	s := u.stream
	c := s.console
	if s.terminal {
		c.mu.Lock()
		defer c.mu.Unlock()
		c.draw("")
		c.midLine = p[len(p)-1] != '\n'
	}
	if len(p) > pipes.DefaultSize && s == &c.stdout {
		c.growStdout.Do(func() { pipes.Grow(syscall.Stdout) })
	}
	n, err := s.file.Write(p)
	switch {
	case err == nil:
		return n, nil
	case errors.Is(err, syscall.EPIPE):
		err = errStdoutClosed
	default:
		err = fmt.Errorf("cannot write to %s: %w", s.name, errors.Unwrap(err))
	}
	c.failed(err)
	return n, err
}

// status replaces the status line; an empty one removes it.
func (c *console) status(line string) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if !c.midLine {
		c.draw(line)
	}
}

func (c *console) draw(line string) {
	if line != "" || c.shown {
		_, _ = io.WriteString(os.Stderr, "\r"+line+"\x1b[K")
	}
	c.shown = line != ""
}

// say writes a message of our own to stderr, on a line of its own.
func (c *console) say(message string) {
	c.mu.Lock()
	if c.midLine && c.stderr.terminal {
		message = "\n" + message
	}
	c.mu.Unlock()
	_, _ = io.WriteString(&c.stderr, message)
}
