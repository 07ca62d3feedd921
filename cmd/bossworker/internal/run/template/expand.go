package template

import (
	"fmt"
	"os"
	"strconv"
	"strings"

	"github.com/bossworker/bossworker/cmd/bossworker/internal/run/command"
)

// A part is an argument, or a stretch of a shell line. One whose placeholders
// have several values is repeated for each.
type part []piece

// A piece is text, and then perhaps a placeholder.
type piece struct {
	text        string
	placeholder *placeholder
	quoting     quoting
}

func (t *Template) newPart(tokenized string) (pieces part) {
	for {
		text, p, rest := t.cutToken(tokenized)
		pieces = append(pieces, piece{text: text, placeholder: p})
		if rest == "" {
			return pieces
		}
		tokenized = rest
	}
}

// MaxSize is the Size of rows that fits one command on any system.
const MaxSize = 512 << 10

// Size estimates what a row adds to a command, so that -n can stop short of the
// system's limit. It is 0 if the command counts on its inputs' positions.
func (t *Template) Size(row []string) (size int) {
	for _, cell := range row {
		size += t.cellCost.fixed + t.cellCost.copies*len(cell)
	}
	return size
}

// A cellCost is what one value adds to a command.
type cellCost struct{ fixed, copies int }

func (t *Template) measureCell() (cost cellCost) {
	for _, part := range t.parts {
		text := 9 // a pointer and a NUL
		for _, piece := range part {
			text += len(piece.text)
		}
		if t.script { // which names each value twice, and may be only a quarter of MaxSize
			text = 4 * (text + 32)
		}
		for _, piece := range part {
			p := piece.placeholder
			if p == nil || !p.fromInput() {
				continue
			}
			if p.kind == nthValue {
				return cellCost{}
			}
			cost.fixed += text
			cost.copies++
		}
	}
	return cost
}

// Argv returns a job's argument vector, in which command.SlotMark stands for
// {%}. Its error concerns this job only.
func (t *Template) Argv(seq int, rows [][]string) ([]string, error) {
	if t.inputIsLine(rows) {
		return lineArgv(rows[0][0], t.Shell)
	}
	if err := t.checkValues(seq, rows); err != nil {
		return nil, err
	}
	if err := t.checkNoInputIsDropped(seq, rows); err != nil {
		return nil, err
	}
	if t.script {
		return t.scriptArgv(seq, rows), nil
	}
	var argv []string
	for _, part := range t.parts {
		argv = t.expand(argv, part, seq, rows, func(_ quoting, value string) string { return value })
	}
	return argv, nil
}

// checkNoInputIsDropped refuses a short job of -n in which a word such as {1}-{2} has
// only some of its inputs. Leaving that word out would lose them.
func (t *Template) checkNoInputIsDropped(seq int, rows [][]string) error {
	if len(rows) >= t.Rows {
		return t.checkPositions(seq, rows)
	}
	for _, part := range t.parts {
		var absent, present *placeholder
		for _, piece := range part {
			p := piece.placeholder
			switch {
			case p == nil || !p.fromInput():
			case len(p.values(seq, rows)) == 0:
				absent = p
			default:
				present = p
			}
		}
		if absent != nil && present != nil {
			return fmt.Errorf("this job has no input for %s, which shares a word with %s", absent.source, present.source)
		}
	}
	return nil
}

// checkPositions refuses a job that has all its rows, if they are too short for a
// placeholder such as {3}. Rows that --colsep has cut may differ in length.
func (t *Template) checkPositions(seq int, rows [][]string) error {
	for _, p := range t.placeholders {
		if p.kind == nthValue && len(p.values(seq, rows)) == 0 {
			return fmt.Errorf("this input has no value for %s", p.source)
		}
	}
	return nil
}

