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
	index  int // from 0; for {-1}, from the end
	modify func(string) string

	alone        bool // it is a whole word, so each value can be an argument
	restrictions []restriction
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
		width, index := len(rows[0]), p.index
		if index < 0 {
			index += width * len(rows)
		}
		if index >= 0 && index/width < len(rows) {
			values = append(values, p.modify(rows[index/width][index%width]))
		}
	case namedColumn:
		for _, row := range rows {
			values = append(values, p.modify(row[p.index]))
		}
	case everyValue:
		values = make([]string, 0, len(rows))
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

// While a command is parsed, each placeholder is a token: its number between two
// Unicode noncharacters, which a shell parser takes as part of a word. A third
// precedes the number if the placeholder can have several values.
const tokenOpen, tokenClose, severalValues = "\ufdd0", "\ufdd1", "\ufdd2"

func (t *Template) newToken(p *placeholder) string {
	t.placeholders = append(t.placeholders, p)
	several := p.kind == everyValue && t.Width > 1 || (p.kind == everyValue || p.kind == namedColumn) && t.Rows > 1
	return tokenOpen + when(several, severalValues) + strconv.Itoa(len(t.placeholders)-1) + tokenClose
}

// cutToken splits s round its first token; p is nil if it has none.
func (t *Template) cutToken(s string) (before string, p *placeholder, after string) {
	before, rest, _ := strings.Cut(s, tokenOpen)
	number, after, _ := strings.Cut(rest, tokenClose)
	if n, err := strconv.Atoi(strings.TrimPrefix(number, severalValues)); err == nil && uint(n) < uint(len(t.placeholders)) {
		return before, t.placeholders[n], after
	}
	return s, nil, ""
}

// wholeToken returns the placeholder that is all of word, or nil.
func (t *Template) wholeToken(word string) *placeholder {
	before, p, after := t.cutToken(word)
	return when(before+after == "", p)
}

// withPlaceholders turns the tokens in s back into what was typed.
func (t *Template) withPlaceholders(s string) string {
	before, p, after := t.cutToken(s)
	if p == nil {
		return s
	}
	return before + p.source + t.withPlaceholders(after)
}

// inputsIn returns the placeholders in words that stand for input.
func (t *Template) inputsIn(words ...string) (found []*placeholder) {
	for _, word := range words {
		for _, p, rest := t.cutToken(word); p != nil; _, p, rest = t.cutToken(rest) {
			if p.fromInput() {
				found = append(found, p)
			}
		}
	}
	return found
}

// tokenize replaces the placeholders of word by tokens.
func (t *Template) tokenize(word string) (string, error) {
	if strings.ContainsAny(word, tokenOpen+tokenClose+severalValues) {
		return "", fmt.Errorf("the command holds a noncharacter from %+q to %+q", tokenOpen, severalValues)
	}
	var tokenized strings.Builder
	for i := 0; i < len(word); {
		p, err := t.placeholderAt(word[:i], word[i:])
		switch {
		case err != nil:
			return "", err
		case p != nil && p.fromInput() && t.Width == 0:
			return "", fmt.Errorf("%s stands for nothing here, since each job has its input on stdin; %s", p.source, bracesAdvice)
		case p != nil:
			tokenized.WriteString(t.newToken(p))
			i += len(p.source)
		default:
			tokenized.WriteByte(word[i])
			i++
		}
	}
	return tokenized.String(), nil
}

func (t *Template) placeholderAt(before, s string) (*placeholder, error) {
	if strings.HasSuffix(before, "$") { // ${1} is the shell's
		return nil, nil
	}
	if t.Replace != "" {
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
	if p, err := t.positionAt(before, source); p != nil || err != nil {
		return p, err
	}
	if i := column(t.Columns, name); i >= 0 { // a heading may itself end in "." or "/"
		p := wholeInput(source)
		p.kind, p.index = namedColumn, i
		return p, t.checkUnique(i)
	}
	p := &placeholder{source: source}
	name, p.modify = cutModifier(name)
	switch i := column(t.Columns, name); {
	case name == "":
		return p, nil
	case i >= 0:
		p.kind, p.index = namedColumn, i
		return p, t.checkUnique(i)
	case t.Columns != nil && looksLikeName(before, name):
		return nil, fmt.Errorf("no column is called %s; the columns are %s; %s", source, text.Clip(strings.Join(t.Columns, ", "), 500), bracesAdvice)
	}
	return nil, nil
}

// positionAt reads {2} or {-1/.}. A number is a position even if a column has it
// for a heading.
func (t *Template) positionAt(before, source string) (*placeholder, error) {
	number, modify := cutModifier(source[1 : len(source)-1])
	number = strings.TrimRight(number, " ") // GNU parallel allows {2 .}
	if !position.MatchString(number) {
		return nil, nil
	}
	n, _ := strconv.Atoi(number)
	switch most := t.Width * max(t.Rows, 1); {
	case n < 0 && strings.HasSuffix(before, "@"): // git's @{-1}
		return nil, nil
	case n > 0 && n <= most:
		return &placeholder{source: source, kind: nthValue, index: n - 1, modify: modify}, nil
	case n < 0 && -n <= most:
		return &placeholder{source: source, kind: nthValue, index: n, modify: modify}, nil
	case before == "" || strings.ContainsAny(before[len(before)-1:], " \t\n'\"/="):
		// After anything else it is likely a regular expression's a{2}.
		return nil, fmt.Errorf("the command has %s, but a job has only %d of them; %s", source, most, bracesAdvice)
	}
	return nil, nil
}

var position = newPattern(`^-?0*[1-9]\d{0,8}$`)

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
