// Package template turns a command with placeholders, and a job's inputs, into
// an argument vector. An input never becomes code: where a shell is needed, the
// line that it gets holds only references to parameters.
package template

import (
	"cmp"
	"errors"
	"fmt"
	"strconv"
	"strings"

	"github.com/bossworker/bossworker/cmd/bossworker/internal/run/command"
)

// Config describes a command and the shape of its inputs.
type Config struct {
	// Words are an argument vector or, if there is only one, a line for the
	// shell. With none, each input is such a line.
	Words []string
	// Shell runs every command. If it is empty, /bin/sh runs those that need one.
	Shell string
	// Replace, if not empty, is the only placeholder, and means {}.
	Replace string
	// Columns name the values in a row.
	Columns []string
	// A job has up to Rows rows of Width values. If Rows is 0, inputs are not appended.
	Rows, Width int
}

func (c Config) readsBraces() bool { return c.Replace == "" || c.Replace == "{}" }

// Template is a parsed command.
type Template struct {
	Config
	placeholders []*placeholder
	parts        []part
	script       bool // parts make a line for the shell, not an argument each
}

// A part is an argument, or a stretch of a shell line. One whose placeholders
// have several values is repeated for each.
type part []piece

// A piece is text, and then perhaps a placeholder.
type piece struct {
	text        string
	placeholder *placeholder
	quoting     quoting
}

// Parse checks the command, and refuses one that would evaluate an input.
func Parse(config Config) (*Template, error) {
	t := &Template{Config: config}
	if len(t.Words) == 0 {
		if t.Rows != 1 || t.Width != 1 || t.Columns != nil {
			return nil, errors.New("-n, --csv and several lists of inputs need a command")
		}
		return t, nil
	}
	if strings.TrimSpace(t.Words[0]) == "" {
		return nil, errors.New("the command is empty")
	}
	words := make([]string, len(t.Words))
	for i, word := range t.Words {
		var err error
		if words[i], err = t.mark(word); err != nil {
			return nil, err
		}
	}
	if len(words) == 1 {
		return t, t.parseLine(words[0])
	}
	if t.appends() {
		words = append(words, t.newMark(wholeInput("{}")))
	}
	if t.Shell != "" { // the first word may be one of its functions
		words = append([]string{t.Shell, "-c", `"$@"`, t.Shell}, words...)
		if err := t.checkWords(words[4:]); err != nil {
			return nil, err
		}
	}
	return t, t.useWords(words)
}

func (t *Template) appends() bool { return len(t.placeholders) == 0 && t.Rows > 0 }

func (t *Template) shell() string { return cmp.Or(t.Shell, "/bin/sh") }

func (t *Template) useWords(words []string) error {
	t.parts = nil
	for _, word := range words {
		t.parts = append(t.parts, t.newPart(word))
		t.noteIfAlone(word)
	}
	return t.checkWords(words)
}

func (t *Template) newPart(marked string) (pieces part) {
	for {
		text, p, rest := t.cutMark(marked)
		pieces = append(pieces, piece{text: text, placeholder: p})
		if marked = rest; marked == "" {
			return pieces
		}
	}
}

func (t *Template) noteIfAlone(word string) {
	if before, p, after := t.cutMark(word); p != nil && before+after == "" {
		p.alone = true
	}
}

// Uses reports whether the command takes anything from a column, counted from 0.
func (t *Template) Uses(column int) bool {
	for _, p := range t.placeholders {
		if p.kind == everyValue || p.fromInput() && p.index%t.Width == column {
			return true
		}
	}
	return false
}

// MaxSize is the Size of rows that fits one command on any system.
const MaxSize = 512 << 10

// Size estimates what a row adds to a command, so that -n can stop short of the
// system's limit. It is 0 if the command counts on its inputs' positions.
func (t *Template) Size(row []string) (size int) {
	for _, part := range t.parts {
		text := 9 // a pointer and a NUL
		for _, piece := range part {
			text += len(piece.text)
		}
		if t.script { // which names each value twice, and may be only a quarter of MaxSize
			text = 4 * (text + 32)
		}
		for _, piece := range part {
			if p := piece.placeholder; p != nil && p.kind == nthValue {
				return 0
			} else if p != nil && p.fromInput() {
				for _, cell := range row {
					size += text + len(cell)
				}
			}
		}
	}
	return size
}

// Argv returns a job's argument vector, in which command.SlotMark stands for
// {%}. Its error concerns this job only.
func (t *Template) Argv(seq int, rows [][]string) ([]string, error) {
	if len(t.Words) == 0 {
		return []string{t.shell(), "-c", "--", rows[0][0]}, nil
	}
	if err := t.checkRemote(seq, rows); err != nil {
		return nil, err
	}
	if !t.script {
		return t.expand(seq, rows, func(_ quoting, value string) string { return value }), nil
	}
	// Variables, since a function or a "shift" has its own idea of $1.
	var (
		values  []string
		prelude strings.Builder
		names   = map[string]string{}
	)
	line := t.join(seq, rows, func(q quoting, value string) string {
		if names[value] == "" {
			values = append(values, value)
			names[value] = "_bw" + strconv.Itoa(len(values))
			fmt.Fprintf(&prelude, "%s=${%d} ", names[value], len(values))
		}
		return q.reference(names[value])
	})
	if len(values) > 0 {
		line = prelude.String() + "; shift $#; " + line
	}
	return append([]string{t.shell(), "-c", "--", line, t.shell()}, values...), nil
}

// Show returns a job as a line that a shell would run to the same effect. The
// slot is not known until a job runs, and shows as 1.
func (t *Template) Show(seq int, rows [][]string) (string, error) {
	argv, err := t.Argv(seq, rows)
	if err != nil {
		return "", err
	}
	if len(t.Words) == 0 {
		return rows[0][0], nil
	}
	if t.script {
		exact := true
		line := t.join(seq, rows, func(q quoting, value string) string {
			literal, ok := q.literal(strings.ReplaceAll(value, command.SlotMark, "1"))
			exact = exact && ok
			return literal
		})
		if exact {
			return line, nil
		}
	}
	return Join(command.WithSlot(argv, 1)), nil
}

// expand returns every part, as many times as its placeholders have values.
func (t *Template) expand(seq int, rows [][]string, write func(quoting, string) string) []string {
	expanded := make([]string, 0, len(t.parts))
	for _, part := range t.parts {
		expanded = part.expand(expanded, seq, rows, write)
	}
	return expanded
}

// join is expand for a shell line.
func (t *Template) join(seq int, rows [][]string, write func(quoting, string) string) string {
	var line strings.Builder
	for _, part := range t.parts {
		line.WriteString(strings.Join(part.expand(nil, seq, rows, write), " "))
	}
	return line.String()
}

func (p part) expand(to []string, seq int, rows [][]string, write func(quoting, string) string) []string {
	values, copies := make([][]string, len(p)), 1
	for i, piece := range p {
		if piece.placeholder != nil {
			// With a value missing the word goes: "rm -r dir/{2}" must not become "rm -r dir/".
			if values[i] = piece.placeholder.values(seq, rows); len(values[i]) == 0 {
				return to
			}
			copies = max(copies, len(values[i]))
		}
	}
	for n := range copies {
		word := ""
		for i, piece := range p {
			word += piece.text
			if piece.placeholder != nil {
				word += write(piece.quoting, values[i][n%len(values[i])])
			}
		}
		to = append(to, word)
	}
	return to
}
