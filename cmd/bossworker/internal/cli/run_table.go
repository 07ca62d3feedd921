package cli

import (
	"errors"
	"fmt"
	"io"
	"strings"

	"github.com/bossworker/bossworker/cmd/bossworker/internal/input"
	"github.com/bossworker/bossworker/cmd/bossworker/internal/run/template"
	"github.com/bossworker/bossworker/cmd/bossworker/internal/text"
)

// planTable is plan for --csv.
func (o *runOptions) planTable(config template.Config, path string) (*plan, error) {
	table, err := o.openTable(config, path)
	if err != nil {
		return nil, err
	}
	config.Columns, config.Width = table.Header, len(table.Header)
	command, err := template.Parse(config)
	if err != nil {
		return nil, err
	}
	read, emptyNoted := 0, false
	rows := func(yield func([]string, error) bool) {
		for ; ; read++ {
			row, err := table.Next()
			if errors.Is(err, io.EOF) {
				return
			}
			given := len(row)
			row = append(row, make([]string, config.Width-given)...)
			runs := o.verbatim || asideIn(row, read == 0) == ""
			for i := 0; i < len(row) && err == nil && runs; i++ {
				if o.trim {
					row[i] = strings.TrimSpace(row[i])
				}
				switch {
				case row[i] != "" || !command.Uses(i):
				case i >= given:
					err = table.Errorf("has no cell for the column %s", table.Header[i])
				case !emptyNoted:
					emptyNoted = true
					o.notes.add("the column %s was empty on line %d", text.Line(table.Header[i]), table.Line())
				}
			}
			if !yield(row, err) || err != nil {
				return
			}
		}
	}
	return &plan{command: command, rows: rows, doubt: func(row []string) string { return asideIn(row, read == 0) }}, nil
}

func asideIn(row []string, first bool) string {
	const cure = "; delete it, or run it with --verbatim"
	switch {
	case input.LooksLikeTotals(row):
		return "this looks like a row of totals" + cure
	case first && input.LooksLikeUnits(row):
		return "this looks like a row of units" + cure
	}
	return ""
}

// openTable reads up to the header, which is the first row with a column that the
// command names or, if it names none, the first that is not a title or a comment.
func (o *runOptions) openTable(config template.Config, path string) (*input.Table, error) {
	lines, err := openLines(path, false)
	if err != nil {
		return nil, err
	}
	named := false
	table, err := input.NewTable(lines, func(cells []string) bool {
		var some bool
		some, named = config.NamesColumns(cells)
		// A spreadsheet pads a title with empty cells.
		return named || !some && (input.Filled(cells) > 1 || len(cells) == 1 && !strings.HasPrefix(cells[0], "# "))
	})
	if noHeader, ok := errors.AsType[*input.NoHeaderError](err); ok && noHeader.Likely != nil {
		err = fmt.Errorf("%w with a column that the command names; its first full row is: %s", err, text.Clip(strings.Join(noHeader.Likely, ", "), 500))
	}
	if err != nil {
		return nil, err
	}
	if !named {
		o.notes.add("line %d was taken as the header", lines.Number())
	}
	for table.Header[len(table.Header)-1] == "" { // a spreadsheet's padding
		table.Header = table.Header[:len(table.Header)-1]
	}
	return table, nil
}
