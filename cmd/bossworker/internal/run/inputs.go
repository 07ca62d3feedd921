package run

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"

	"github.com/spf13/pflag"

	"github.com/bossworker/bossworker/cmd/bossworker/internal/input"
	"github.com/bossworker/bossworker/cmd/bossworker/internal/run/template"
	"github.com/bossworker/bossworker/cmd/bossworker/internal/text"
)

// InputFlags say where inputs come from, and how they are read.
type InputFlags struct {
	Files           []string
	Null            bool
	Delimiter       string
	CSV             bool
	ColumnSeparator string // a regular expression; with CSV, one character
	Header          string // ":" if the first row or item names the columns
	NoHeader        bool
	Link            bool
	Trim, Verbatim  bool
	// SkipBlank is -r, which also drops the blank inputs that would otherwise be kept.
	SkipBlank bool
}

// Register adds the flags to fs.
func (f *InputFlags) Register(fs *pflag.FlagSet) {
	fs.StringArrayVarP(&f.Files, "arg-file", "a", nil, "read inputs from `FILE` (- is stdin)")
	fs.BoolVarP(&f.Null, "null", "0", false, "inputs end in NUL bytes, as from find -print0")
	fs.FuncP("delimiter", "d", "inputs end in `TEXT`, which may have escapes such as \\t", escapedFlag(&f.Delimiter))
	fs.BoolVar(&f.CSV, "csv", false, "inputs are rows of CSV, whose header names the columns")
	fs.StringVarP(&f.ColumnSeparator, "colsep", "C", "", "split each input into columns at `REGEXP`")
	fs.StringVar(&f.Header, "header", "", "with `:`, the first row or item of each list names its columns")
	fs.BoolVar(&f.NoHeader, "no-header", false, "the first row of --csv is data too")
	fs.BoolVar(&f.Link, "link", false, "pair the lists' inputs in order, and repeat the shorter lists")
	fs.BoolVar(&f.Trim, "trim", false, "drop spaces at the ends of each line or cell of input")
	fs.BoolVar(&f.Verbatim, "verbatim", false, "keep blank lines and stray spaces, and run rows of totals or units")
	fs.BoolVarP(&f.SkipBlank, "no-run-if-empty", "r", false, "")
	fs.Lookup("no-run-if-empty").Hidden = true
}

// escapedFlag sets a string that may have escapes, such as \n.
func escapedFlag(value *string) func(string) error {
	return func(s string) (err error) {
		*value, err = text.Unescape(s)
		return err
	}
}

func (f *InputFlags) delimiter() string {
	if f.Null {
		return "\x00"
	}
	return f.Delimiter
}

// Inputs are the opened lists of a command line. Their rows can be read once.
type Inputs struct {
	// Words are the arguments before the first list.
	Words []string
	// Width is the number of values in a row, and Columns are their names, or nil.
	Width   int
	Columns []string
	// Listed is true of one list on the command line, which is small enough to read whole.
	Listed bool

	flags   *InputFlags
	sources []source
	lists   []list // one for each source
	notes   notes
}

// A source is a list of inputs on the command line, or a file of them.
type source struct {
	items  []string
	path   string // if it is a file
	linked bool   // its items pair with those of the source before it
}

// A list is an opened source.
type list struct {
	width   int
	columns []string // nil if they have no names
	rows    func(use) input.Rows
}

// A use says what a command takes from the rows of one list.
type use struct {
	column func(int) bool // whether it takes the value in a column, counted from 0
	// anyWidth is true if it takes each row as it is, so that rows need not be equally long.
	anyWidth bool
	// fromEnd is true if it counts values from the end, so that no row may be padded or cut.
	fromEnd bool
}

func isSeparator(arg string) bool {
	return arg == ":::" || arg == "::::" || arg == ":::+" || arg == "::::+"
}

// HasInputs reports whether a command line has a list of inputs after the command.
func HasInputs(args []string) bool { return slices.ContainsFunc(args, isSeparator) }

// splitSources separates the command from its sources of inputs, of which there is at least one.
func (f *InputFlags) splitSources(args []string) (words []string, sources []source, err error) {
	for _, path := range f.Files {
		if path == "" {
			return nil, nil, errors.New("-a needs a file's name")
		}
		sources = append(sources, source{path: path})
	}
	separator := ""
	for i, arg := range args {
		linked := strings.HasSuffix(separator, "+")
		switch {
		case isSeparator(arg) && strings.HasSuffix(arg, "+") && len(sources) == 0:
			return nil, nil, fmt.Errorf("%s needs a list before it", arg)
		case arg == ":::" || arg == ":::+":
			separator = arg
			sources = append(sources, source{linked: arg == ":::+"})
		case isSeparator(arg):
			if i+1 == len(args) || isSeparator(args[i+1]) || args[i+1] == "" {
				return nil, nil, fmt.Errorf("%s needs a file after it", arg)
			}
			separator = arg
		case strings.HasPrefix(separator, "::::"):
			sources = append(sources, source{path: arg, linked: linked})
		case separator != "":
			last := &sources[len(sources)-1]
			last.items = append(last.items, f.itemsIn(arg)...)
		default:
			words = append(words, arg)
		}
	}
	if len(sources) == 0 {
		sources = []source{{path: "-"}}
	}
	return words, sources, nil
}

