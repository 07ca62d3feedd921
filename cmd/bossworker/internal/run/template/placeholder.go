package template

import (
	"fmt"
	"strconv"
	"strings"

	"github.com/bossworker/bossworker/cmd/bossworker/internal/run/command"
	"github.com/bossworker/bossworker/cmd/bossworker/internal/text"
)

type kind int

const (
	everyValue  kind = iota // {}
	nthValue                // {2}
	namedColumn             // {name}
	sequence                // {#}
	slot                    // {%}
)

// A placeholder is one occurrence of {...} in the command.
type placeholder struct {
	source string // as it was typed
	kind   kind
	index  int
	modify func(string) string

	alone       bool // it is a whole word, so each value can be an argument
	remote      bool // ssh hands it to a shell on another host
	destination bool // it begins the name of that host
}

// fromInput tells text that anyone may have written from numbers of our own.
func (p *placeholder) fromInput() bool { return p.kind != sequence && p.kind != slot }

// values returns what p stands for: one value, or one for each copy of its
// word, or none where the last job of -n is short.
func (p *placeholder) values(seq int, rows [][]string) []string {
	var values []string
	switch p.kind {
	case sequence:
		return []string{strconv.Itoa(seq)}
	case slot:
		return []string{command.SlotMark}
	case nthValue:
		if width := len(rows[0]); p.index/width < len(rows) {
			values = append(values, p.modify(rows[p.index/width][p.index%width]))
		}
	case namedColumn:
		for _, row := range rows {
			values = append(values, p.modify(row[p.index]))
		}
	case everyValue:
		for _, row := range rows {
			first := len(values)
			for _, cell := range row {
				values = append(values, p.modify(cell))
			}
			if !p.alone {
				values = append(values[:first], strings.Join(values[first:], " "))
			}
		}
	}
	return values
}

// While a command is parsed, each placeholder is a mark: its number between two
// Unicode noncharacters, which a shell parser takes as part of a word.
const markOpen, markClose = "\ufdd0", "\ufdd1"

func (t *Template) newMark(p *placeholder) string {
	t.placeholders = append(t.placeholders, p)
	return markOpen + strconv.Itoa(len(t.placeholders)-1) + markClose
}

// cutMark splits s round its first mark; p is nil if it has none.
func (t *Template) cutMark(s string) (before string, p *placeholder, after string) {
	before, rest, _ := strings.Cut(s, markOpen)
	number, after, _ := strings.Cut(rest, markClose)
	if n, err := strconv.Atoi(number); err == nil {
		return before, t.placeholders[n], after
	}
	return s, nil, ""
}

// inputsIn returns the placeholders in words that stand for input.
func (t *Template) inputsIn(words ...string) (found []*placeholder) {
	for _, word := range words {
		for _, p, rest := t.cutMark(word); p != nil; _, p, rest = t.cutMark(rest) {
			if p.fromInput() {
				found = append(found, p)
			}
		}
	}
	return found
}

// mark replaces the placeholders of word by marks.
func (t *Template) mark(word string) (string, error) {
	if strings.ContainsAny(word, markOpen+markClose) {
		return "", fmt.Errorf("the command holds the noncharacter %+q or %+q", markOpen, markClose)
	}
	var marked strings.Builder
	for i := 0; i < len(word); {
		p, err := t.placeholderAt(word[:i], word[i:])
		switch {
		case err != nil:
			return "", err
		case p != nil:
			marked.WriteString(t.newMark(p))
			i += len(p.source)
		default:
			marked.WriteByte(word[i])
			i++
		}
	}
	return marked.String(), nil
}

func (t *Template) placeholderAt(before, s string) (*placeholder, error) {
	if strings.HasSuffix(before, "$") { // ${1} is the shell's
		return nil, nil
	}
	if !t.readsBraces() {
		if strings.HasPrefix(s, t.Replace) {
			return wholeInput(t.Replace), nil
		}
		return nil, nil
	}
	name, ok := braced(s)
	if !ok {
		return nil, nil
	}
	source := s[:len(name)+2]
	switch name {
	case "#":
		return &placeholder{source: source, kind: sequence}, nil
	case "%":
		return &placeholder{source: source, kind: slot}, nil
	}
	if i := column(t.Columns, name); i >= 0 { // a heading may itself end in "." or "/"
		p := wholeInput(source)
		p.kind, p.index = namedColumn, i
		return p, t.checkUnique(i)
	}
	p := &placeholder{source: source}
	name, p.modify = cutModifier(name)
	n, notNumber := strconv.ParseUint(name, 10, 31)
	switch i := column(t.Columns, name); {
	case name == "":
		return p, nil
	case i >= 0:
		p.kind, p.index = namedColumn, i
		return p, t.checkUnique(i)
	case notNumber == nil && n > 0 && int(n) <= t.Width*max(t.Rows, 1):
		p.kind, p.index = nthValue, int(n)-1
		return p, nil
	case notNumber == nil && n > 0 && (before == "" || strings.ContainsAny(before[len(before)-1:], " \t\n'\"/=")):
		// After anything else it is likely a regular expression's a{2}.
		return nil, fmt.Errorf("the command has %s, but a job has only %d of them; %s", source, t.Width*t.Rows, bracesAdvice)
	case t.Columns != nil && looksLikeName(before, name):
		return nil, fmt.Errorf("no column is called %s; the columns are %s; %s", source, text.Clip(strings.Join(t.Columns, ", "), 500), bracesAdvice)
	}
	return nil, nil
}

const bracesAdvice = "to keep braces as text, choose another placeholder with -I"

func wholeInput(source string) *placeholder {
	_, unchanged := cutModifier("")
	return &placeholder{source: source, modify: unchanged}
}

// braced returns what stands between the braces at the start of s.
func braced(s string) (name string, ok bool) {
	if !strings.HasPrefix(s, "{") {
		return "", false
	}
	end := strings.IndexAny(s[1:], "{}") + 1
	return s[1:max(end, 1)], s[end] == '}'
}
