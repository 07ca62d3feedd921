package template

import (
	"fmt"
	"path"
	"slices"
	"strings"

	"mvdan.cc/sh/v3/syntax"
)

// An evaluation is a place where quoting cannot keep text from being run.
type evaluation struct{ problem, safeForm string }

var (
	arithmetic     = &evaluation{"would be evaluated as arithmetic, which can run commands", `use expr or test: $(expr {} + 1), [ {} -gt 1 ]`}
	variableName   = &evaluation{"would be evaluated as a variable's name or attributes, which can run commands", `assign it to a plain variable: name={}`}
	descriptor     = &evaluation{"would be evaluated as a descriptor or a delimiter", `redirect to a file: > {} 2>&1`}
	quotedDocument = &evaluation{"is in a quoted here-document, where nothing is expanded", `leave the delimiter unquoted: <<EOF`}
	evalBuiltin    = &evaluation{"would be run as code by eval, trap or alias", `put it in a variable: f={}; eval 'echo "$f"'`}
	nestedShell    = &evaluation{"would be run as code by the nested shell", `pass it as an argument: sh -c 'echo "$1"' sh {}`}
)

func (e *evaluation) refuse(p *placeholder) error {
	return fmt.Errorf("%s %s; %s", p.source, e.problem, e.safeForm)
}

func (t *Template) refuseInputs(e *evaluation, words ...string) error {
	if found := t.inputsIn(words...); found != nil {
		return e.refuse(found[0])
	}
	return nil
}

// evaluatedBy looks at the syntax round the last of ancestors, up to its own
// command: in $(( $(wc -l < {}) + 1 )), the input is only a file's name.
func evaluatedBy(ancestors []syntax.Node) *evaluation {
	for i := len(ancestors) - 2; i >= 0; i-- {
		if _, ok := ancestors[i].(*syntax.Stmt); ok {
			break
		}
		if e := evaluates(ancestors[i], ancestors[i+1]); e != nil {
			return e
		}
	}
	return nil
}