// itemsIn cuts a word after ":::" at the delimiter of -d, as GNU parallel does.
func (f *InputFlags) itemsIn(word string) []string {
	if f.Delimiter == "" {
		return []string{word}
	}
	return strings.Split(strings.TrimSuffix(word, f.Delimiter), f.Delimiter)
}

func (f *InputFlags) check(sources []source) error {
	stdins := 0
	for _, s := range sources {
		if s.path == "-" {
			stdins++
		}
	}
	switch {
	case stdins > 1:
		return errors.New("stdin can be only one of the lists of inputs")
	case f.Header != "" && f.Header != ":":
		return errors.New("--header takes a colon, as in --header : (or, with run --pipe, a number of lines)")
	case f.Header != "" && f.NoHeader:
		return errors.New("--header does not go with --no-header")
	case f.Null && f.Delimiter != "":
		return errors.New("-0 does not go with -d")
	case f.CSV && (len(sources) > 1 || sources[0].path == "" || f.delimiter() != ""):
		return errors.New("--csv reads one file, from stdin or -a, and does not go with :::, -0 or -d")
	}
	return nil
}

// Open opens the inputs of a command line whose command has no placeholders.
func (f *InputFlags) Open(args []string) (*Inputs, error) {
	return f.open(args, nil)
}

// open is Open for a command with placeholders, which help to find a table's header.
// It completes config, unless that is nil.
func (f *InputFlags) open(args []string, config *template.Config) (*Inputs, error) {
	words, sources, err := f.splitSources(args)
	if err == nil {
		err = f.check(sources)
	}
	if err != nil {
		return nil, err
	}
	in := &Inputs{Words: words, Listed: len(sources) == 1 && sources[0].path == "", flags: f, sources: sources}
	if config == nil {
		config = &template.Config{}
	} else {
		config.Words = words
	}
	separator, err := f.columnPattern()
	if err != nil {
		return nil, err
	}
	for _, s := range sources {
		var opened list
		if f.CSV {
			opened, err = in.openTable(s.path, *config)
		} else {
			opened, err = in.openList(s, separator)
		}
		if err != nil {
			return nil, err
		}
		in.lists = append(in.lists, opened)
		in.Width += opened.width
		in.Columns = append(in.Columns, opened.columns...)
	}
	config.Width, config.Columns = in.Width, in.Columns
	return in, nil
}

// Rows yields the inputs of a command that uses all their values.
func (in *Inputs) Rows() input.Rows {
	return in.rows(use{column: func(int) bool { return true }, anyWidth: true})
}

// rows combines the lists: linked ones in pairs, and the others in every combination.
func (in *Inputs) rows(u use) input.Rows {
	var groups [][]input.Rows
	before := 0 // the columns of the lists so far
	for i, opened := range in.lists {
		offset := before
		rows := opened.rows(use{
			column:   func(column int) bool { return u.column(offset + column) },
			anyWidth: u.anyWidth && len(in.lists) == 1,
			fromEnd:  u.fromEnd,
		})
		before += opened.width
		if in.sources[i].linked {
			groups[len(groups)-1] = append(groups[len(groups)-1], rows)
		} else {
			groups = append(groups, []input.Rows{rows})
		}
	}
	lists := make([]input.Rows, len(groups))
	for i, group := range groups {
		lists[i] = input.Zip(group, func() {
			in.notes.set("uneven", "the linked lists differ in length, and the extra inputs were not used")
		})
	}
	if in.flags.Link && len(lists) > 1 {
		return input.ZipLongest(lists)
	}
	return input.Product(lists...)
}

// atMost lowers a number of jobs to that of the inputs, if that is known, so that no
// worker is started for nothing.
func (in *Inputs) atMost(jobs int) int {
	rows := 1
	for _, s := range in.sources {
		if s.path != "" {
			return jobs
		}
		rows = min(rows*max(len(s.items), 1), jobs)
	}
	return rows
}

// Notes are remarks on what has been read, for the summary.
func (in *Inputs) Notes() []string {
	in.notes.mu.Lock()
	defer in.notes.mu.Unlock()
	return slices.Clone(in.notes.texts)
}

// notes has a lock because the reader may still be adding one when the run ends.
type notes struct {
	mu            sync.Mutex
	topics, texts []string
}

// set adds a note, or replaces the one on the same topic.
func (n *notes) set(topic, note string) {
	n.mu.Lock()
	defer n.mu.Unlock()
	i := slices.Index(n.topics, topic)
	if i >= 0 {
		n.texts[i] = note
		return
	}
	n.topics, n.texts = append(n.topics, topic), append(n.texts, note)
}
