package input

import "strings"

// The header must be among this many lines at the top of a table.
const headerWindow = 20

const separators = ",;\t|"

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
	missing := &NoHeaderError{Name: lines.name}
	candidates := separators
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
		for ; opensQuote(line) && tried < headerWindow && len(line) < maxRowBreaks; tried++ {
			more, _ := lines.Next()
			line += " " + more
		}
		if len(line) > maxRowBreaks || opensQuote(line) {
			break
		}
		cells, separator := splitWidest(line, candidates)
		if blank(cells) || isFence(cells) {
			continue
		}
		if isHeader(cells) {
			feed := &lineReader{lines: lines, separator: string(separator)}
			return &Table{Header: cells, lines: lines, feed: feed, csv: newCSV(feed, separator), offset: lines.number}, nil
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

// opensQuote reports whether the line ends inside a quoted cell.
func opensQuote(line string) bool {
	if strings.Count(line, `"`)%2 == 0 {
		return false
	}
	for cell := range strings.FieldsFuncSeq(line, func(r rune) bool { return strings.ContainsRune(separators, r) }) {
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
