// Package output collects what jobs write, and prints it so that no two jobs mix.
package output

import (
	"bufio"
	"bytes"
	"cmp"
	"io"
	"sync"

	"github.com/bossworker/bossworker/client"
	"github.com/bossworker/bossworker/cmd/bossworker/internal/run/spool"
)

// Mode says how output is printed. By default a job's output appears whole, when
// the job is given to Print.
type Mode struct {
	// Tag, if not nil, returns the text that goes before each line of a job, ahead of a tab.
	Tag func(index int) string
	// Live prints complete lines as they come.
	Live bool
	// Partial, with Live, does not wait for the end of a line.
	Partial bool
	// Ordered, with Live, keeps all but the job with the lowest index waiting.
	// Indexes must then count up from 0.
	Ordered bool
}

// A Collector holds the output of jobs, known by their indexes, in a spool.
//
// One goroutine may call Receive while another calls Finished, Print and Release,
// in that order, for jobs that write no more.
type Collector struct {
	mode  Mode
	spool spool.Spool
	to    [2]*bufio.Writer // stdout and stderr

	jobsMu sync.Mutex
	jobs   map[int]*Job

	// liveMu is held while printing in live mode, where Receive prints too. Other
	// modes do without it, so that a slow reader of our stdout does not stall
	// running jobs into their timeouts.
	liveMu   sync.Mutex
	first    int          // the lowest index that has not been released
	released map[int]bool // the released indexes above first
}

// A Job is what one job's latest attempt has written, and is not yet printed.
type Job struct {
	Stdout, Stderr Stream
	// Lost is why some of the output could not be kept. The streams are then empty.
	Lost error

	index, attempt int
}

// A Stream is a job's stdout or stderr.
type Stream struct {
	buffer   spool.Buffer
	complete int64 // the length of the complete lines at its start
	midLine  bool  // what was printed so far ends within a line
}

// New returns a collector, which the caller must Close.
func New(stdout, stderr io.Writer, mode Mode) *Collector {
	return &Collector{
		mode: mode,
		to:   [2]*bufio.Writer{bufio.NewWriterSize(stdout, 256<<10), bufio.NewWriterSize(stderr, 64<<10)},
		jobs: map[int]*Job{}, released: map[int]bool{},
	}
}

// Share returns a link by which local workers can spool output themselves, or nil. Live
// output has none: there a slow reader must slow the jobs, and not fill the disk.
func (c *Collector) Share() *spool.Link {
	if c.mode.Live {
		return nil
	}
	return c.spool.Share()
}

// Close frees the spool.
func (c *Collector) Close() { c.spool.Close() }

// Receive adds a piece of output.
func (c *Collector) Receive(piece client.Output) error {
	if c.mode.Live {
		c.liveMu.Lock()
		defer c.liveMu.Unlock()
	}
	job := c.job(piece.Index)
	err := c.beginAttempt(job, piece.Attempt)
	if err != nil || job.Lost != nil {
		return err
	}
	stream := &job.Stdout
	if piece.Stderr {
		stream = &job.Stderr
	}
	if c.mode.Partial {
		stream.complete = stream.Len() + int64(len(piece.Data))
	} else if c.mode.Live {
		end := bytes.LastIndexByte(piece.Data, '\n')
		if end >= 0 {
			stream.complete = stream.Len() + int64(end) + 1
		}
	}
	job.Lost = stream.buffer.Receive(piece.Data)
	if job.Lost == nil && c.isLive(job) {
		return c.printComplete(job)
	}
	return job.Lost
}

// Finished returns the output of the last of a job's attempts.
func (c *Collector) Finished(index, attempts int) *Job {
	if c.mode.Live {
		c.liveMu.Lock()
		defer c.liveMu.Unlock()
	}
	job := c.job(index)
	err := c.beginAttempt(job, attempts)
	job.Lost = cmp.Or(job.Lost, err)
	if job.Lost != nil {
		job.reset()
	}
	return job
}

// Print writes what is left of a finished job's output.
func (c *Collector) Print(job *Job) error {
	if c.mode.Live {
		c.liveMu.Lock()
		defer c.liveMu.Unlock()
	}
	return c.printRest(job)
}

// Release forgets a finished job. In ordered live mode, the next one may now print.
func (c *Collector) Release(job *Job) error {
	c.jobsMu.Lock()
	delete(c.jobs, job.index)
	c.jobsMu.Unlock()
	job.reset()
	if !c.mode.Live || !c.mode.Ordered {
		return nil
	}

	c.liveMu.Lock()
	defer c.liveMu.Unlock()
	c.released[job.index] = true
	for c.released[c.first] {
		delete(c.released, c.first)
		c.first++
	}
	return c.printComplete(c.job(c.first))
}

func (c *Collector) job(index int) *Job {
	c.jobsMu.Lock()
	defer c.jobsMu.Unlock()
	job := c.jobs[index]
	if job == nil {
		job = &Job{index: index, Stdout: Stream{buffer: c.spool.Buffer()}, Stderr: Stream{buffer: c.spool.Buffer()}}
		c.jobs[index] = job
	}
	return job
}

func (c *Collector) isLive(job *Job) bool {
	return c.mode.Live && (!c.mode.Ordered || job.index == c.first)
}

// beginAttempt drops the output of an earlier attempt, unless it is already being shown.
func (c *Collector) beginAttempt(job *Job, attempt int) (err error) {
	if attempt <= job.attempt {
		return nil
	}
	if c.isLive(job) {
		err = c.printRest(job)
	}
	job.attempt = attempt
	job.reset()
	return err
}

func (j *Job) streams() [2]*Stream { return [2]*Stream{&j.Stdout, &j.Stderr} }

func (j *Job) reset() {
	for _, stream := range j.streams() {
		stream.buffer.Reset()
		stream.complete = 0
	}
}

// Tail returns the ends of both streams, as a report shows them for a job that failed.
func (j *Job) Tail() string { return j.Stdout.Tail(1000) + j.Stderr.Tail(2000) }

// Empty reports whether there is nothing to print.
func (j *Job) Empty() bool { return j.Stdout.Len()+j.Stderr.Len() == 0 }

// Len is the number of bytes held.
func (s *Stream) Len() int64 { return s.buffer.Len() }

// Reader reads the stream from its start.
func (s *Stream) Reader() io.Reader { return s.buffer.Reader() }

// Tail returns the last size bytes, where a program says why it failed. An
// ellipsis marks a cut.
func (s *Stream) Tail(size int64) string {
	skip := max(0, s.Len()-size)
	data, _ := io.ReadAll(s.buffer.From(skip))
	if skip > 0 {
		return "…" + string(data)
	}
	return string(data)
}
