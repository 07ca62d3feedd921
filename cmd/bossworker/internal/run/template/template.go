// Package template turns a command with placeholders, and a job's inputs, into
// an argument vector.
//
// An input never becomes code. Where a shell is needed, its line holds only
// references to parameters. Where the shell would evaluate a parameter all the
// same, Parse refuses the command, or Argv refuses the inputs that could do harm.
package template

import (
	"errors"
	"maps"
	"slices"
	"strings"
)

// Config describes a command and the shape of its inputs.
type Config struct {
	// Words are an argument vector or, if there is only one, a line for the
	// shell. With none, each input is such a line.
	Words []string
	// Shell runs every command. If it is empty, a command that needs a shell
	// gets /bin/sh, or bash if it uses something that only bash has.
	Shell string
	// Replace, if not empty, is the only placeholder, and means {}. No input is
	// appended then.
	Replace string
	// Columns name the values in a row.
	Columns []string
	// A job has up to Rows rows of Width values. If Rows is 0, inputs are not
	// appended. If Width is 0, the input is on stdin and has no placeholder.
	Rows, Width int
	// NoContext puts the text round a placeholder before its first value and
	// after its last, instead of repeating the whole word for each value.
	NoContext bool
	// PassOperators accepts words that look as if they were meant for a shell,
	// such as &&, as arguments.
	PassOperators bool
}

// Template is a parsed command.
type Template struct {
	Config
	placeholders []*placeholder
	parts        []part
	cellCost     cellCost

	shell   string // what runs the line, if there is one
	script  bool   // parts make a line for the shell, not an argument each
	ownEcho bool   // see textEcho
	// evaluated is where the command may evaluate an input that it has stored, or nil.
	evaluated *evaluation
	variables map[string]bool
}

// Parse checks the command. It refuses one that would evaluate an input, or that
// was written for another tool and would do something else here.
func Parse(config Config) (*Template, error) {
	t := &Template{Config: config, shell: config.Shell}
	if err := checkShell(t.Shell); err != nil {
		return nil, err
	}
	if len(t.Words) == 0 {
		if t.Rows != 1 || t.Width != 1 || t.Columns != nil {
			return nil, errors.New("-n, --csv and several lists of inputs need a command")
		}
		return t, nil
	}
	if strings.TrimSpace(t.Words[0]) == "" {
		return nil, errors.New("the command is empty")
	}
	if err := t.refuseForeignSyntax(t.Words); err != nil {
		return nil, err
	}
	words := make([]string, len(t.Words))
	for i, word := range t.Words {
		var err error
		words[i], err = t.tokenize(word)
		if err != nil {
			return nil, err
		}
	}
	var err error
	if len(words) == 1 {
		err = t.parseLine(words[0])
	} else {
		err = t.parseWords(words)
	}
	if err != nil {
		return nil, err
	}
	t.cellCost = t.measureCell()
	return t, t.refuseForeignVariables()
}

// parseWords reads a command of several words.
func (t *Template) parseWords(words []string) error {
	if t.appends() {
		words = append(words, t.newToken(wholeInput("{}")))
	}
	if !t.PassOperators {
		if err := t.refuseShellSyntax(words); err != nil {
			return err
		}
	}
	// As a line, the words can be searched for shells that they start.
	l, err := t.parse(quoteAll(words))
	if err != nil {
		return err
	}
	if t.shell == "" && isFunction(words[0]) {
		t.shell, err = bashFor("the exported function " + words[0])
		if err != nil {
			return err
		}
	}
	if t.shell != "" { // the first word may be one of its functions
		words = append([]string{t.shell, "-c", `"$@"`, t.shell}, words...)
	}
	t.useWords(words)
	return t.restrictInputs(l.file)
}

func (t *Template) appends() bool {
	return len(t.placeholders) == 0 && t.Rows > 0 && t.Replace == ""
}

func (t *Template) useWords(words []string) {
	for _, word := range words {
		t.parts = append(t.parts, t.newPart(word))
		if p := t.wholeToken(word); p != nil {
			p.alone = true
		}
	}
}

// Uses reports whether the command takes anything from a column, counted from 0.
func (t *Template) Uses(column int) bool {
	return slices.ContainsFunc(t.placeholders, func(p *placeholder) bool {
		return p.kind == everyValue || p.fromInput() && (p.index%t.Width+t.Width)%t.Width == column
	})
}

// CountsFromEnd reports whether the command has a placeholder such as {-1}.
func (t *Template) CountsFromEnd() bool {
	return slices.ContainsFunc(t.placeholders, func(p *placeholder) bool { return p.index < 0 })
}

// UsesNumber reports whether the command has {#}.
func (t *Template) UsesNumber() bool {
	return slices.ContainsFunc(t.placeholders, func(p *placeholder) bool { return p.kind == sequence })
}

// Variables returns the sorted names of the environment variables that the
// command's shell code reads. That code is its line, scripts that it gives to
// other shells, and the exported functions that it calls, whose own variables
// (BASH_FUNC_name%%) are included.
func (t *Template) Variables() []string { return slices.Sorted(maps.Keys(t.variables)) }

// VariablesOf is Variables for a shell line without placeholders. A line that
// does not parse has none.
func VariablesOf(line string) []string {
	file, err := parseScript(line, "")
	if err != nil {
		return nil
	}
	return slices.Sorted(maps.Keys(variablesIn(withNestedScripts(file, ""))))
}

// A Text is plain text with placeholders, such as a tag or the name of a file.
type Text struct{ part part }

// ParseText reads s with the placeholders of a command.
func (c Config) ParseText(s string) (*Text, error) {
	t := &Template{Config: c}
	if err := t.refuseForeignSyntax([]string{s}); err != nil {
		return nil, err
	}
	tokenized, err := t.tokenize(s)
	if err != nil {
		return nil, err
	}
	return &Text{part: t.newPart(tokenized)}, nil
}

// Expand returns the text for a job. Several values of one placeholder are joined
// by spaces, and command.SlotMark stands for {%}.
func (t *Text) Expand(seq int, rows [][]string) string {
	var text strings.Builder
	for _, piece := range t.part {
		text.WriteString(piece.text)
		if piece.placeholder != nil {
			text.WriteString(strings.Join(piece.placeholder.values(seq, rows), " "))
		}
	}
	return text.String()
}

// noPlaceholder is a Replace that matches nothing, since no argument can hold a NUL.
const noPlaceholder = "\x00"

// RefuseShellSyntax refuses several words of which one is meant for a shell, as Parse does.
func RefuseShellSyntax(words []string) error {
	if len(words) == 1 {
		return nil
	}
	_, err := Parse(Config{Words: words, Replace: noPlaceholder})
	return err
}

// Literal returns the argument vector of a command that has no inputs, and in which
// braces are text. As for Parse, a single word is a line for the shell.
func Literal(words []string, shell string) ([]string, error) {
	if len(words) == 1 && strings.TrimSpace(words[0]) != "" {
		if err := checkShell(shell); err != nil {
			return nil, err
		}
		return lineArgv(words[0], shell)
	}
	t, err := Parse(Config{Words: words, Shell: shell, Replace: noPlaceholder, PassOperators: true})
	if err != nil {
		return nil, err
	}
	return t.Argv(1, nil)
}
