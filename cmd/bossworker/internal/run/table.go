package run

import (
	"errors"
	"fmt"
	"io"
	"os"
	"strings"
	"unicode/utf8"

	"github.com/bossworker/bossworker/cmd/bossworker/internal/input"
	"github.com/bossworker/bossworker/cmd/bossworker/internal/run/template"
	"github.com/bossworker/bossworker/cmd/bossworker/internal/text"
)

// A csvList is the source of --csv.
type csvList struct {
	inputs *Inputs
	table  *input.Table
	ahead  []csvRow // rows that were read to judge the one above them
}

type csvRow struct {
	cells []string
	line  int
	err   error // io.EOF after the last row
}

// openTable reads up to the header. That is the first row with a column that the
// command names or, if it names none, the first that is not a title or a comment.
func (in *Inputs) openTable(path string, config template.Config) (list, error) {
	f := in.flags
	separator, err := f.csvSeparator()
	if err != nil {
		return list{}, err
	}
	lines, err := input.OpenLines(path)
	if err != nil {
		return list{}, err
	}
	named := false
	table, err := input.NewSeparatedTable(lines, separator, func(cells []string) bool {
		var namesAny bool
		namesAny, named = config.NamesColumns(cells)
		return f.NoHeader || named || !namesAny && (f.Header != "" || !isTitle(cells))
	})
	noHeader, missing := errors.AsType[*input.NoHeaderError](err)
	if missing && noHeader.Likely != nil {
		err = fmt.Errorf("%w with a column that the command names; its first full row is: %s", err, showCells(noHeader.Likely))
	}
	if err != nil {
		return list{}, err
	}

	c := &csvList{inputs: in, table: table}
	if f.NoHeader {
		table.HeaderIsData()
		return list{width: len(table.Header), rows: c.rows}, nil
	}
	for table.Header[len(table.Header)-1] == "" { // a spreadsheet's padding
		table.Header = table.Header[:len(table.Header)-1]
	}
	if !named && f.Header == "" {
		err = c.confirmHeader(lines.Number())
	}
	return list{width: len(table.Header), columns: table.Header, rows: c.rows}, err
}

func (f *InputFlags) csvSeparator() (string, error) {
	if f.ColumnSeparator == "" {
		return "", nil
	}
	separator, err := text.Unescape(f.ColumnSeparator)
	if err != nil || utf8.RuneCountInString(separator) != 1 || strings.ContainsAny(separator, "\"\r\n\x00") {
		return "", errors.New(`with --csv, --colsep takes one character, such as ';' or '\t'`)
	}
	return separator, nil
}

// isTitle is true of a comment, and of a title that a spreadsheet has padded with empty cells.
func isTitle(cells []string) bool {
	if len(cells) == 1 {
		return strings.HasPrefix(cells[0], "# ")
	}
	return input.Filled(cells[1:]) == 0
}

func showCells(cells []string) string { return text.Line(text.Clip(strings.Join(cells, ", "), 500)) }

// confirmHeader checks a header that neither the command nor a flag has named, since
// it would be a lost job if it were data.
func (c *csvList) confirmHeader(line int) error {
	header, below := c.table.Header, c.peek(0)
	const cure = "add --no-header if it is data, or --header : if it names the columns"
	if c.startsWithUnits() {
		below = c.peek(1)
	}
	switch input.WeighHeader(header, below.cells) {
	case input.LikeData:
		return fmt.Errorf("line %d (%s) would be the header, but looks like data: %s", line, showCells(header), cure)
	case input.LikeHeader:
		c.inputs.notes.set("header", fmt.Sprintf("line %d was taken as the header", line))
	default:
		fmt.Fprintf(os.Stderr, "bossworker: line %d (%s) was taken as the header: %s\n", line, showCells(header), cure)
	}
	return nil
}

// peek returns a row that next has not yet returned, counted from 0.
func (c *csvList) peek(n int) csvRow {
	for len(c.ahead) <= n {
		if len(c.ahead) > 0 && c.ahead[len(c.ahead)-1].err != nil {
			return c.ahead[len(c.ahead)-1]
		}
		repeats := c.table.Repeats
		cells, err := c.table.Next()
		c.ahead = append(c.ahead, csvRow{cells: cells, line: c.table.Line(), err: err})
		if c.table.Repeats > repeats {
			c.inputs.notes.set("repeats", text.Count(c.table.Repeats, "repeat")+" of the header skipped")
		}
	}
	return c.ahead[n]
}

func (c *csvList) next() csvRow {
	row := c.peek(0)
	c.ahead = append(c.ahead[:0], c.ahead[1:]...)
	return row
}

// startsWithUnits reports whether the first row under the header is one of units.
func (c *csvList) startsWithUnits() bool {
	return input.IsUnits(c.peek(0).cells, func() []string { return c.peek(1).cells })
}

func (c *csvList) rows(u use) input.Rows {
	return func(yield func(input.Row, error) bool) {
		const cure = "; delete it, or run it with --verbatim"
		f := c.inputs.flags
		var totals input.Totals
		emptyNoted := false
		for units := !f.Verbatim && !f.NoHeader && c.startsWithUnits(); ; units = false {
			read := c.next()
			if read.err != nil {
				if !errors.Is(read.err, io.EOF) {
					yield(input.Row{}, read.err)
				}
				return
			}
			row := input.Row{Values: append(read.cells, make([]string, len(c.table.Header)-len(read.cells))...)}
			if units {
				row.Doubt = "this looks like a row of units" + cure
			} else if !f.Verbatim && totals.Add(row.Values) {
				row.Doubt = "this looks like a row of totals" + cure
			}
			for i, cell := range row.Values {
				if f.Trim {
					row.Values[i] = strings.TrimSpace(cell)
				}
				switch {
				case row.Values[i] != "" || row.Doubt != "" || !u.column(i):
				case i >= len(read.cells):
					yield(input.Row{}, c.table.ErrorAt(read.line, "has no cell for the column "+c.columnName(i)))
					return
				case !emptyNoted:
					emptyNoted = true
					c.inputs.notes.set("empty", fmt.Sprintf("the column %s was empty on line %d", c.columnName(i), read.line))
				}
			}
			if !yield(row, nil) {
				return
			}
		}
	}
}

func (c *csvList) columnName(i int) string {
	if c.inputs.flags.NoHeader {
		return fmt.Sprint(i + 1)
	}
	return text.Line(c.table.Header[i])
}