func evaluates(parent, child syntax.Node) *evaluation {
	only := func(e *evaluation, applies bool) *evaluation {
		if applies {
			return e
		}
		return nil
	}
	switch node := parent.(type) {
	case *syntax.ArithmExp, *syntax.ArithmCmd, *syntax.LetClause, *syntax.CStyleLoop:
		return arithmetic
	case *syntax.ParamExp:
		return only(arithmetic, child == node.Index || node.Slice != nil && (child == node.Slice.Offset || child == node.Slice.Length))
	case *syntax.ArrayElem:
		return only(arithmetic, child == node.Index)
	case *syntax.Assign:
		if node.Naked && child == node.Value {
			return variableName
		}
		return only(arithmetic, child == node.Index)
	case *syntax.BinaryTest:
		numeric := []syntax.BinTestOperator{syntax.TsEql, syntax.TsNeq, syntax.TsLeq, syntax.TsGeq, syntax.TsLss, syntax.TsGtr}
		return only(arithmetic, slices.Contains(numeric, node.Op))
	case *syntax.UnaryTest:
		return only(variableName, node.Op == syntax.TsVarSet || node.Op == syntax.TsRefVar)
	case *syntax.DeclClause:
		return only(variableName, slices.ContainsFunc(node.Args, func(arg *syntax.Assign) bool {
			return arg.Naked && arg.Value != nil && isOption(arg.Value.Lit(), "iaAn")
		}))
	case *syntax.Redirect:
		if child == node.Hdoc {
			delimiter := node.Word.Lit()
			return only(quotedDocument, delimiter == "" || strings.Contains(delimiter, `\`))
		}
		return only(descriptor, node.Op == syntax.DplIn || node.Op == syntax.DplOut || node.Op == syntax.Hdoc || node.Op == syntax.DashHdoc)
	}
	return nil
}

// isOption reports whether word is a cluster of short options with one of letters.
func isOption(word, letters string) bool {
	return strings.HasPrefix(word, "-") && !strings.HasPrefix(word, "--") && strings.ContainsAny(word, letters)
}

func isShell(word string) bool {
	switch path.Base(word) {
	case "sh", "bash", "dash", "ash", "ksh", "mksh", "zsh", "fish", "csh", "tcsh", "$SHELL", "$BASH":
		return true
	}
	return false
}

// shellScript returns the script among a shell's arguments, or says that the
// shell will read one from stdin.
func shellScript(args []string) (script string, stdin bool) {
	inline := false
	for i := 0; i < len(args); i++ {
		switch arg := args[i]; {
		case !strings.HasPrefix(arg, "-") && !strings.HasPrefix(arg, "+"):
			if inline {
				return arg, false
			}
			return "", stdin
		case isOption("-"+arg[1:], "oO"), arg == "--rcfile", arg == "--init-file":
			i++ // it has a value
			fallthrough
		default:
			inline, stdin = inline || isOption(arg, "c"), stdin || isOption(arg, "s")
		}
	}
	return "", !inline
}

// checkWords checks one command. Shells are looked for in every word, since
// env, sudo, timeout, xargs, find and docker all start what follows them.
func (t *Template) checkWords(words []string) error {
	for len(words) > 1 && (words[0] == "command" || words[0] == "builtin" || strings.HasPrefix(words[0], "-")) {
		words = words[1:]
	}
	var err error
	switch name, args := words[0], words[1:]; name {
	case "eval", "trap", "alias":
		err = t.refuseInputs(evalBuiltin, args...)
	case "let":
		err = t.refuseInputs(arithmetic, args...)
	case "read", "unset", "declare", "typeset", "local", "readonly", "export":
		err = t.refuseInputs(variableName, args...)
	case "printf", "test", "[":
		err = t.refuseInputs(variableName, valueOf(args, func(arg string) bool { return arg == "-v" }))
	}
	for i := 0; i < len(words) && err == nil; i++ {
		args := words[i+1:]
		switch name := path.Base(words[i]); {
		case isShell(name):
			script, _ := shellScript(args)
			err = t.refuseInputs(nestedShell, script)
		case name == "su", name == "runuser", name == "flock", name == "script":
			err = t.refuseInputs(nestedShell, valueOf(args, func(arg string) bool {
				return arg == "--command" || isOption(arg, "c") && strings.HasSuffix(arg, "c")
			}))
		case name == "ssh":
			t.noteRemote(args)
		}
	}
	return err
}

func valueOf(args []string, isFlag func(string) bool) string {
	for i, arg := range args {
		if flag, value, ok := strings.Cut(arg, "="); ok && isFlag(flag) {
			return value
		}
		if isFlag(arg) && i+1 < len(args) {
			return args[i+1]
		}
	}
	return ""
}

// checkStatement also catches input that is fed to a shell's stdin as text.
func (l *line) checkStatement(stmt *syntax.Stmt) error {
	var fed []*syntax.Word
	switch cmd := stmt.Cmd.(type) {
	case *syntax.CallExpr:
		if len(cmd.Args) == 0 {
			return nil
		}
		if err := l.checkWords(unquoteAll(cmd.Args)); err != nil || !readsScript(stmt) {
			return err
		}
		for _, redirect := range stmt.Redirs {
			if redirect.Hdoc != nil {
				fed = append(fed, redirect.Hdoc)
			} else if redirect.Op == syntax.WordHdoc {
				fed = append(fed, redirect.Word)
			}
		}
	case *syntax.BinaryCmd:
		if from, ok := cmd.X.Cmd.(*syntax.CallExpr); ok && cmd.Op == syntax.Pipe && len(from.Args) > 0 && readsScript(cmd.Y) {
			if name := from.Args[0].Lit(); name == "echo" || name == "printf" {
				fed = from.Args
			}
		}
	}
	return l.refuseInputs(nestedShell, unquoteAll(fed)...)
}

func readsScript(stmt *syntax.Stmt) bool {
	call, ok := stmt.Cmd.(*syntax.CallExpr)
	if !ok || len(call.Args) == 0 {
		return false
	}
	words := unquoteAll(call.Args)
	_, stdin := shellScript(words[1:])
	return isShell(words[0]) && stdin
}
