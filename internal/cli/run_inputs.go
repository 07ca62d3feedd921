package cli

import (
	"errors"
	"fmt"
	"io"
	"iter"
	"os"
	"slices"
	"strings"
	"syscall"

	"golang.org/x/term"

	"github.com/bossworker/bossworker/internal/input"
	"github.com/bossworker/bossworker/internal/template"
	"github.com/bossworker/bossworker/internal/text"
)

// A source is a list of inputs on the command line, or a file of them.
type source struct {
	items []string
	path  string // if it is a file
}

// splitSources separates the command from the ":::" and "::::" lists after it.
func splitSources(args []string) (words []string, sources []source, err error) {
	separator := ""
	for _, arg := range args {
		switch {
		case arg == ":::+" || arg == "::::+":
			return nil, nil, fmt.Errorf("%s is not supported: put values that belong together in the rows of a file, and use --csv", arg)
		case arg == ":::":
			separator, sources = arg, append(sources, source{})
		case arg == "::::":
			separator = arg
		case separator == ":::":
			last := &sources[len(sources)-1]
			last.items = append(last.items, arg)
		case separator == "::::":
			sources = append(sources, source{path: arg})
		default:
			words = append(words, arg)
		}
	}
	if len(args) > 0 && args[len(args)-1] == "::::" {
		return nil, nil, errors.New(":::: needs a file after it")
	}
	return words, sources, nil
}

// openLines opens a file of inputs for the rest of the program's life: the
// pool's goroutine may still be blocked on it when the run ends.
func openLines(path string, nul bool) (*input.Lines, error) {
	r, name, err := input.Open(path)
	if err != nil {
		return nil, err
	}
	if path == "-" && term.IsTerminal(syscall.Stdin) {
		fmt.Fprintln(os.Stderr, "bossworker: reading inputs from the terminal; Ctrl-D ends them")
	}
	if nul {
		return input.NewNULSeparated(r, name), nil
	}
	return input.NewLines(r, name), nil
}

// plan parses the command and opens its inputs.
func (o *runOptions) plan(args []string) (*template.Template, input.Rows, error) {
	words, lists, err := splitSources(args)
	if err != nil {
		return nil, nil, err
	}
	var sources []source
	for _, path := range o.files {
		sources = append(sources, source{path: path})
	}
	if slices.Contains(o.files, "") {
		return nil, nil, errors.New("-a needs a file's name")
	}
	if sources = append(sources, lists...); len(sources) == 0 {
		sources = []source{{path: "-"}}
	}
	config := template.Config{Words: words, Shell: o.shell, Replace: o.replace, Rows: o.perJob, Width: len(sources)}
	if o.csv {
		if len(sources) > 1 || sources[0].path == "" || o.nul {
			return nil, nil, errors.New("--csv reads one file, from stdin or -a, and does not go with ::: or -0")
		}
		return o.planTable(config, sources[0].path)
	}

	command, err := template.Parse(config)
	if err != nil {
		return nil, nil, err
	}
	items := make([]iter.Seq2[string, error], len(sources))
	for i, s := range sources {
		if s.path == "" {
			items[i] = input.Items(s.items)
			continue
		}
		if s.path == "-" && slices.ContainsFunc(sources[:i], func(s source) bool { return s.path == "-" }) {
			return nil, nil, errors.New("stdin can be only one of the lists of inputs")
		}
		lines, err := openLines(s.path, o.nul)
		if err != nil {
			return nil, nil, err
		}
		items[i] = o.items(lines)
	}
	return command, input.Product(items...), nil
}

// items keeps spaces at the ends of a line unless told otherwise: they are often
// an accident, but without them a name would be that of another file.
func (o *runOptions) items(lines *input.Lines) iter.Seq2[string, error] {
	return func(yield func(string, error) bool) {
		for item, err := range lines.All() {
			if errors.Is(err, input.ErrNUL) {
				err = fmt.Errorf("%w; if NULs separate the inputs, add -0", err)
			}
			if trimmed := strings.TrimSpace(item); o.trim {
				item = trimmed
			} else if trimmed != item && !o.nul {
				o.note("spaces at the ends of line %d were kept (--trim drops them)", lines.Number())
			}
			if !yield(item, err) {
				return
			}
		}
	}
}

func (o *runOptions) note(format string, args ...any) {
	if o.doubt.Load() == nil {
		o.doubt.Store(new(fmt.Sprintf(format, args...)))
	}
}

func (o *runOptions) planTable(config template.Config, path string) (*template.Template, input.Rows, error) {
	lines, err := openLines(path, false)
	if err != nil {
		return nil, nil, err
	}
	table, err := input.NewTable(lines, func(cells []string) bool {
		// A spreadsheet pads a title with empty cells.
		some, these := template.NamesColumns(config.Words, cells)
		return these || !some && (len(cells) == 1 || input.Filled(cells) > 1)
	})
	if noHeader, ok := errors.AsType[*input.NoHeaderError](err); ok && noHeader.Likely != nil {
		err = fmt.Errorf("%w with a column that the command names; its first full row is: %s", err, strings.Join(noHeader.Likely, ", "))
	}
	if err != nil {
		return nil, nil, err
	}
	config.Columns = table.Header
	for config.Columns[len(config.Columns)-1] == "" { // a spreadsheet's padding
		config.Columns = config.Columns[:len(config.Columns)-1]
	}
	config.Width, table.Header = len(config.Columns), config.Columns
	command, err := template.Parse(config)
	if err != nil {
		return nil, nil, err
	}
	return command, func(yield func([]string, error) bool) {
		for {
			row, err := table.Next()
			for err == nil && len(row) < config.Width {
				if command.Uses(len(row)) {
					err = table.Errorf("has no cell for the column %s", table.Header[len(row)])
				}
				row = append(row, "")
			}
			for i, cell := range row {
				if cell == "" && command.Uses(i) { // as in a row of totals or units
					o.note("the column %s was empty on line %d", text.Line(table.Header[i]), lines.Number())
				}
			}
			if errors.Is(err, io.EOF) || !yield(row, err) || err != nil {
				return
			}
		}
	}, nil
}

// A batch is the input of one job.
type batch struct {
	seq  int
	rows [][]string
}

func (b batch) values() []string { return slices.Concat(b.rows...) }

func (b batch) String() string { return strings.Join(b.values(), " ") }

// batches groups the rows that are not skipped. A job's number comes from its
// place in the whole input, so {#} means the same in a resumed run.
func batches(rows input.Rows, command *template.Template, skip func([]string) bool) iter.Seq2[batch, error] {
	return func(yield func(batch, error) bool) {
		most := max(command.Rows, 1)
		var (
			next           batch
			position, size int
		)
		flush := func() bool {
			full := next
			next.rows, size = nil, 0
			return full.rows == nil || yield(full, nil)
		}
		for row, err := range rows {
			if err != nil {
				_ = flush() && yield(batch{}, err)
				return
			}
			if position++; skip(row) {
				continue
			}
			rowSize := command.Size(row)
			if size+rowSize > template.MaxSize && !flush() {
				return
			}
			if next.rows == nil {
				next.seq = max(next.seq, (position-1)/most) + 1
			}
			next.rows, size = append(next.rows, row), size+rowSize
			if len(next.rows) == most && !flush() {
				return
			}
		}
		flush()
	}
}
