package run

import (
	"fmt"
	"iter"
	"os"
	"slices"
	"strings"

	"github.com/bossworker/bossworker/cmd/bossworker/internal/input"
	"github.com/bossworker/bossworker/cmd/bossworker/internal/joblog"
	"github.com/bossworker/bossworker/cmd/bossworker/internal/run/template"
)

// valueOverhead is what a value costs besides its bytes, in its row and in its command.
const valueOverhead = 128

// A Batch is the input of one job.
type Batch struct {
	Seq  int // from 1
	Rows [][]string

	stdin    *stdin     // in place of Rows, under --pipe
	identity [][]string // what a job log knows it by, if that is not Rows
	doubt    string     // if not empty, why it is not to run
	bytes    int        // about what it takes in memory
}

// Values returns the values of all rows.
func (b Batch) Values() []string { return slices.Concat(b.Rows...) }

func (b Batch) String() string {
	if b.stdin != nil {
		return fmt.Sprintf("bytes %d to %d", b.stdin.offset, b.stdin.offset+b.stdin.length)
	}
	return strings.Join(b.Values(), " ")
}

// release frees what the garbage collector would not.
func (b Batch) release() {
	if b.stdin != nil && b.stdin.blob != nil {
		_ = b.stdin.blob.Close() // which cannot fail
	}
}

func (b Batch) logRows() [][]string {
	if b.identity != nil {
		return b.identity
	}
	return b.Rows
}

// Batches groups the rows into jobs, without those that log, which may be nil, says to
// skip. A job's number comes from its place in the whole input, so it is the same in a
// resumed run.
func (p *Plan) Batches(log *joblog.Log) iter.Seq2[Batch, error] {
	if p.pipe != nil {
		return p.pipe.batches(log, p.Command.UsesNumber())
	}
	return func(yield func(Batch, error) bool) {
		b := &batcher{plan: p, log: log, numbered: p.Command.UsesNumber(), most: max(p.Command.Rows, 1), yield: yield}
		for row, err := range p.rows() {
			if err != nil {
				if b.flush() {
					yield(Batch{}, err)
				}
				return
			}
			if !b.add(row) {
				return
			}
		}
		b.finish()
	}
}

// A batcher fills one batch after another. Its methods report whether more are wanted.
type batcher struct {
	plan     *Plan
	log      *joblog.Log
	numbered bool // the log knows whole jobs, and not rows
	most     int  // rows in a batch
	yield    func(Batch, error) bool

	lastLen  int // the rows in the previous batch
	position int // of the latest row, from 1
	next     Batch
	size     int // what the rows of next add to the command
}

func (b *batcher) add(row input.Row) bool {
	b.position++
	identity := b.identify(row.Values)
	if !b.numbered && b.isDone(row.Values, identity) {
		return true
	}
	rowSize := 0
	if b.most > 1 {
		rowSize = b.plan.Command.Size(row.Values)
	}
	alone := row.Doubt != ""
	if (alone || b.size+rowSize > template.MaxSize) && !b.flush() {
		return false
	}

	next := &b.next
	if next.Rows == nil {
		next.Seq = max(next.Seq, (b.position-1)/b.most) + 1
		next.Rows = make([][]string, 0, b.lastLen)
	}
	if identity != nil {
		next.identity = [][]string{identity}
	}
	next.Rows, next.doubt = append(next.Rows, row.Values), row.Doubt
	for _, value := range row.Values {
		next.bytes += len(value) + valueOverhead
	}
	b.size += rowSize
	if alone || len(next.Rows) == b.most || next.bytes > maxAhead {
		return b.flush()
	}
	return true
}

// identify returns an input that is itself a command, with the variables that it reads.
// It returns nil if a row is known by its values alone.
func (b *batcher) identify(row []string) []string {
	if b.log == nil || !b.plan.inputsAreCommands() || !strings.Contains(row[0], "$") {
		return nil
	}
	identity := slices.Clone(row)
	for _, name := range template.VariablesOf(row[0]) {
		identity = append(identity, name+"="+os.Getenv(name))
	}
	return identity
}

func (b *batcher) isDone(row, identity []string) bool {
	// A log of version 1 knows every row by its values alone.
	return len(identity) > len(row) && b.log.Skip(identity) || b.log.Skip(row)
}

func (b *batcher) flush() bool {
	full := b.next
	b.next, b.size, b.lastLen = Batch{Seq: full.Seq}, 0, len(full.Rows)
	if full.Rows == nil || b.numbered && b.log.SkipJob(full.Seq, full.Rows) {
		return true
	}
	return b.yield(full, nil)
}

// finish yields the last rows. Under -m and -X it divides them among the slots, which
// one job would leave idle.
func (b *batcher) finish() {
	last, slots := b.next, b.plan.slots
	if slots < 2 || last.Rows == nil {
		b.flush()
		return
	}
	b.next.Seq--
	for rows := range slices.Chunk(last.Rows, (len(last.Rows)+slots-1)/slots) {
		b.next = Batch{Seq: b.next.Seq + 1, Rows: rows, bytes: last.bytes / slots}
		if !b.flush() {
			return
		}
	}
}
