package template

import (
	"fmt"
	"os"
	"os/exec"
	"path"
	"slices"
	"strings"
	"unicode"
	"unicode/utf8"

	"mvdan.cc/sh/v3/syntax"
)

// line is a shell line with marks for its placeholders, and what has been
// learnt of where they stand.
type line struct {
	*Template
	source string
	file   *syntax.File
	places map[*placeholder]place
}

type place struct {
	quoting
	argument *syntax.Word // the word to repeat for each value, if it may be
	escaped  bool         // it follows a backslash
	comment  bool
}

func (t *Template) parseLine(source string) error {
	l, err := t.parseAppending(source)
	if err != nil {
		return err
	}
	if words, ok := l.plain(); ok {
		return t.useWords(words)
	}
	if err := l.locate(); err != nil {
		return err
	}
	t.script = true
	return l.cut()
}

// parseAppending gives a line without placeholders the input as its last
// argument. After "done", ";" or "#" there is no such place, and it gets none.
func (t *Template) parseAppending(source string) (*line, error) {
	if t.appends() {
		mark := t.newMark(wholeInput("{}"))
		if l, err := t.parse(strings.TrimRight(source, " \t\n") + " " + mark); err == nil && l.endsInArgument(mark) {
			return l, nil
		}
		t.placeholders = nil
	}
	return t.parse(source)
}

func (t *Template) parse(source string) (*line, error) {
	// /bin/sh is often bash, whose grammar also has the most places that evaluate.
	language := syntax.LangBash
	if path.Base(t.Shell) == "zsh" {
		language = syntax.LangZsh
	}
	// The parser wants UTF-8. The line itself is cut from source, by offsets.
	valid := []byte(source)
	for i, r := range source {
		if r == utf8.RuneError && !strings.HasPrefix(source[i:], "\ufffd") {
			valid[i] = '?'
		}
	}
	file, err := syntax.NewParser(syntax.Variant(language), syntax.KeepComments(true)).Parse(strings.NewReader(string(valid)), "")
	if err != nil {
		_, problem, _ := strings.Cut(err.Error(), " ") // its position counts our marks
		return nil, fmt.Errorf("the command is not a valid shell line: %s", t.unmark(problem))
	}
	return &line{Template: t, source: source, file: file, places: map[*placeholder]place{}}, nil
}

func (t *Template) unmark(s string) string {
	before, p, after := t.cutMark(s)
	if p == nil {
		return s
	}
	return before + p.source + t.unmark(after)
}

func (l *line) endsInArgument(mark string) (found bool) {
	syntax.Walk(l.file, func(node syntax.Node) bool {
		switch node := node.(type) {
		case *syntax.CallExpr:
			found = found || len(node.Args) > 1 && node.Args[len(node.Args)-1].Lit() == mark
		case *syntax.Redirect:
			found = found || node.Word.Lit() == mark
		}
		return true
	})
	return found
}

// plain returns the words of a line that only starts a program with fixed
// arguments, and so needs no shell.
func (l *line) plain() (words []string, ok bool) {
	if l.Shell != "" || len(l.file.Stmts) != 1 || !utf8.ValidString(l.source) {
		return nil, false
	}
	stmt := l.file.Stmts[0]
	call, ok := stmt.Cmd.(*syntax.CallExpr)
	if !ok || stmt.Negated || stmt.Background || len(stmt.Redirs)+len(call.Assigns) > 0 {
		return nil, false
	}
	for _, arg := range call.Args {
		word, fixed := unquote(arg.Parts, false)
		if !fixed {
			return nil, false
		}
		words = append(words, word)
	}
	if _, function := os.LookupEnv("BASH_FUNC_" + words[0] + "%%"); function {
		return nil, false
	}
	_, err := exec.LookPath(words[0]) // if not, it may be built in
	return words, err == nil
}

// unquote returns a word's literal text, and whether a shell would do no more
// to it than remove the quotes.
func unquote(parts []syntax.WordPart, quoted bool) (text string, fixed bool) {
	fixed = true
	for _, part := range parts {
		more, ok := "", false
		switch part := part.(type) {
		case *syntax.Lit:
			more = strings.ReplaceAll(part.Value, `\`, "")
			ok = more == part.Value && (quoted || !strings.ContainsAny(more, "*?[{~"))
		case *syntax.SglQuoted:
			more, ok = part.Value, !part.Dollar
		case *syntax.DblQuoted:
			more, ok = unquote(part.Parts, true)
			ok = ok && !part.Dollar
		case *syntax.ParamExp:
			more = "$"
			if part.Param != nil {
				more += part.Param.Value
			}
			if part.Exp != nil && part.Exp.Word != nil { // ${x:-{}} may give the input
				fallback, _ := unquote(part.Exp.Word.Parts, true)
				more += fallback
			}
			if part.Repl != nil && part.Repl.With != nil {
				replacement, _ := unquote(part.Repl.With.Parts, true)
				more += replacement
			}
		}
		text, fixed = text+more, fixed && ok
	}
	return text, fixed
}

func unquoteAll(args []*syntax.Word) []string {
	words := make([]string, len(args))
	for i, arg := range args {
		words[i], _ = unquote(arg.Parts, false)
	}
	return words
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