// inputIsLine reports whether a job's input is its whole command. Under a bare
// {} the name of a file is not: it may hold anything, and is run as a program.
func (t *Template) inputIsLine(rows [][]string) bool {
	if len(t.Words) == 0 {
		return true
	}
	bare := len(t.Words) == 1 && len(t.placeholders) == 1 && t.Words[0] == t.placeholders[0].source
	if !bare || t.Rows != 1 || t.Width != 1 || !t.placeholders[0].fromInput() {
		return false
	}
	input := rows[0][0]
	if t.placeholders[0].modify(input) != input {
		return false
	}
	_, err := os.Lstat(input)
	return err != nil
}

// lineArgv returns the argument vector that runs a shell line as it stands. With
// no shell named, it chooses one as Parse does.
func lineArgv(line, shell string) ([]string, error) {
	file, err := parseScript(line, shell)
	if err != nil { // the shell will say what is wrong, or may know better
		return []string{shellForUnparsed(shell), "-c", "--", line}, nil //nolint:nilerr // see above
	}
	shell, err = chooseShell(shell, line, file)
	if err != nil {
		return nil, err
	}
	return []string{shell, "-c", "--", line}, nil
}

// scriptArgv hands the values to the shell as arguments, and has it copy them to
// variables, since a function or a "shift" has its own idea of $1.
func (t *Template) scriptArgv(seq int, rows [][]string) []string {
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
	if t.needsTextEcho(rows) {
		line = textEcho + line
	}
	return append([]string{t.shell, "-c", "--", line, t.shell}, values...)
}

// Show returns a job as a line that a shell would run to the same effect. The
// slot is not known until a job runs, and shows as 1.
func (t *Template) Show(seq int, rows [][]string) (string, error) {
	argv, err := t.Argv(seq, rows)
	if err != nil {
		return "", err
	}
	var line string
	exact := t.script && !t.needsTextEcho(rows)
	switch {
	case t.inputIsLine(rows):
		line, exact = rows[0][0], true
	case exact:
		line = t.join(seq, rows, func(q quoting, value string) string {
			literal, ok := q.literal(strings.ReplaceAll(value, command.SlotMark, "1"))
			exact = exact && ok
			return literal
		})
	}
	switch {
	case !exact:
		return Join(command.WithSlot(argv, 1)), nil
	case t.Shell == "" && argv[0] == bash: // sh would misread it
		return Join([]string{bash, "-c", line}), nil
	}
	return line, nil
}

// A writer returns what stands for a value in a command.
type writer func(q quoting, value string) string

// join returns a job's shell line.
func (t *Template) join(seq int, rows [][]string, write writer) string {
	var line strings.Builder
	for _, part := range t.parts {
		line.WriteString(strings.Join(t.expand(nil, part, seq, rows, write), " "))
	}
	return line.String()
}

// expand appends the words that a part makes.
func (t *Template) expand(words []string, p part, seq int, rows [][]string, write writer) []string {
	values, copies := make([][]string, len(p)), 1
	for i, piece := range p {
		if piece.placeholder == nil {
			continue
		}
		values[i] = piece.placeholder.values(seq, rows)
		if len(values[i]) == 0 { // the word goes: "rm -r dir/{2}" must not become "rm -r dir/"
			return words
		}
		for j, value := range values[i] {
			values[i][j] = write(piece.quoting, piece.quoting.protect(value))
		}
		copies = max(copies, len(values[i]))
	}
	if len(p) == 1 && p[0].text == "" && p[0].placeholder != nil { // the usual bare {}
		return append(words, values[0]...)
	}
	if t.NoContext {
		return p.once(words, values)
	}
	for n := range copies {
		word := ""
		for i, piece := range p {
			word += piece.text
			if piece.placeholder != nil {
				word += values[i][n%len(values[i])]
			}
		}
		words = append(words, word)
	}
	return words
}

// once appends the part a single time, with a new word for each further value.
func (p part) once(words []string, values [][]string) []string {
	word := ""
	for i, piece := range p {
		word += piece.text
		for n, value := range values[i] {
			if n > 0 {
				words, word = append(words, word), ""
			}
			word += value
		}
	}
	return append(words, word)
}
