package urls

import (
	"fmt"
	"iter"
	"os"
	"strings"

	"github.com/bossworker/bossworker/cmd/bossworker/internal/input"
)

// Entries are read lazily. An error is the last thing yielded.
type Entries = iter.Seq2[Entry, error]

// FromArguments yields the URLs among the arguments, and those in the files among
// them, in order. Without arguments it reads stdin. The column is as for read.
func FromArguments(args []string, column string) (Entries, error) {
	if len(args) == 0 {
		args = []string{"-"}
	}
	var sources []Entries
	for _, arg := range args {
		if isURLArgument(arg) {
			sources = append(sources, func(yield func(Entry, error) bool) { yield(Entry{Text: strings.TrimSpace(arg)}, nil) })
			continue
		}
		lines, err := input.OpenLines(arg)
		if err != nil && lacksScheme(arg) {
			return nil, fmt.Errorf("%w; if it is a URL, put https:// before it", err)
		}
		if err != nil {
			return nil, err
		}
		sources = append(sources, read(lines, column))
	}
	return func(yield func(Entry, error) bool) {
		for _, source := range sources {
			for entry, err := range source {
				if !yield(entry, err) || err != nil {
					return
				}
			}
		}
	}, nil
}

// isURLArgument asks for a scheme or "www.", since a mistyped links.txt would pass for a host.
func isURLArgument(arg string) bool {
	if _, err := os.Stat(arg); err == nil {
		return false
	}
	return strings.Contains(arg, "://") || strings.HasPrefix(arg, "www.")
}

// read yields the URLs of a list that has one a line, or of a table's column.
// The column is a heading or a number; if it is empty, it is found from the text.
func read(lines *input.Lines, column string) Entries {
	return func(yield func(Entry, error) bool) {
		t, err := findTable(lines, column)
		switch {
		case err != nil:
			yield(Entry{}, err)
		case t != nil:
			t.entries(yield)
		default:
			listEntries(lines, yield)
		}
	}
}

func listEntries(lines *input.Lines, yield func(Entry, error) bool) {
	for line, err := range lines.All() {
		if err != nil {
			yield(Entry{}, err)
			return
		}
		if !isFiller(line) && !yield(listEntry(line), nil) {
			return
		}
	}
}

// listEntry finds fault with a line of several URLs, which would be requested as one.
func listEntry(line string) Entry {
	entry := Entry{Text: urlIn(line)}
	for _, second := range []string{" http://", " https://", "](http://", "](https://"} {
		if strings.Contains(entry.Text, second) {
			entry.Fault = "the line has several URLs; put each on a line of its own"
		}
	}
	return entry
}

// isFiller is true of a comment, a code fence, and a line or an exported row that is empty.
func isFiller(line string) bool {
	line = strings.Trim(line, " \t\u00a0\",;|")
	return line == "" || line[0] == '#' && !strings.HasPrefix(line, "#,") && !strings.HasPrefix(line, "#;") && !strings.HasPrefix(line, "#\t") ||
		strings.HasPrefix(line, "```")
}

// urlIn takes the URL out of a line that may have a note, quotes, or other cells.
// A bare space or comma may be part of a URL, and so does not end it.
func urlIn(line string) string {
	line = strings.TrimSpace(line)
	if start := schemeAt(line); start > 0 && strings.IndexByte(" \t\"'<(,;|", line[start-1]) >= 0 && !isURL(line[:start-1]) {
		line = untilClosed(line[start:], line[start-1])
	} else if quoted, isQuoted := strings.CutPrefix(line, `"`); isQuoted {
		line = untilClosed(quoted, '"')
	}
	for _, separator := range []string{"\t", " #", ", ", "; ", " | ", `,"`, `;"`} {
		// A query may well hold a list, or JSON.
		if before, _, found := strings.Cut(line, separator); found && (!strings.Contains(before, "?") || separator == "\t" || separator == " #") {
			line = before
		}
	}
	return strings.TrimSpace(line)
}

// schemeAt returns where the first "http://" or "https://" begins, or -1.
func schemeAt(line string) int {
	before, _, _ := strings.Cut(line, "://")
	for _, scheme := range []string{"http", "https"} {
		start := len(before) - len(scheme)
		if start >= 0 && len(before) < len(line) && strings.EqualFold(before[start:], scheme) {
			return start
		}
	}
	return -1
}

// untilClosed cuts a text at the mark that matches the one before it.
func untilClosed(text string, opening byte) string {
	end := -1
	switch opening {
	case ' ':
	case '<':
		end = strings.IndexByte(text, '>')
	case '(': // a Markdown link, whose URL may have brackets of its own
		end = strings.LastIndexByte(text, ')')
	default:
		end = strings.IndexByte(text, opening)
	}
	if end < 0 {
		return text
	}
	return text[:end]
}
