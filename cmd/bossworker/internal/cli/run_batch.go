package cli

import (
	"iter"
	"slices"
	"strings"

	"github.com/bossworker/bossworker/cmd/bossworker/internal/run/template"
)

// cellOverhead is the header of a string, and its share of a slice's.
const cellOverhead = 32

// A batch is the input of one job.
type batch struct {
	seq   int
	rows  [][]string
	bytes int    // about what the rows take in memory
	doubt string // if not empty, why it is not to run
}

func (b batch) values() []string { return slices.Concat(b.rows...) }

func (b batch) String() string { return strings.Join(b.values(), " ") }

// batches groups the rows that are not skipped. A job's number comes from its
// place in the whole input, so {#} means the same in a resumed run.
func (p *plan) batches(verbatim bool, skip func([]string) bool) iter.Seq2[batch, error] {
	return func(yield func(batch, error) bool) {
		most := max(p.command.Rows, 1)
		var (
			next           batch
			position, size int
		)
		flush := func() bool {
			full := next
			next, size = batch{seq: full.seq}, 0
			return full.rows == nil || yield(full, nil)
		}
		for row, err := range p.rows {
			if err != nil {
				_ = flush() && yield(batch{}, err)
				return
			}
			if position++; skip(row) {
				continue
			}
			rowSize, doubt := p.command.Size(row), ""
			if !verbatim {
				doubt = p.doubt(row)
			}
			if (doubt != "" || size+rowSize > template.MaxSize) && !flush() {
				return
			}
			if next.rows == nil {
				next.seq = max(next.seq, (position-1)/most) + 1
			}
			next.rows, next.doubt, size = append(next.rows, row), doubt, size+rowSize
			for _, cell := range row {
				next.bytes += len(cell) + cellOverhead
			}
			if (doubt != "" || len(next.rows) == most || next.bytes > maxAhead) && !flush() {
				return
			}
		}
		flush()
	}
}
