package template

import (
	"fmt"
	"slices"
	"strings"
	"unicode"

	"mvdan.cc/sh/v3/syntax"
)

// A place is where a placeholder stands in a shell line.
type place struct {
	quoting  quoting
	argument *syntax.Word // the word to repeat for each value, if it may be
	escaped  bool         // it follows a backslash
	comment  bool
}

// The shell expands {1..9} and ~name before parameters, so these would stay text.
var (
	rangeEnd = `(-?\w+|` + tokenPattern + `)`
	tooEarly = newPattern(`\{` + rangeEnd + `(\.\.` + rangeEnd + `){1,2}\}|^~` + tokenPattern)
)

// locate finds the place of every token.
func (l *line) locate() error {
	return walk(l.file, func(path []syntax.Node) error {
		switch node := path[len(path)-1].(type) {
		case *syntax.Comment:
			for _, p, rest := l.template.cutToken(node.Text); p != nil; _, p, rest = l.template.cutToken(rest) {
				l.places[p] = place{comment: true}
			}
		case *syntax.Lit:
			return l.locateIn(node.Value, path)
		case *syntax.SglQuoted:
			return l.locateIn(node.Value, path)
		}
		return nil
	})
}

func (l *line) locateIn(text string, ancestors []syntax.Node) error {
	t := l.template
	for before, p, rest := t.cutToken(text); p != nil; before, p, rest = t.cutToken(rest) {
		at, ok := placeOf(ancestors)
		if !ok {
			continue
		}
		bare := at.quoting.leave == "" && !at.quoting.unsplit
		if early := tooEarly().FindString(text); bare && strings.Contains(early, tokenOpen) {
			return fmt.Errorf("the shell expands %s before it has the input; use $(seq 1 {}) for a range, and getent passwd for a home directory", t.withPlaceholders(early))
		}
		if at.quoting.leave == "" || at.quoting.resume == "$'" {
			at.escaped = (len(before)-len(strings.TrimRight(before, `\`)))%2 == 1
		}
		evaluation := evaluatedBy(ancestors)
		if evaluation == arithmetic {
			at.quoting.arithmetic = true
			at.quoting.unsplit = at.quoting.leave == ""
		}
		if evaluation == arithmetic && strings.HasSuffix(before, "#") { // 10#{} allows 08
			evaluation = basedNumber
		}
		if evaluation == quotedDocument || evaluation != nil && p.fromInput() {
			if err := t.restrict(p, evaluation); err != nil {
				return err
			}
		}
		if at.argument != nil {
			word, _ := unquote(at.argument.Parts, false)
			p.alone = t.wholeToken(word) == p
		}
		l.places[p] = at
	}
	return nil
}

// placeOf describes the last of ancestors, which is literal text. It fails for
// text that is not part of a word, such as a function's name.
func placeOf(ancestors []syntax.Node) (at place, ok bool) {
	last := len(ancestors) - 1
	switch parent := ancestors[last-1].(type) {
	case *syntax.DblQuoted:
		at.quoting.unsplit = true
	case *syntax.Word:
		redirect, ok := ancestors[last-2].(*syntax.Redirect)
		at.quoting.unsplit = ok && redirect.Hdoc == parent
	default:
		return at, false
	}
	if single, ok := ancestors[last].(*syntax.SglQuoted); ok {
		at.quoting.leave, at.quoting.resume = "'", "'"
		if single.Dollar {
			at.quoting.resume = "$'"
		}
	}
	for i, node := range ancestors[:last] {
		switch node := node.(type) {
		case *syntax.CmdSubst:
			at.quoting.opaque = at.quoting.opaque || node.Backquotes
		case *syntax.Redirect:
			at.quoting.opaque = at.quoting.opaque || node.Hdoc != nil
		case *syntax.ParamExp:
			at.quoting.opaque = true
		case *syntax.Stmt:
			at.argument = nil
		case *syntax.CallExpr, *syntax.WordIter, *syntax.ArrayElem:
			if word, ok := ancestors[i+1].(*syntax.Word); ok && !holdsCommand(word) {
				at.argument = word
			}
		}
	}
	return at, true
}

func holdsCommand(word *syntax.Word) (found bool) {
	syntax.Walk(word, func(node syntax.Node) bool {
		_, isStmt := node.(*syntax.Stmt)
		found = found || isStmt
		return !found
	})
	return found
}

// cut divides the line into parts: the arguments that hold placeholders, and
// the stretches between them.
func (l *line) cut() error {
	bounds := []int{0, len(l.source)}
	for _, p := range l.template.placeholders {
		at, ok := l.places[p]
		switch {
		case !ok:
			return fmt.Errorf("%s stands where the shell expands nothing; use it in an argument", p.source)
		case at.argument != nil:
			bounds = append(bounds, int(at.argument.Pos().Offset()), int(at.argument.End().Offset()))
		case !at.comment && l.template.Rows > 1 && p.fromInput() && (p.kind != nthValue || p.index >= l.template.Width || p.index < -l.template.Width):
			return fmt.Errorf("under -n the number of inputs varies, so %s can stand only in a plain argument, or in a list such as: for f in {}; do ...; done", p.source)
		}
	}
	slices.Sort(bounds)
	bounds = slices.Compact(bounds)
	for i, end := range bounds[1:] {
		pieces := l.template.newPart(l.source[bounds[i]:end])
		for j := range pieces {
			l.fit(&pieces[j])
		}
		l.template.parts = append(l.template.parts, pieces)
	}
	return nil
}

func (l *line) fit(p *piece) {
	at := l.places[p.placeholder]
	p.quoting = at.quoting
	p.quoting.afterName = strings.HasSuffix(strings.TrimRightFunc(p.text, func(r rune) bool {
		return r == '_' || unicode.IsLetter(r) || unicode.IsDigit(r)
	}), "$")
	switch {
	case at.comment, at.escaped && !at.quoting.unsplit && at.quoting.leave == "": // \{} is how a shell line says {}
		p.text, p.placeholder = p.text+p.placeholder.source, nil
	case at.escaped: // in quotes that backslash was text, and must not escape what we write
		p.text += `\`
	}
}
