package cli

import (
	"bufio"
	"bytes"
	"cmp"
	"io"
	"sync"

	"github.com/bossworker/bossworker/client"
	"github.com/bossworker/bossworker/cmd/bossworker/internal/run/spool"
	"github.com/bossworker/bossworker/cmd/bossworker/internal/text"
)

// maxAhead bounds the inputs that wait for their results. The client's own window
// sees only what goes into commands, and a wide row may give them one short cell.
const maxAhead = 32 << 20

// outputs collects what commands write, and prints it so that no two jobs mix.
type outputs struct {
	tag, live, ordered bool
	spool              spool.Spool
	to                 [2]*bufio.Writer // stdout and stderr

	jobsMu sync.Mutex
	jobs   map[int]*jobOutput // by index, from when a job is read until it is printed
	ahead  int                // the size of their inputs
	atOnce int                // how many may be there whatever their size
	roomy  sync.Cond

	// liveMu is for live output, when the pool's goroutine prints as well.
	liveMu  sync.Mutex
	printed int // how many jobs; if ordered, the index of the one that is live
}

// jobOutput is what a job's latest attempt has written and we have not printed.
type jobOutput struct {
	batch
	attempt int
	streams [2]heldStream
	lost    error // why some of it could not be kept
}

type heldStream struct {
	spool.Buffer
	lines int64 // the length of the complete lines at its start
}

func newOutputs(stdout, stderr io.Writer, atOnce int) *outputs {
	o := &outputs{
		to:   [2]*bufio.Writer{bufio.NewWriterSize(stdout, 64<<10), bufio.NewWriterSize(stderr, 64<<10)},
		jobs: map[int]*jobOutput{}, atOnce: atOnce,
	}
	o.roomy.L = &o.jobsMu
	return o
}

// expect makes room for a job, and waits if too much input has been read ahead.
func (o *outputs) expect(index int, b batch) {
	o.jobsMu.Lock()
	defer o.jobsMu.Unlock()
	for o.ahead > maxAhead && len(o.jobs) > o.atOnce {
		o.roomy.Wait()
	}
	o.ahead += b.bytes
	o.jobs[index] = &jobOutput{batch: b, streams: [2]heldStream{{Buffer: o.spool.Buffer()}, {Buffer: o.spool.Buffer()}}}
}

func (o *outputs) job(index int) *jobOutput {
	o.jobsMu.Lock()
	defer o.jobsMu.Unlock()
	return o.jobs[index]
}

// lock returns its own unlock. Output that is not live needs none, so a slow
// reader of our stdout does not stall running jobs into their timeouts.
func (o *outputs) lock() func() {
	if !o.live {
		return func() {}
	}
	o.liveMu.Lock()
	return o.liveMu.Unlock
}

func (o *outputs) receive(output client.Output) error {
	defer o.lock()()
	job := o.job(output.Index)
	if err := o.advance(job, output.Index, output.Attempt); err != nil || job.lost != nil {
		return err
	}
	stream := &job.streams[0]
	if output.Stderr {
		stream = &job.streams[1]
	}
	if end := bytes.LastIndexByte(output.Data, '\n'); end >= 0 {
		stream.lines = stream.Len() + int64(end) + 1
	}
	if _, job.lost = stream.Write(output.Data); job.lost != nil {
		return job.lost
	}
	if o.isLive(output.Index) {
		return o.printLines(job)
	}
	return nil
}

func (o *outputs) isLive(index int) bool { return o.live && (!o.ordered || index == o.printed) }

// advance drops the output of an attempt that has been retried, unless it is
// already being shown.
func (o *outputs) advance(job *jobOutput, index, attempt int) (err error) {
	if attempt > job.attempt {
		if o.isLive(index) {
			err = o.printAll(job)
		}
		job.attempt = attempt
		job.reset()
	}
	return err
}

func (j *jobOutput) reset() {
	for i := range j.streams {
		j.streams[i].Reset()
		j.streams[i].lines = 0
	}
}

// finished returns the output of a job whose result has come.
func (o *outputs) finished(index, attempts int) *jobOutput {
	defer o.lock()()
	job := o.job(index)
	job.lost = cmp.Or(job.lost, o.advance(job, index, attempts))
	return job
}

func (o *outputs) print(job *jobOutput) error {
	defer o.lock()()
	return o.printAll(job)
}

// release forgets a job. Under -k the next one now goes live.
func (o *outputs) release(index int) error {
	defer o.lock()()
	o.jobsMu.Lock()
	job, next := o.jobs[index], o.jobs[index+1]
	delete(o.jobs, index)
	o.ahead -= job.bytes
	o.roomy.Signal()
	o.jobsMu.Unlock()
	job.reset()
	if o.live {
		if o.printed++; o.ordered && next != nil {
			return o.printLines(next)
		}
	}
	return nil
}

func (o *outputs) printAll(job *jobOutput) error {
	for i := range job.streams {
		if stream := &job.streams[i]; stream.Len() > 0 {
			// Plain output is kept byte for byte, but a tag or a live line must start a line.
			unfinished := (o.tag || o.live) && stream.lines < stream.Len()
			if err := o.write(o.to[i], job, stream.Reader(), unfinished); err != nil {
				return err
			}
		}
	}
	return nil
}

func (o *outputs) printLines(job *jobOutput) error {
	for i := range job.streams {
		stream := &job.streams[i]
		if stream.lines == 0 || job.lost != nil {
			continue
		}
		held, rest := stream.Reader(), o.spool.Buffer()
		if err := o.write(o.to[i], job, io.LimitReader(held, stream.lines), false); err != nil {
			return err
		}
		_, job.lost = io.Copy(&rest, held)
		stream.Reset()
		*stream = heldStream{Buffer: rest}
	}
	return job.lost
}

func (o *outputs) write(w *bufio.Writer, job *jobOutput, r io.Reader, endLine bool) error {
	var to io.Writer = w
	if o.tag {
		to = &tagger{to: w, tag: text.Line(job.String()) + "\t"}
	}
	if _, err := io.Copy(to, r); err != nil {
		return err
	}
	if endLine {
		_ = w.WriteByte('\n')
	}
	return w.Flush()
}

// tagger starts each line with a tag.
type tagger struct {
	to      *bufio.Writer
	tag     string
	midLine bool
}

func (t *tagger) Write(p []byte) (int, error) {
	for line := range bytes.Lines(p) {
		if !t.midLine {
			_, _ = t.to.WriteString(t.tag)
		}
		if _, err := t.to.Write(line); err != nil {
			return 0, err
		}
		t.midLine = line[len(line)-1] != '\n'
	}
	return len(p), nil
}

// tail returns the end of a stream, where a program says why it failed.
func (s *heldStream) tail(size int64) string {
	skip := max(0, s.Len()-size)
	data, _ := io.ReadAll(s.From(skip))
	if skip > 0 {
		return "…" + string(data)
	}
	return string(data)
}
