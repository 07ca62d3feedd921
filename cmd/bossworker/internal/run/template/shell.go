package template

import (
	"fmt"
	"iter"
	"os/exec"
	"path"
	"strings"
	"unicode/utf8"

	"mvdan.cc/sh/v3/syntax"
)

// line is a shell line with tokens for its placeholders, and what has been
// learnt of where they stand.
type line struct {
	template *Template
	source   string
	file     *syntax.File
	places   map[*placeholder]place
}

func (t *Template) parseLine(source string) error {
	l, err := t.parseAppending(source)
	if err != nil {
		return err
	}
	if words, ok := l.plain(); ok {
		t.useWords(words)
		return t.restrictInputs(l.file)
	}
	t.script = true
	t.shell, err = chooseShell(t.Shell, l.source, l.file)
	if err != nil {
		return err
	}
	if err := l.locate(); err != nil {
		return err
	}
	if err := t.restrictInputs(l.file); err != nil {
		return err
	}
	l.protectFromEcho()
	return l.cut()
}

// parseAppending gives a line without placeholders the input as its last
// argument. After "done", ";" or "#" there is no such place, and it gets none.
func (t *Template) parseAppending(source string) (*line, error) {
	if t.appends() {
		token := t.newToken(wholeInput("{}"))
		l, err := t.parse(strings.TrimRight(source, " \t\n") + " " + token)
		if err == nil && l.endsInArgument(token) {
			return l, nil
		}
		t.placeholders = nil
	}
	return t.parse(source)
}

func (t *Template) parse(source string) (*line, error) {
	file, err := parseScript(source, t.Shell)
	if err != nil {
		_, problem, _ := strings.Cut(err.Error(), " ") // its position counts our tokens
		return nil, fmt.Errorf("the command is not a valid shell line: %s", t.withPlaceholders(problem))
	}
	return &line{template: t, source: source, file: file, places: map[*placeholder]place{}}, nil
}

// parseScript reads all shells but zsh as bash. /bin/sh is often bash, whose
// grammar also has the most places that evaluate.
func parseScript(source, shell string) (*syntax.File, error) {
	if path.Base(shell) == "zsh" {
		return parseAs(source, syntax.LangZsh)
	}
	return parseAs(source, syntax.LangBash)
}

func parseAs(source string, language syntax.LangVariant) (*syntax.File, error) {
	// The parser wants UTF-8. The line itself is cut from source, by offsets.
	valid := []byte(source)
	for i, r := range source {
		if r == utf8.RuneError && !strings.HasPrefix(source[i:], "\ufffd") {
			valid[i] = '?'
		}
	}
	return syntax.NewParser(syntax.Variant(language), syntax.KeepComments(true)).Parse(strings.NewReader(string(valid)), "")
}

func (l *line) endsInArgument(token string) bool {
	for node := range syntax.Preorder(l.file) {
		switch node := node.(type) {
		case *syntax.CallExpr:
			if len(node.Args) > 1 && node.Args[len(node.Args)-1].Lit() == token {
				return true
			}
		case *syntax.Redirect:
			if node.Word.Lit() == token {
				return true
			}
		}
	}
	return false
}

// plain returns the words of a line that only starts a program with fixed
// arguments, and so needs no shell.
func (l *line) plain() (words []string, ok bool) {
	if l.template.Shell != "" || len(l.file.Stmts) != 1 || !utf8.ValidString(l.source) {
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
	// A program differs from the builtin of its name, as in "echo --help". A name
	// that stands alone is not a line, though, and means the program.
	if isFunction(words[0]) || isBuiltin(words[0]) && l.template.Words[0] != words[0] {
		return nil, false
	}
	_, err := exec.LookPath(words[0])
	return words, err == nil
}

// The backslashes that a shell removes, outside quotes and in double quotes.
var (
	bareEscape   = newPattern(`(?s)\\(.)`)
	quotedEscape = newPattern("\\\\([$`\"\\\\])")
)

// unquote returns a word's literal text, and whether a shell would do no more
// to it than remove the quotes. A variable shows as $name.
func unquote(parts []syntax.WordPart, quoted bool) (text string, fixed bool) {
	fixed = true
	for _, part := range parts {
		more, ok := "", false
		switch part := part.(type) {
		case *syntax.Lit:
			if quoted {
				more = quotedEscape().ReplaceAllString(part.Value, "$1")
			} else {
				more = bareEscape().ReplaceAllString(part.Value, "$1")
			}
			ok = !strings.Contains(part.Value, `\`) && (quoted || !strings.ContainsAny(more, "*?[{~"))
		case *syntax.SglQuoted:
			more, ok = part.Value, !part.Dollar
		case *syntax.DblQuoted:
			more, ok = unquote(part.Parts, true)
			ok = ok && !part.Dollar
		case *syntax.ParamExp:
			more = unquoteParameter(part)
		}
		text, fixed = text+more, fixed && ok
	}
	return text, fixed
}

// unquoteParameter includes the words that the expansion may give, as in ${x:-{}}.
func unquoteParameter(parameter *syntax.ParamExp) string {
	text := "$"
	if parameter.Param != nil {
		text += parameter.Param.Value
	}
	if parameter.Exp != nil && parameter.Exp.Word != nil {
		fallback, _ := unquote(parameter.Exp.Word.Parts, true)
		text += fallback
	}
	if parameter.Repl != nil && parameter.Repl.With != nil {
		replacement, _ := unquote(parameter.Repl.With.Parts, true)
		text += replacement
	}
	return text
}

func unquoteAll(args []*syntax.Word) []string {
	words := make([]string, len(args))
	for i, arg := range args {
		words[i], _ = unquote(arg.Parts, false)
	}
	return words
}

// declarationWords returns the name and the options of export, declare or the like.
func declarationWords(declaration *syntax.DeclClause) []string {
	words := []string{declaration.Variant.Value}
	for _, arg := range declaration.Args {
		if arg.Naked && arg.Value != nil {
			words = append(words, arg.Value.Lit())
		}
	}
	return words
}

func allNodes(scripts []*syntax.File) iter.Seq[syntax.Node] {
	return func(yield func(syntax.Node) bool) {
		for _, script := range scripts {
			for node := range syntax.Preorder(script) {
				if !yield(node) {
					return
				}
			}
		}
	}
}

func allStatements(scripts []*syntax.File) iter.Seq[*syntax.Stmt] {
	return func(yield func(*syntax.Stmt) bool) {
		for node := range allNodes(scripts) {
			if stmt, ok := node.(*syntax.Stmt); ok && !yield(stmt) {
				return
			}
		}
	}
}

// walk calls visit for each node, with the nodes above it first, until one fails.
func walk(file *syntax.File, visit func(path []syntax.Node) error) (err error) {
	var path []syntax.Node
	syntax.Walk(file, func(node syntax.Node) bool {
		if node == nil {
			path = path[:len(path)-1]
			return true
		}
		path = append(path, node)
		if err == nil {
			err = visit(path)
		}
		return true
	})
	return err
}
