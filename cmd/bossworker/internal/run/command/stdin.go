package command

import (
	"errors"
	"fmt"
	"os"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"github.com/bossworker/bossworker/cmd/bossworker/internal/pipes"
	"github.com/bossworker/bossworker/cmd/bossworker/internal/text"
)

// openStdin makes the pipe for a job's stdin, and returns the program's end.
func (p *process) openStdin(job *Job) (readEnd int, err error) {
	var ends [2]int
	if err := pipe(ends[:]); err != nil {
		return 0, err
	}
	if len(job.Stdin) > pipes.DefaultSize || job.StdinFile != nil {
		// A filter writes about as much as it reads.
		pipes.Grow(ends[1])
		pipes.Grow(int(p.pipes[0].Fd))
	}
	_ = unix.SetNonblock(ends[1], true) // so that a deadline interrupts a Write
	p.stdin = os.NewFile(uintptr(ends[1]), "stdin")
	return ends[0], nil
}

// feed writes the job's stdin in the background. Finish stops that, even if a
// descendant still holds the pipe, and returns why the input could not be read.
func (p *process) feed(job *Job) (finish func() error) {
	if p.stdin == nil {
		return func() error { return nil }
	}
	data, part := job.Stdin, job.StdinFile
	result := make(chan error, 1)
	go func() {
		defer p.stdin.Close()
		_, err := p.stdin.Write(data)
		if err == nil && part != nil {
			err = part.writeTo(p.stdin)
		}
		if errors.Is(err, syscall.EPIPE) || errors.Is(err, os.ErrDeadlineExceeded) {
			err = nil // a program need not read all of its input
		}
		if err != nil {
			p.kill() // before it takes the end of the pipe for the end of its input
		}
		result <- err
	}()
	return func() error {
		_ = p.stdin.SetWriteDeadline(time.Now()) // fails if it has been closed
		return <-result
	}
}

func (part *FilePart) writeTo(pipe *os.File) error {
	file, err := os.Open(part.Path)
	if err != nil {
		return err
	}
	defer file.Close()
	sent, err := sendPart(pipe, file, part)
	if err != nil {
		return fmt.Errorf("reading %s: %w", part.Path, text.WithoutPath(err))
	}
	if sent < part.Length {
		return fmt.Errorf("%s has become shorter since it was divided into blocks", part.Path)
	}
	return nil
}
