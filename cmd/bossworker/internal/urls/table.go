package urls

import (
	"errors"
	"fmt"
	"io"
	"slices"
	"strconv"
	"strings"
	"unicode"

	"github.com/bossworker/bossworker/cmd/bossworker/internal/input"
)

// maxTitleLines is how far down a table's header may stand, not counting empty lines and comments.
const maxTitleLines = 20

// table reads one column.
type table struct {
	rows   *input.Table
	column int
}

// findTable looks at the lines down to the first URL. It returns nil for a list,
// and leaves lines at the list's beginning, below any heading.
func findTable(lines *input.Lines, column string) (*table, error) {
	top, sample := readTop(lines)
	if number, err := strconv.Atoi(column); err == nil {
		if sample != "" { // whatever stands above the first URL is a title or a header
			lines.Unread(sample)
		}
		return numberedColumn(lines, number)
	}
	for i := len(top) - 1; i >= 0; i-- {
		if isFiller(top[i]) || top[i] == sample {
			continue
		}
		header := cellsOf(top[i])
		index, err := chooseColumn(header, cellsOf(sample), column)
		if err != nil {
			return nil, err
		}
		switch {
		case index < 0:
		case len(header) == 1:
			lines.Unread(top[i+1:]...)
			return nil, nil
		default:
			lines.Unread(top[i:]...)
			rows, err := input.NewTable(lines, anyRow)
			return &table{rows, index}, err
		}
	}
	if column != "" && lines.Err() == nil {
		return nil, fmt.Errorf("--column: no column is headed %q", column)
	}
	lines.Unread(top...)
	return nil, nil
}

// readTop returns the lines down to the first that holds a URL, and that line again.
func readTop(lines *input.Lines) (top []string, sample string) {
	const maxLines = 10_000
	for titles := 0; titles < maxTitleLines && len(top) < maxLines; {
		line, ok := lines.Next()
		if !ok {
			break
		}
		top = append(top, line)
		if isFiller(line) {
			continue
		}
		if strings.Contains(line, "://") || slices.ContainsFunc(cellsOf(line), isURL) {
			return top, line
		}
		titles++
	}
	return top, ""
}

func anyRow([]string) bool { return true }

func cellsOf(line string) []string {
	rows, err := input.NewTable(input.NewLines(strings.NewReader(line), ""), anyRow)
	if err != nil {
		return nil
	}
	return rows.Header
}

// isURL is false of a number or a date, which would pass for a host without a scheme.
func isURL(cell string) bool {
	_, err := parse(cell)
	return err == nil && (strings.ContainsFunc(cell, unicode.IsLetter) || strings.Count(cell, ".") >= 3)
}

func numberedColumn(lines *input.Lines, number int) (*table, error) {
	rows, err := input.NewTable(lines, anyRow)
	if err != nil {
		return nil, err
	}
	if number < 1 || number > len(rows.Header) {
		return nil, fmt.Errorf("--column %d: the columns are 1 to %d", number, len(rows.Header))
	}
	rows.HeaderIsData()
	return &table{rows, number - 1}, nil
}

// chooseColumn returns the index of the URLs' column, or -1 if header is no header.
// It goes by the wanted heading, or by the usual ones, or else by the sample row.
func chooseColumn(header, sample []string, wanted string) (int, error) {
	usual := []string{"url", "urls", "uri", "link", "links", "href", "website", "websites", "webaddress", "address"}
	if wanted != "" {
		usual = []string{input.BareHeading(wanted)}
	}
	for _, heading := range usual {
		i := slices.IndexFunc(header, func(cell string) bool { return input.BareHeading(cell) == heading })
		// An "address" may be a street, and a "link" its text.
		if i >= 0 && (wanted != "" || heading == "url" || len(header) == 1 || i >= len(sample) || sample[i] == "" || isURL(sample[i])) {
			return i, nil
		}
	}
	if wanted != "" || len(header) == 1 || len(header) != len(sample) {
		return -1, nil
	}
	var found []string
	for i, cell := range sample {
		if schemeAt(cell) == 0 {
			found = append(found, header[i])
		}
	}
	if len(found) == 0 {
		return slices.IndexFunc(sample, isURL), nil
	}
	if len(found) > 1 {
		return -1, fmt.Errorf("the columns %q all hold URLs; choose one with --column", found)
	}
	return slices.IndexFunc(sample, func(cell string) bool { return schemeAt(cell) == 0 }), nil
}

func (t *table) entries(yield func(Entry, error) bool) {
	for {
		var entry Entry
		cells, err := t.rows.Next()
		if tooWide, ok := errors.AsType[*input.RowError](err); ok {
			// The separator too many may be in the URL, or in a cell before it.
			cells, err = tooWide.Cells, nil
			entry.Fault = fmt.Sprintf("line %d has more cells than the header; put a cell that holds a separator in double quotes", tooWide.Line)
		}
		if errors.Is(err, io.EOF) {
			return
		}
		if err != nil {
			yield(Entry{}, err)
			return
		}
		if t.column < len(cells) {
			entry.Text = strings.TrimSpace(cells[t.column])
		}
		isRule := strings.Trim(entry.Text, "-:") == "" // Markdown's, or an empty cell
		if isRule || entry.Text[0] == '#' || strings.HasPrefix(cells[0], "# ") {
			continue
		}
		if !yield(entry, nil) {
			return
		}
	}
}
