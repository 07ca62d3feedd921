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
	"time"
)

const (
	version = 2
	magic   = `{"bossworker_joblog":`
	// maxLine is above the longest input that a run reads, with every byte escaped.
	maxLine = 100 << 20
)

// A header starts a run.
type header struct {
	Version int       `json:"bossworker_joblog"`
	Time    time.Time `json:"time"`
	Dir     string    `json:"dir"`
	Command []string  `json:"command"`
	Work    Key       `json:"work"`
	// Variables covers the names and values of Work.Variables. Version 1 lacks it.
	Variables Key  `json:"variables"`
	Resume    bool `json:"resume"`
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
	// Process, if not empty, names the long-lived process that did the job, for Void.
	Process string `json:"process,omitempty"`
	// Results, if not empty, is the directory in which the job's output was saved. It must be UTF-8.
	Results string `json:"results,omitempty"`
	// Done are the keys of the job's rows, if it succeeded. Record sets them.
	Done []Key `json:"done,omitempty"`
}

// A correction changes what earlier entries say. Version 1 has none.
type correction struct {
	// Void are successes that no longer count.
	Void []Key `json:"void,omitempty"`
	// Restored are successes that were voided for a job that then never started.
	Restored []Key `json:"restored,omitempty"`
	// VoidProcess is a process of this run, none of whose successes count.
	VoidProcess string `json:"void_process,omitempty"`
}

// A Key identifies a row of input. It is a hash, since JSON cannot hold every name exactly.
type Key [16]byte

// KeyOf returns the key of a row, or of several lists of strings together.
func KeyOf(lists ...[]string) Key {
	data := make([]byte, 0, 256)
	for _, list := range lists {
		data = binary.AppendUvarint(data, uint64(len(list)))
		for _, s := range list {
			data = binary.AppendUvarint(data, uint64(len(s)))
			data = append(data, s...)
		}
	}
	sum := sha256.Sum256(data)
	return Key(sum[:])
}

// jobKey identifies a job whose number matters.
func jobKey(seq int, rows []Key) Key {
	data := binary.AppendUvarint(nil, uint64(seq))
	for _, row := range rows {
		data = append(data, row[:]...)
	}
	sum := sha256.Sum256(data)
	return Key(sum[:])
}

// MarshalText writes k in hexadecimal.
func (k Key) MarshalText() ([]byte, error) { return hex.AppendEncode(nil, k[:]), nil }

// UnmarshalText reads what MarshalText wrote.
func (k *Key) UnmarshalText(text []byte) error {
	if len(text) != hex.EncodedLen(len(k)) {
		return hex.ErrLength
	}
	_, err := hex.Decode(k[:], text)
	return err
}

// A line has the members that load needs, of a header, an entry or a correction.
type line struct {
	Version              int `json:"bossworker_joblog"`
	Work, Variables      Key
	Resume               bool
	Seq                  int
	Done, Void, Restored []Key
	Process, Results     string
	VoidProcess          string `json:"void_process"`
}

// load counts the successes of this work.
func (l *Log) load(r io.Reader) error {
	reader := bufio.NewReader(r)
	start, _ := reader.Peek(len(magic))
	first, _, _ := bytes.Cut(start, []byte("\n"))
	if !bytes.HasPrefix([]byte(magic), first) || len(first) == 0 && len(start) > 0 {
		return errors.New("it is not a job log of bossworker's, and was left as it is")
	}
	lines := bufio.NewScanner(reader)
	lines.Buffer(nil, maxLine)
	ours := false
	var processes processHistory
	for lines.Scan() {
		if bytes.HasPrefix(lines.Bytes(), []byte(magic)) {
			ours = false // even if the rest is torn
		}
		var next line
		err := json.Unmarshal(lines.Bytes(), &next)
		switch {
		case next.Version > version:
			return fmt.Errorf("it has format %d, from a newer bossworker", next.Version)
		case err != nil: // torn by a kill
		case next.Version > 0:
			ours = l.loadHeader(next)
			processes = processHistory{done: map[string][]Key{}, void: map[string]bool{}}
		case ours:
			processes.apply(&next)
			l.loadJob(next)
		default:
			l.saved.overwrite(next.Results)
		}
	}
	l.saved.dropOverwritten(l.done)
	if errors.Is(lines.Err(), bufio.ErrTooLong) {
		return fmt.Errorf("it has a line of over %d MiB, which no run writes", maxLine>>20)
	}
	return lines.Err()
}

// loadHeader reports whether a run did this work.
func (l *Log) loadHeader(h line) bool {
	if h.Work != l.header.Work {
		return false
	}
	if h.Version == 1 {
		if !h.Resume { // which in version 1 meant that all inputs started afresh
			clear(l.done)
		}
		l.unknownVariables = true
		return true
	}
	same := h.Variables == l.header.Variables
	// Runs of version 1 are taken to have had the variables of the run that followed them.
	if l.unknownVariables && !same {
		clear(l.done)
	}
	l.unknownVariables = false
	l.otherVariables = !same
	return same
}

func (l *Log) loadJob(job line) {
	if l.numbered && len(job.Done) > 0 {
		key := jobKey(job.Seq, job.Done)
		delete(l.done, l.byNumber[job.Seq]) // what that job wrote has been overwritten
		l.byNumber[job.Seq] = key
		job.Done = []Key{key}
	}
	l.saved.overwrite(job.Results)
	l.saved.add(job.Results, job.Done)
	for _, key := range append(job.Done, job.Restored...) {
		l.done[key]++
	}
	for _, key := range job.Void {
		l.done.take(key)
	}
}

// processHistory is what the long-lived processes of one run have done.
type processHistory struct {
	done map[string][]Key
	void map[string]bool
}

// apply turns the voiding of a process into that of its successes, earlier and later.
func (h *processHistory) apply(next *line) {
	switch {
	case next.VoidProcess != "":
		next.Void = h.done[next.VoidProcess]
		delete(h.done, next.VoidProcess)
		h.void[next.VoidProcess] = true
	case h.void[next.Process]:
		next.Done = nil
	case next.Process != "":
		h.done[next.Process] = append(h.done[next.Process], next.Done...)
	}
}

// counts is a multiset of keys.
type counts map[Key]int

// take removes one occurrence of a key, and reports whether there was one.
func (c counts) take(key Key) bool {
	n := c[key]
	if n > 1 {
		c[key] = n - 1
	} else {
		delete(c, key)
	}
	return n > 0
}
