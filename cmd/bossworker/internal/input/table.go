package input

import (
	"encoding/csv"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"
)

// A row has at most MaxLine bytes, and this many separators and line breaks, each of
// which costs far more than its byte. A quote left open would make one row of all
// that follows.
const maxRowBreaks = 1_000_000

// Table reads the rows of a CSV file under its header.
type Table struct {
	// Header holds the columns' names, trimmed.
	Header []string

	lines  *Lines
	feed   *lineReader
	csv    *csv.Reader
	offset int // lines read before csv took over
	number int
}

// Next returns the next row that is not empty, or io.EOF. A row may be shorter
// than the header, but never longer. Cells keep spaces round them only in quotes.
// Under several columns, the header again and a Markdown fence are passed over.
func (t *Table) Next() ([]string, error) {
	for {
		t.feed.fed, t.feed.size, t.feed.breaks = t.feed.fed[:0], 0, 0
		row, err := t.csv.Read()
		if t.lines.err != nil {
			return nil, t.lines.err
		}
		unquoted := errors.Is(err, csv.ErrBareQuote) && len(t.feed.fed) == 1
		if unquoted {
			// A mark for inches, say. If no cell begins with a quote, none can hide a separator.
			if cells := strings.Split(t.feed.fed[0], string(t.csv.Comma)); !slices.ContainsFunc(cells, beginsWithQuote) {
				row, err = cells, nil
			}
		}
		if parseErr, ok := errors.AsType[*csv.ParseError](err); ok {
			return nil, t.lines.errorAt(t.offset+parseErr.StartLine, fmt.Errorf("is not valid CSV: %w", parseErr.Err))
		} else if err != nil {
			return nil, err
		}
		if blank(row) {
			continue
		}
		if t.number = t.lines.number; !unquoted {
			line, _ := t.csv.FieldPos(0)
			t.number = t.offset + line
		}
		if width := len(t.Header); len(row) > width {
			if !blank(row[width:]) {
				return nil, t.Errorf("has %d cells, but the header has %d: put a cell that holds %q in double quotes, or remove line %d if that is a title",
					len(row), width, t.csv.Comma, t.offset)
			}
			row = row[:width]
		}
		for i, cell := range row {
			if trimmed := strings.Trim(cell, " \t"); trimmed != cell && (unquoted || !t.quoted(i)) {
				row[i] = trimmed
			}
		}
		if Filled(t.Header) == 1 || !isFence(row) && !slices.EqualFunc(row, t.Header, strings.EqualFold) {
			return row, nil
		}
	}
}

func isFence(cells []string) bool { return len(cells) == 1 && strings.HasPrefix(cells[0], "```") }

func beginsWithQuote(cell string) bool { return strings.HasPrefix(strings.TrimLeft(cell, " \t"), `"`) }

func (t *Table) quoted(cell int) bool {
	line, column := t.csv.FieldPos(cell)
	fed := t.feed.fed // which ends with the line that was read last
	return strings.HasPrefix(fed[len(fed)-1-(t.lines.number-t.offset-line)][column-1:], `"`)
}

// Errorf describes a fault in the row that Next returned last, as "FILE: line N ...".
func (t *Table) Errorf(format string, args ...any) error {
	return t.lines.errorAt(t.number, fmt.Errorf(format, args...))
}

// Filled counts the cells that are not blank.
func Filled(cells []string) int {
	n := 0
	for _, cell := range cells {
		if strings.TrimSpace(cell) != "" {
			n++
		}
	}
	return n
}

func blank(cells []string) bool { return Filled(cells) == 0 }

func newCSV(r io.Reader, separator rune) *csv.Reader {
	reader := csv.NewReader(r)
	reader.Comma = separator
	reader.FieldsPerRecord = -1
	reader.TrimLeadingSpace = separator != '\t' // which is itself a space
	return reader
}

// lineReader feeds decoded lines to encoding/csv, one at a time.
type lineReader struct {
	lines        *Lines
	separator    string
	rest         string
	fed          []string // the lines of the current row
	size, breaks int      // in those lines
}

func (r *lineReader) Read(p []byte) (int, error) {
	if r.rest == "" {
		line, ok := r.lines.Next()
		if !ok {
			return 0, io.EOF
		}
		if r.rest = line + "\n"; line != "" || len(r.fed) > 0 {
			r.fed, r.size, r.breaks = append(r.fed, line), r.size+len(line), r.breaks+strings.Count(line, r.separator)+1
		}
		if r.size > MaxLine || r.breaks > maxRowBreaks {
			r.lines.err = r.lines.errorAt(r.lines.number-len(r.fed)+1,
				fmt.Errorf("begins a row of over %d MiB, or %d cells or lines; is a quote left open?", MaxLine>>20, maxRowBreaks))
			return 0, r.lines.err
		}
	}
	n := copy(p, r.rest)
	r.rest = r.rest[n:]
	return n, nil
}

// Line is the number of the line on which the row that Next returned last begins.
func (t *Table) Line() int { return t.number }
