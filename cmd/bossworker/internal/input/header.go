package input

import (
	"cmp"
	"strings"
	"unicode"
)

// The header must be among this many lines at the top of a table.
const headerWindow = 20

// Separators are the characters that may separate the cells of a table.
const Separators = ",;\t|"

// NoHeaderError says that no line at the top of a table served as its header.
type NoHeaderError struct {
	Name string
	// Likely is the first of the widest rows that were tried; nil if the input is empty.
	Likely []string
}

func (e *NoHeaderError) Error() string { return e.Name + " has no header row" }

// NewTable reads up to the header: the first row that isHeader accepts, so
// titles above it are passed over. Cells are separated by commas, semicolons,
// tabs or bars: whichever a "sep=" line names, or else the header has most of.
func NewTable(lines *Lines, isHeader func([]string) bool) (*Table, error) {
	return NewSeparatedTable(lines, "", isHeader)
}

// NewSeparatedTable is NewTable for cells that one given character separates, unless
// that is empty.
func NewSeparatedTable(lines *Lines, separator string, isHeader func([]string) bool) (*Table, error) {
	missing := &NoHeaderError{Name: lines.name}
	candidates := cmp.Or(separator, Separators)
	fenced := false
	for tried := 0; tried < headerWindow; {
		line, ok := lines.Next()
		if !ok {
			break
		}
		if sep, ok := strings.CutPrefix(strings.Trim(line, `"`), "sep="); ok && len(sep) == 1 {
			candidates = sep
			continue
		}
		// A spreadsheet keeps the line breaks of a heading.
		raw := []string{line}
		for ; opensQuote(line) && tried < headerWindow && len(line) < maxRowBreaks; tried++ {
			more, _ := lines.Next()
			raw = append(raw, more)
			line += " " + more
		}
		if len(line) > maxRowBreaks || opensQuote(line) {
			break
		}
		cells, found := splitWidest(line, candidates)
		fenced = fenced || isFence(cells)
		if blank(cells) || isFence(cells) {
			continue
		}
		if isHeader(cells) {
			feed := &lineReader{lines: lines, separator: string(found)}
			return &Table{Header: cells, headerLines: raw, fenced: fenced, lines: lines, feed: feed, csv: newCSV(feed, found), offset: lines.number}, nil
		}
		if Filled(cells) > Filled(missing.Likely) {
			missing.Likely = cells
		}
		tried++
	}
	if lines.err != nil {
		return nil, lines.err
	}
	return nil, missing
}

// BareHeading returns a heading without case, spaces or punctuation, for comparing it with known ones.
func BareHeading(heading string) string {
	return strings.Map(func(r rune) rune {
		if unicode.IsLetter(r) || unicode.IsDigit(r) {
			return unicode.ToLower(r)
		}
		return -1
	}, heading)
}

// HeaderIsData has Next return the header's row first, as it would any other. Header
// then only gives the table's width. Call it before Next.
func (t *Table) HeaderIsData() {
	t.lines.Unread(t.headerLines...)
	t.offset, t.headerLines = t.lines.number, nil
}

// opensQuote reports whether the line ends inside a quoted cell.
func opensQuote(line string) bool {
	if strings.Count(line, `"`)%2 == 0 {
		return false
	}
	for cell := range strings.FieldsFuncSeq(line, func(r rune) bool { return strings.ContainsRune(Separators, r) }) {
		if beginsWithQuote(cell) {
			return true
		}
	}
	return false
}

func splitWidest(line, candidates string) (cells []string, separator rune) {
	// A stray quote, such as a mark for inches, must not hide the header: the next
	// row would be taken for it.
	for _, lazy := range []bool{false, true} {
		for _, candidate := range candidates {
			reader := newCSV(strings.NewReader(line), candidate)
			reader.LazyQuotes = lazy
			if row, err := reader.Read(); err == nil && len(row) > len(cells) {
				cells, separator = row, candidate
			}
		}
		if cells != nil {
			break
		}
	}
	for i := range cells {
		cells[i] = strings.TrimSpace(cells[i])
	}
	return cells, separator
}
