package template

import (
	"fmt"
	"os"
	"os/exec"
	"path"
	"strings"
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
