package run

import (
	"errors"
	"fmt"
	"iter"
	"os"
	"regexp"
	"strings"
	"unicode"
	"unicode/utf8"

	"github.com/bossworker/bossworker/cmd/bossworker/internal/input"
)

// items are the entries of a list. A second loop over them goes on where the first stopped.
type items = iter.Seq2[string, error]

// openList opens a source whose items are one value each or, given a separator, several.
func (in *Inputs) openList(s source, separator *regexp.Regexp) (list, error) {
	f := in.flags
	all, err := f.openItems(s)
	if err != nil {
		return list{}, err
	}
	if f.SkipBlank {
		all = withoutBlanks(all)
	}
	if separator == nil && f.Header != "" && s.path != "" {
		separator = regexp.MustCompile("\t") // as in GNU parallel
	}
	var spare []string // rows of one value share an allocation
	split := func(item string) []string {
		if separator != nil {
			return f.splitColumns(item, separator)
		}
		if f.Trim && s.path != "" {
			item = strings.TrimSpace(item)
		}
		if len(spare) == 0 {
			spare = make([]string, 32)
		}
		row := spare[:1:1]
		row[0], spare = item, spare[1:]
		return row
	}

	opened := list{width: 1}
	var first []string // the first row, if it had to be read to learn the width
	if separator != nil || f.Header != "" {
		for item, err := range all {
			if err != nil {
				return list{}, explainNUL(err)
			}
			first = split(item)
			opened.width = len(first)
			break
		}
	}
	if f.Header != "" {
		opened.columns = make([]string, opened.width)
		copy(opened.columns, first)
		first = nil
	}
	rows := func(yield func(input.Row, error) bool) {
		if first != nil && !yield(input.Row{Values: first}, nil) {
			return
		}
		for item, err := range all {
			if !yield(input.Row{Values: split(item)}, explainNUL(err)) {
				return
			}
		}
	}
	opened.rows = func(u use) input.Rows {
		switch {
		case separator != nil && (!u.anyWidth || opened.columns != nil):
			return evenRows(rows, opened.width, u)
		case separator == nil && s.path != "" && f.delimiter() == "" && !f.Verbatim && u.column(0):
			return in.checkSpaces(rows)
		}
		return rows
	}
	return opened, nil
}

func (f *InputFlags) openItems(s source) (items, error) {
	if s.path == "" {
		rest := s.items
		return func(yield func(string, error) bool) {
			for len(rest) > 0 {
				item := rest[0]
				rest = rest[1:]
				if !yield(item, nil) {
					return
				}
			}
		}, nil
	}
	lines, err := input.OpenDelimited(s.path, f.delimiter())
	if err != nil {
		return nil, err
	}
	if f.Verbatim {
		return lines.Verbatim(), nil
	}
	return lines.All(), nil
}

func withoutBlanks(all items) items {
	return func(yield func(string, error) bool) {
		for item, err := range all {
			blank := err == nil && strings.TrimSpace(item) == ""
			if !blank && !yield(item, err) {
				return
			}
		}
	}
}

func explainNUL(err error) error {
	if err != nil && errors.Is(err, input.ErrNUL) {
		return fmt.Errorf("%w; if NULs separate the inputs, add -0", err)
	}
	return err
}

// columnPattern returns --colsep for a list, or nil. One character stands for itself,
// since as a pattern "|" or "." would cut an input at every letter.
func (f *InputFlags) columnPattern() (*regexp.Regexp, error) {
	source := f.ColumnSeparator
	if source == "" || f.CSV {
		return nil, nil
	}
	if utf8.RuneCountInString(source) == 1 {
		source = regexp.QuoteMeta(source)
	}
	pattern, err := regexp.Compile(source)
	if err != nil {
		return nil, fmt.Errorf("--colsep: %w", err)
	}
	if pattern.MatchString("") {
		return nil, fmt.Errorf("--colsep is a regular expression, and '%s' matches between any two letters; for that very text, write '%s'",
			source, regexp.QuoteMeta(source))
	}
	return pattern, nil
}

// splitColumns drops the spaces round each column, as GNU parallel does.
func (f *InputFlags) splitColumns(item string, separator *regexp.Regexp) []string {
	columns := separator.Split(item, -1)
	if !f.Verbatim {
		for i, column := range columns {
			columns[i] = strings.TrimSpace(column)
		}
	}
	return columns
}

// evenRows gives every row the same width. A row is doubtful if that changes what the command gets.
func evenRows(rows input.Rows, width int, u use) input.Rows {
	usesAll := true
	for column := range width {
		usesAll = usesAll && u.column(column)
	}
	return func(yield func(input.Row, error) bool) {
		for row, err := range rows {
			given := len(row.Values)
			misfit := u.fromEnd && given != width || usesAll && given > width && input.Filled(row.Values[width:]) > 0
			for column := given; column < width; column++ {
				misfit = misfit || u.column(column)
				row.Values = append(row.Values, "")
			}
			if misfit {
				row.Doubt = fmt.Sprintf("--colsep cuts this input into %d, and the first into %d", given, width)
			} else {
				row.Values = row.Values[:width]
			}
			if !yield(row, err) {
				return
			}
		}
	}
}

// The spaces at the ends of a list's lines are dropped once this many lines or bytes,
// or all, have been seen to have them.
const (
	spacedLines = 10_000
	spacedBytes = 16 << 20
)

// checkSpaces drops a space that ends every line. A space that ends only some may be
// part of a name, or an accident, and makes those rows doubtful.
func (in *Inputs) checkSpaces(rows input.Rows) input.Rows {
	return func(yield func(input.Row, error) bool) {
		var held []input.Row // the first lines, while it is open whether all have a space
		heldBytes, everyLine, decided := 0, true, false
		release := func() bool {
			decided = true
			for _, row := range held {
				if !yield(in.resolveSpace(row, everyLine), nil) {
					return false
				}
			}
			held = nil
			return true
		}
		for row, err := range rows {
			if err != nil || !endsInStraySpace(row.Values[0]) {
				everyLine, decided = false, true
				if held != nil && !release() || !yield(row, err) {
					return
				}
				continue
			}
			held = append(held, row)
			heldBytes += len(row.Values[0])
			if (decided || len(held) == spacedLines || heldBytes >= spacedBytes) && !release() {
				return
			}
		}
		everyLine = everyLine && len(held) > 1 // one line shows no pattern
		release()
	}
}

func (in *Inputs) resolveSpace(row input.Row, trim bool) input.Row {
	if !trim {
		row.Doubt = "the input ends in a space; --trim drops it, and --verbatim keeps it"
		return row
	}
	in.notes.set("spaces", "the space at the end of each line was dropped")
	row.Values[0] = strings.TrimRightFunc(row.Values[0], unicode.IsSpace)
	return row
}

// endsInStraySpace is false of the name of a file, which without its space would
// be that of another.
func endsInStraySpace(item string) bool {
	last, _ := utf8.DecodeLastRuneInString(item)
	if !unicode.IsSpace(last) {
		return false
	}
	_, err := os.Lstat(item)
	return err != nil
}
