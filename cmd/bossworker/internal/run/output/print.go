package output

import (
	"bufio"
	"bytes"
	"io"
)

// printRest prints all that a job still holds.
func (c *Collector) printRest(job *Job) error {
	for i, stream := range job.streams() {
		if stream.Len() == 0 && !stream.midLine {
			continue
		}
		err := c.copy(c.to[i], job, stream, stream.Reader())
		if err != nil {
			return err
		}
		// Plain output is kept byte for byte, but a tag or a live line must start a line.
		if stream.midLine && (c.mode.Tag != nil || !c.mode.Partial) {
			_ = c.to[i].WriteByte('\n') // Flush reports a failure
		}
		stream.midLine = false
		err = c.to[i].Flush()
		if err != nil {
			return err
		}
	}
	return nil
}

// printComplete prints a running job's complete lines, and keeps the rest.
func (c *Collector) printComplete(job *Job) error {
	for i, stream := range job.streams() {
		if stream.complete == 0 || job.Lost != nil {
			continue
		}
		held := stream.Reader()
		err := c.copy(c.to[i], job, stream, io.LimitReader(held, stream.complete))
		if err == nil {
			err = c.to[i].Flush()
		}
		if err != nil {
			return err
		}
		rest := c.spool.Buffer()
		_, job.Lost = io.Copy(&rest, held)
		stream.buffer.Reset()
		stream.buffer, stream.complete = rest, 0
	}
	return job.Lost
}

// copy writes data, which is part of stream. It follows the lines only in the modes that need to.
func (c *Collector) copy(to *bufio.Writer, job *Job, stream *Stream, data io.Reader) error {
	if c.mode.Tag == nil && !c.mode.Live {
		_, err := io.Copy(to, data)
		return err
	}
	lines := &lineWriter{to: to, midLine: &stream.midLine}
	if c.mode.Tag != nil {
		lines.prefix = c.mode.Tag(job.index) + "\t"
	}
	_, err := io.Copy(lines, data)
	return err
}

// A lineWriter starts each line with a prefix.
type lineWriter struct {
	to      *bufio.Writer
	prefix  string
	midLine *bool
}

func (w *lineWriter) Write(p []byte) (int, error) {
	for line := range bytes.Lines(p) {
		if !*w.midLine {
			_, _ = w.to.WriteString(w.prefix) // the next Write reports a failure
		}
		_, err := w.to.Write(line)
		if err != nil {
			return 0, err
		}
		*w.midLine = line[len(line)-1] != '\n'
	}
	return len(p), nil
}
