package urls

import (
	"iter"
	"slices"
	"strings"

	"github.com/bossworker/bossworker/cmd/bossworker/internal/input"
)

// List yields the URLs of a file that has one a line. It passes over comments,
// a column's heading, and the spaces and quotes that spreadsheets add.
func List(lines *input.Lines) iter.Seq2[string, error] {
	return func(yield func(string, error) bool) {
		first := true
		for line, err := range lines.All() {
			if err != nil {
				yield("", err)
				return
			}
			line = strings.TrimSpace(line)
			if len(line) > 1 && line[0] == '"' && line[len(line)-1] == '"' {
				line = strings.TrimSpace(line[1 : len(line)-1])
			}
			if line == "" || line[0] == '#' {
				continue
			}
			heading := first && slices.Contains([]string{"url", "urls", "link", "links", "address"}, strings.ToLower(line))
			if first = false; !heading && !yield(line, nil) {
				return
			}
		}
	}
}
