// Package joblog records finished jobs, so that a later run can skip the
// inputs that succeeded.
//
// A log is JSON lines, only ever appended to, one write a line. Each run adds a
// header and then its jobs. A line torn by a kill does not parse, and counts
// for nothing.
package joblog

import (
	"bufio"
	"bytes"
	"crypto/sha256"
	"encoding/binary"
	"encoding/hex"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"syscall"
	"time"

	"github.com/bossworker/bossworker/cmd/bossworker/internal/text"
)

const (
	version = 1
	magic   = `{"bossworker_joblog":`
)

// Work is what a run does to each of its inputs.
type Work struct {
	Dir     string   `json:"dir"`
	Command []string `json:"command"`
	// Settings are whatever else changes the command's meaning.
	Settings []string `json:"-"`
}

// Entry is one finished job.
type Entry struct {
	Seq        int       `json:"seq"`
	Input      string    `json:"input"`
	Status     string    `json:"status"`
	Error      string    `json:"error"`
	ExitCode   *int      `json:"exit_code"`
	Signal     *string   `json:"signal"`
	Attempts   int       `json:"attempts"`
	Start      time.Time `json:"start,omitzero"`
	DurationMS float64   `json:"duration_ms"`
}

type header struct {
	Version int       `json:"bossworker_joblog"`
	Time    time.Time `json:"time"`
	Work
	Key    string `json:"work"`
	Resume bool   `json:"resume"`
}

// key is a hash, since JSON cannot hold every name exactly.
type key [16]byte

func keyOf(lists ...[]string) key {
	var data []byte
	for _, list := range lists {
		data = binary.AppendUvarint(data, uint64(len(list)))
		for _, s := range list {
			data = append(binary.AppendUvarint(data, uint64(len(s))), s...)
		}
	}
	sum := sha256.Sum256(data)
	return key(sum[:])
}

func (k key) String() string { return hex.EncodeToString(k[:]) }

// Log is an open log. Skip and Record may be called from different goroutines.
type Log struct {
	path string
	file *os.File // nil if nothing is to be written
	work string
	done map[key]int // how often each input has succeeded
}

// Open starts a run in the log at path, making it if need be. Without resume,
// earlier runs of the same work no longer count.
func Open(path string, work Work, resume bool) (*Log, error) {
	l := newLog(path, work)
	var err error
	if l.file, err = os.OpenFile(path, os.O_RDWR|os.O_CREATE|os.O_APPEND, 0o666); err != nil {
		return nil, l.explain(err)
	}
	if err := l.begin(work, resume); err != nil {
		_ = l.file.Close()
		return nil, l.explain(err)
	}
	return l, nil
}

// Peek reads a log for Skip alone, and changes nothing.
func Peek(path string, work Work) (*Log, error) {
	l := newLog(path, work)
	f, err := os.Open(path)
	if errors.Is(err, os.ErrNotExist) {
		return l, nil
	} else if err != nil {
		return nil, l.explain(err)
	}
	defer func() { _ = f.Close() }()
	_, err = l.load(f)
	return l, l.explain(err)
}

func newLog(path string, work Work) *Log {
	return &Log{path: path, work: keyOf([]string{work.Dir}, work.Command, work.Settings).String(), done: map[key]int{}}
}

func (l *Log) begin(work Work, resume bool) error {
	if info, err := l.file.Stat(); err != nil {
		return err
	} else if info.Mode().IsRegular() { // a terminal or a pipe has no past to read
		if err := syscall.Flock(int(l.file.Fd()), syscall.LOCK_EX|syscall.LOCK_NB); errors.Is(err, syscall.EWOULDBLOCK) {
			return errors.New("another run is using it")
		}
		torn, err := l.load(l.file)
		if err == nil && torn {
			_, err = l.file.WriteString("\n")
		}
		if err != nil {
			return err
		}
	}
	if !resume {
		clear(l.done)
	}
	return json.NewEncoder(l.file).Encode(header{version, time.Now(), work, l.work, resume})
}

// load counts the successes of this work, and reports whether the last line is unfinished.
func (l *Log) load(r io.Reader) (torn bool, err error) {
	reader := bufio.NewReader(r)
	start, _ := reader.Peek(len(magic))
	if first, _, _ := bytes.Cut(start, []byte("\n")); !bytes.HasPrefix([]byte(magic), first) || len(first) == 0 && len(start) > 0 {
		return false, errors.New("it is not a job log of bossworker's, and was left as it is")
	}
	ours := false
	for {
		line, err := reader.ReadBytes('\n')
		last := errors.Is(err, io.EOF)
		if err != nil && !last {
			return false, err
		}
		var record struct {
			Version int `json:"bossworker_joblog"`
			Work    string
			Resume  bool
			Done    []string
		}
		if bytes.HasPrefix(line, []byte(magic)) {
			ours = false // even if the rest is torn
		}
		if json.Unmarshal(line, &record) == nil {
			if record.Version > version {
				return false, fmt.Errorf("it has format %d, from a newer bossworker", record.Version)
			}
			if record.Version > 0 && record.Work == l.work {
				if ours = true; !record.Resume {
					clear(l.done)
				}
			}
			for _, hash := range record.Done {
				if k, err := hex.DecodeString(hash); ours && err == nil && len(k) == len(key{}) {
					l.done[key(k)]++
				}
			}
		}
		if last {
			return len(line) > 0, nil
		}
	}
}

// Skip reports whether an earlier run did this row of input. A row that comes
// twice is skipped twice only if it succeeded twice.
func (l *Log) Skip(row []string) bool {
	if len(l.done) == 0 {
		return false
	}
	k := keyOf(row)
	if l.done[k] == 0 {
		return false
	}
	l.done[k]--
	return true
}

// Record adds a job. done are its rows of input if it succeeded.
func (l *Log) Record(entry Entry, done [][]string) error {
	record := struct {
		Entry
		Done []string `json:"done,omitempty"`
	}{Entry: entry}
	for _, row := range done {
		record.Done = append(record.Done, keyOf(row).String())
	}
	return l.explain(json.NewEncoder(l.file).Encode(record))
}

// Close ends the run.
func (l *Log) Close() error {
	if l.file == nil {
		return nil
	}
	return l.explain(l.file.Close())
}

func (l *Log) explain(err error) error {
	if err == nil {
		return nil
	}
	return fmt.Errorf("cannot use the job log %s: %w", l.path, text.WithoutPath(err))
}
