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
	// Repeats counts the exact repeats of the header that Next has passed over.
	Repeats int

	headerLines []string // the header as it was written; nil if the table has none
	fenced      bool     // a Markdown fence stood above it

	lines  *Lines
	feed   *lineReader
	csv    *csv.Reader
	offset int // lines read before csv took over
	number int
}

// A RowError is a row with more cells than the header. The table can be read on.
type RowError struct {
	Line  int
	Cells []string
	err   error
}

func (e *RowError) Error() string { return e.err.Error() }

// Next returns the next row that is not empty, or io.EOF. A row may be shorter
// than the header, but never longer. Cells keep spaces round them only in quotes.
// Under several columns, an exact repeat of the header is passed over, as is the
// end of a Markdown fence.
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
		t.number = t.lines.number
		if !unquoted {
			line, _ := t.csv.FieldPos(0)
			t.number = t.offset + line
		}
		if width := len(t.Header); len(row) > width {
			if !blank(row[width:]) {
				return nil, t.tooWide(row)
			}
			row = row[:width]
		}
		for i, cell := range row {
			if trimmed := strings.Trim(cell, " \t"); trimmed != cell && (unquoted || !t.quoted(i)) {
				row[i] = trimmed
			}
		}
		if t.repeatsHeader(row) {
			t.Repeats++
		} else if !t.fenced || !isFence(row) {
			return row, nil
		}
	}
}

func (t *Table) tooWide(row []string) error {
	cure := fmt.Sprintf("put a cell that holds %q in double quotes", t.csv.Comma)
	fault := fmt.Sprintf("has %d cells, but the header has %d: %s, or remove line %d if that is a title", len(row), len(t.Header), cure, t.offset)
	if t.headerLines == nil {
		fault = fmt.Sprintf("has %d cells, but the first row has %d: %s", len(row), len(t.Header), cure)
	}
	return &RowError{Line: t.number, Cells: row, err: t.ErrorAt(t.number, fault)}
}

// repeatsHeader is true where two files have been joined. The second may have a byte order mark.
func (t *Table) repeatsHeader(row []string) bool {
	return t.headerLines != nil && strings.TrimPrefix(row[0], "\ufeff") == t.Header[0] &&
		slices.Equal(row[1:], t.Header[1:]) && Filled(t.Header) > 1
}

func isFence(cells []string) bool { return len(cells) == 1 && strings.HasPrefix(cells[0], "```") }

func beginsWithQuote(cell string) bool { return strings.HasPrefix(strings.TrimLeft(cell, " \t"), `"`) }

func (t *Table) quoted(cell int) bool {
	line, column := t.csv.FieldPos(cell)
	fed := t.feed.fed // which ends with the line that was read last
	return strings.HasPrefix(fed[len(fed)-1-(t.lines.number-t.offset-line)][column-1:], `"`)
}

// Line is the number of the line on which the row that Next returned last begins.
func (t *Table) Line() int { return t.number }

// ErrorAt describes a fault in the row on a line, as "FILE: line N ...".
func (t *Table) ErrorAt(line int, fault string) error {
	return t.lines.errorAt(line, errors.New(fault))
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
		r.rest = line + "\n"
		if line != "" || len(r.fed) > 0 {
			r.fed = append(r.fed, line)
			r.size += len(line)
			r.breaks += strings.Count(line, r.separator) + 1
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
