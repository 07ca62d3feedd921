// Package joblog records finished jobs, so that a later run can skip the
// inputs that succeeded.
//
// A log is JSON lines, only ever appended to, one write a line. Each run adds a
// header and then its jobs. A line torn by a kill does not parse, and counts
// for nothing.
//
// A job that runs again may destroy what it made before. So an earlier success is
// voided in the log before the job can start, and restored if it never did.
package joblog

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"slices"
	"strings"
	"sync"
	"syscall"
	"time"

	"github.com/bossworker/bossworker/cmd/bossworker/internal/text"
)

// Work is what a run does to each of its inputs.
type Work struct {
	// Dir is the current directory, if it is empty.
	Dir     string
	Command []string
	// Settings are whatever else changes the command's meaning.
	Settings []string
	// Variables name the environment variables that the command reads.
	Variables []string
	// Numbered says that the command uses its job's number. Call SkipJob then, not Skip.
	Numbered bool
}

// Log is an open log, and safe for concurrent use. A nil Log records and skips nothing.
type Log struct {
	path      string
	header    header
	numbered  bool
	variables []string

	// What load has seen of the latest run of this command.
	unknownVariables, otherVariables bool

	mu       sync.Mutex
	file     *os.File    // nil if nothing is to be written
	err      error       // of the first write that failed
	done     counts      // earlier successes that this run has not yet met
	voided   counts      // earlier successes whose jobs this run has not yet started
	byNumber map[int]Key // if numbered, the latest success of each job number
	saved    savedOutput
	skipped  int
}

func newLog(path string, work Work, resume bool) *Log {
	if work.Dir == "" {
		work.Dir, _ = os.Getwd() // a directory that has gone has no name, and is still one place
	}
	var settings []string
	for _, name := range slices.Sorted(slices.Values(work.Variables)) {
		value, set := os.LookupEnv(name)
		if set {
			settings = append(settings, name+"="+value)
		}
	}
	return &Log{
		path: path, numbered: work.Numbered, variables: work.Variables,
		done: counts{}, voided: counts{}, byNumber: map[int]Key{},
		saved: savedOutput{owners: map[Key][]Key{}, intact: counts{}},
		header: header{
			Version: version, Time: time.Now(), Dir: work.Dir, Command: work.Command, Resume: resume,
			Work: KeyOf([]string{work.Dir}, work.Command, work.Settings), Variables: KeyOf(settings),
		},
	}
}

// begin reads the earlier runs in file, and adds this run's header.
func (l *Log) begin(file *os.File) error {
	info, err := file.Stat()
	if err != nil {
		return err
	}
	if info.Mode().IsRegular() { // a terminal or a pipe has no past to read
		err = syscall.Flock(int(file.Fd()), syscall.LOCK_EX|syscall.LOCK_NB)
		if errors.Is(err, syscall.EWOULDBLOCK) {
			return errors.New("another run is using it")
		}
		err = l.load(file)
		if err == nil {
			err = endTornLine(file)
		}
		if err != nil {
			return err
		}
	}
	l.file = file
	l.write(l.header)
	return l.err
}

func endTornLine(file *os.File) error {
	size, err := file.Seek(0, io.SeekEnd)
	if err != nil || size == 0 {
		return err
	}
	var last [1]byte
	_, err = file.ReadAt(last[:], size-1)
	if err == nil && last[0] != '\n' {
		_, err = file.WriteString("\n")
	}
	return err
}

// Skip reports whether a resumed run can leave out a row of input. A row that comes
// twice is skipped twice only if it succeeded twice. Call it before the row's job
// is submitted, also without --resume.
func (l *Log) Skip(row []string) bool {
	if l == nil {
		return false
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	if len(l.done) == 0 {
		return false
	}
	key := KeyOf(row)
	if l.header.Resume && l.done.take(key) {
		l.skipped++
		return true
	}
	l.supersede(key)
	return false
}

// SkipJob is Skip for Numbered work, where a job is done only if it had the same
// number and the same rows.
func (l *Log) SkipJob(seq int, rows [][]string) bool {
	if l == nil {
		return false
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.header.Resume && l.done.take(jobKey(seq, keysOf(rows))) {
		l.skipped += len(rows)
		return true
	}
	l.supersede(l.byNumber[seq])
	return false
}

// supersede voids an earlier success, if there is one, for a job that is about to run.
func (l *Log) supersede(key Key) {
	if l.done.take(key) {
		l.voided[key]++
		l.saved.intact.take(key)
		l.write(correction{Void: []Key{key}})
	}
}

// Record adds a job, with its rows of input. They count as done only if succeeded is true.
func (l *Log) Record(entry Entry, rows [][]string, succeeded bool) error {
	if l == nil {
		return nil
	}
	keys := keysOf(rows)
	if succeeded {
		entry.Done = keys
	}
	entry.Input, entry.Error = text.Clip(entry.Input, 1<<20), text.Clip(entry.Error, 1<<20)

	l.mu.Lock()
	defer l.mu.Unlock()
	if l.numbered {
		keys = []Key{l.byNumber[entry.Seq]}
	}
	for _, key := range keys {
		l.voided.take(key)
	}
	l.write(entry)
	return l.explain(l.err)
}

// Void takes back the successes, earlier and later, of the jobs of this run that
// have this Entry.Process.
func (l *Log) Void(process string) error {
	if l == nil {
		return nil
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	l.write(correction{VoidProcess: process})
	return l.explain(l.err)
}

// Notes are what the run's summary should say about earlier runs.
func (l *Log) Notes() []string {
	if l == nil {
		return nil
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	switch {
	case l.skipped > 0:
		return []string{text.Count(l.skipped, "input") + " done in an earlier run"}
	case l.header.Resume && l.otherVariables:
		return []string{"the last run does not count, since it had another value of $" + strings.Join(l.variables, " or $")}
	}
	return nil
}

// Close ends the run. Every job that started must have been recorded.
func (l *Log) Close() error {
	if l == nil {
		return nil
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.file == nil {
		return nil
	}
	const keysPerLine = 10_000
	var unstarted []Key
	for key, n := range l.voided {
		unstarted = append(unstarted, slices.Repeat([]Key{key}, n)...)
	}
	for some := range slices.Chunk(unstarted, keysPerLine) {
		l.write(correction{Restored: some})
	}
	err := l.file.Close()
	l.file = nil
	return l.explain(cmp.Or(l.err, err))
}

// write adds a line. After a failure nothing more is written, and Record and Close report it.
func (l *Log) write(value any) {
	if l.file != nil && l.err == nil {
		l.err = json.NewEncoder(l.file).Encode(value)
	}
}

func keysOf(rows [][]string) []Key {
	keys := make([]Key, len(rows))
	for i, row := range rows {
		keys[i] = KeyOf(row)
	}
	return keys
}

func (l *Log) explain(err error) error {
	if err == nil {
		return nil
	}
	return fmt.Errorf("cannot use the job log %s: %w", l.path, text.WithoutPath(err))
}
