package cli

import (
	"errors"
	"fmt"
	"iter"
	"os"
	"slices"
	"strings"
	"syscall"
	"unicode"

	"golang.org/x/term"

	"github.com/bossworker/bossworker/cmd/bossworker/internal/input"
	"github.com/bossworker/bossworker/cmd/bossworker/internal/run/template"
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

// A plan is a parsed command and its inputs.
type plan struct {
	command *template.Template
	rows    input.Rows
	// doubt says why the latest row may be no input at all, or not the one that was
	// meant. Its job then fails without running, so that nothing is guessed or dropped.
	doubt func(row []string) string
	// listed is true of one list on the command line, which is small enough to read whole.
	listed bool
}

// plan parses the command and opens its inputs.
func (o *runOptions) plan(args []string) (*plan, error) {
	words, lists, err := splitSources(args)
	if err != nil {
		return nil, err
	}
	var sources []source
	for _, path := range o.files {
		sources = append(sources, source{path: path})
	}
	if slices.Contains(o.files, "") {
		return nil, errors.New("-a needs a file's name")
	}
	if sources = append(sources, lists...); len(sources) == 0 {
		sources = []source{{path: "-"}}
	}
	config := template.Config{Words: words, Shell: o.shell, Replace: o.replace, Rows: o.perJob, Width: len(sources)}
	if o.csv {
		if len(sources) > 1 || sources[0].path == "" || o.nul {
			return nil, errors.New("--csv reads one file, from stdin or -a, and does not go with ::: or -0")
		}
		return o.planTable(config, sources[0].path)
	}

	command, err := template.Parse(config)
	if err != nil {
		return nil, err
	}
	o.Jobs = mostAtOnce(sources, o.Jobs)
	items := make([]iter.Seq2[string, error], len(sources))
	for i, s := range sources {
		if s.path == "" {
			items[i] = input.Items(s.items)
			continue
		}
		if s.path == "-" && slices.ContainsFunc(sources[:i], func(s source) bool { return s.path == "-" }) {
			return nil, errors.New("stdin can be only one of the lists of inputs")
		}
		lines, err := openLines(s.path, o.nul)
		if err != nil {
			return nil, err
		}
		items[i] = o.items(lines)
	}
	doubt := func(row []string) string {
		for i, item := range row {
			if sources[i].path != "" && !o.nul && command.Uses(i) && endsInStraySpace(item) {
				return "the input ends in a space; --trim drops it, and --verbatim keeps it"
			}
		}
		return ""
	}
	return &plan{command: command, rows: input.Product(items...), doubt: doubt, listed: len(sources) == 1 && sources[0].path == ""}, nil
}

// mostAtOnce lowers -j to the number of inputs, if that is known, so that no worker
// is started for nothing.
func mostAtOnce(sources []source, jobs int) int {
	rows := 1
	for _, s := range sources {
		if s.path != "" {
			return jobs
		}
		rows = min(rows*max(len(s.items), 1), jobs)
	}
	return rows
}

// endsInStraySpace is false of the name of a file, which without its space would
// be that of another.
func endsInStraySpace(item string) bool {
	if strings.TrimRightFunc(item, unicode.IsSpace) == item {
		return false
	}
	_, err := os.Lstat(item)
	return err != nil
}

func (o *runOptions) items(lines *input.Lines) iter.Seq2[string, error] {
	return func(yield func(string, error) bool) {
		for item, err := range lines.All() {
			if errors.Is(err, input.ErrNUL) {
				err = fmt.Errorf("%w; if NULs separate the inputs, add -0", err)
			}
			if o.trim {
				item = strings.TrimSpace(item)
			}
			if !yield(item, err) {
				return
			}
		}
	}
}
