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
	quoting
	argument *syntax.Word // the word to repeat for each value, if it may be
	escaped  bool         // it follows a backslash
	comment  bool
}

// locate finds the place of every mark, and checks the commands round them.
func (l *line) locate() (err error) {
	var ancestors []syntax.Node
	syntax.Walk(l.file, func(node syntax.Node) bool {
		if node == nil {
			ancestors = ancestors[:len(ancestors)-1]
			return true
		}
		ancestors = append(ancestors, node)
		if err != nil {
			return true
		}
		switch node := node.(type) {
		case *syntax.Stmt:
			err = l.checkStatement(node)
		case *syntax.Comment:
			for _, p, rest := l.cutMark(node.Text); p != nil; _, p, rest = l.cutMark(rest) {
				l.places[p] = place{comment: true}
			}
		case *syntax.Lit:
			err = l.locateIn(node.Value, ancestors)
		case *syntax.SglQuoted:
			err = l.locateIn(node.Value, ancestors)
		}
		return true
	})
	return err
}

func (l *line) locateIn(text string, ancestors []syntax.Node) error {
	for before, p, rest := l.cutMark(text); p != nil; before, p, rest = l.cutMark(rest) {
		at, ok := placeOf(ancestors)
		if !ok {
			continue
		}
		if at.leave == "" || at.resume == "$'" {
			at.escaped = (len(before)-len(strings.TrimRight(before, `\`)))%2 == 1
		}
		evaluation := evaluatedBy(ancestors)
		if evaluation == quotedDocument || evaluation != nil && p.fromInput() {
			return evaluation.refuse(p)
		}
		if evaluation == arithmetic {
			at.unsplit = true
		}
		if at.argument != nil {
			word, _ := unquote(at.argument.Parts, false)
			l.noteIfAlone(word)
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
		at.unsplit = true
	case *syntax.Word:
		redirect, ok := ancestors[last-2].(*syntax.Redirect)
		at.unsplit = ok && redirect.Hdoc == parent
	default:
		return at, false
	}
	if single, ok := ancestors[last].(*syntax.SglQuoted); ok {
		at.leave, at.resume = "'", "'"
		if single.Dollar {
			at.resume = "$'"
		}
	}
	for i, node := range ancestors[:last] {
		switch node := node.(type) {
		case *syntax.CmdSubst:
			at.opaque = at.opaque || node.Backquotes
		case *syntax.Redirect:
			at.opaque = at.opaque || node.Hdoc != nil
		case *syntax.ParamExp:
			at.opaque = true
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
	for _, p := range l.placeholders {
		at, ok := l.places[p]
		switch {
		case !ok:
			return fmt.Errorf("%s stands where the shell expands nothing; use it in an argument", p.source)
		case at.argument != nil:
			bounds = append(bounds, int(at.argument.Pos().Offset()), int(at.argument.End().Offset()))
		case !at.comment && l.Rows > 1 && p.fromInput() && (p.kind != nthValue || p.index >= l.Width):
			return fmt.Errorf("under -n the number of inputs varies, so %s can stand only in a plain argument, or in a list such as: for f in {}; do ...; done", p.source)
		}
	}
	slices.Sort(bounds)
	bounds = slices.Compact(bounds)
	for i, end := range bounds[1:] {
		pieces := l.newPart(l.source[bounds[i]:end])
		for j := range pieces {
			l.fit(&pieces[j])
		}
		l.parts = append(l.parts, pieces)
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
	case at.comment, at.escaped && !at.unsplit && at.leave == "": // \{} is how a shell line says {}
		p.text, p.placeholder = p.text+p.placeholder.source, nil
	case at.escaped: // in quotes that backslash was text, and must not escape what we write
		p.text += `\`
	}
}
