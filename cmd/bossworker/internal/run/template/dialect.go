package template

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path"
	"slices"
	"strings"

	"mvdan.cc/sh/v3/syntax"
)

// /bin/sh is often dash, which reads much of bash's syntax as something else and
// reports no error: to it, "cp a b &>/dev/null && rm a" removes a in any case.
// This file finds the lines that must have bash.

const (
	posixShell = "/bin/sh"
	bash       = "bash"
)

var (
	posixBuiltins = strings.Fields(`. : [ alias bg break cd command continue echo eval exec exit export false fg getopts hash jobs
		kill local printf pwd read readonly return set shift test times trap true type ulimit umask unalias unset wait`)
	bashBuiltins = strings.Fields(`builtin caller compgen declare dirs disown enable let mapfile popd pushd readarray shopt source typeset`)
	// BASH_VERSION is absent, since a line that reads it is asking which shell it has.
	bashVariables = strings.Fields(`_ BASH BASHOPTS BASHPID BASH_COMMAND BASH_LINENO BASH_REMATCH BASH_SOURCE BASH_SUBSHELL DIRSTACK
		EPOCHREALTIME EPOCHSECONDS EUID FUNCNAME GLOBIGNORE GROUPS HOSTNAME HOSTTYPE LINENO MACHTYPE OSTYPE PIPESTATUS RANDOM
		SECONDS SHELLOPTS SRANDOM UID`)

	// bashArguments match the arguments, joined by spaces, that only bash's form of a builtin takes.
	bashArguments = map[string]pattern{
		"echo":     newPattern(`^(-n )*-[neE]*[eE][neE]*( |$)`),
		"printf":   newPattern(`^-v|%[-\d.]*[qQ(]|\\[xuUE"?]`),
		"read":     newPattern(`(^| )-r?[adeinNstu]|^(-r)?$`),
		"test":     testArguments,
		"[":        testArguments,
		"set":      newPattern(`(^| )[-+]\w*(o (pipefail|errtrace|functrace|posix|braceexpand)|[BEHPT])`),
		"trap":     newPattern(`^-[lp]| (ERR|DEBUG|RETURN|SIG[A-Z\d]+)( |$)`),
		"kill":     newPattern(`^(-s |-)SIG|^-n `),
		"ulimit":   newPattern(`(^| )-[HS]?[beikquxPRT]`),
		"exec":     newPattern(`^-`),
		"type":     newPattern(`^-`),
		"wait":     newPattern(`^-[nfp]`),
		"unset":    newPattern(`^-n|\[`),
		"jobs":     newPattern(`^-\w*[nrs]`),
		"export":   newPattern(`(^| )-[fn]`),
		"readonly": newPattern(`(^| )-[aAf]`),
		"local":    newPattern(`^-`),
		".":        newPattern(`^\S+ `), // dash ignores arguments after the file
	}
	testArguments    = newPattern(`(^| )(==|-v|-N)( |$)`)
	descriptorNumber = newPattern(`^(\d|-)$`)
	commandName      = newPattern(`[\w.:+-]+`)
)

func isBuiltin(name string) bool {
	return slices.Contains(posixBuiltins, name) || slices.Contains(bashBuiltins, name)
}

// functionVariable is where bash exports a function.
func functionVariable(name string) string { return "BASH_FUNC_" + name + "%%" }

func isFunction(name string) bool { return os.Getenv(functionVariable(name)) != "" }

func checkShell(shell string) error {
	if shell == "" {
		return nil
	}
	if !slices.Contains([]string{"sh", "bash", "dash", "ash", "mksh", "zsh"}, path.Base(shell)) {
		return fmt.Errorf("--shell %s: inputs can be passed safely only to sh, bash, dash, ash, mksh or zsh", shell)
	}
	if _, err := exec.LookPath(shell); err != nil {
		return fmt.Errorf("--shell %s: %w", shell, errors.Unwrap(err))
	}
	return nil
}

// chooseShell returns the shell for a line. One that the user named stands,
// unless it lacks the line's grammar.
func chooseShell(named, source string, file *syntax.File) (string, error) {
	if named != "" && !slices.Contains([]string{"sh", "dash", "ash"}, path.Base(named)) {
		return named, nil
	}
	_, err := parseAs(source, syntax.LangPOSIX)
	feature := ""
	if grammar, ok := errors.AsType[syntax.LangError](err); ok {
		feature = grammar.Feature
	} else if err != nil {
		feature = "syntax"
	}
	if named != "" {
		if feature != "" {
			return "", fmt.Errorf("the line has bash's %s, which %s would misread; leave out --shell", feature, named)
		}
		return named, nil
	}
	feature = cmp.Or(feature, bashFeature(source, file))
	if feature == "" {
		return posixShell, nil
	}
	return bashFor(feature)
}

// shellForUnparsed chooses for a line that our parser rejects. bash reads all
// that sh does, so it is the one less likely to misread it.
func shellForUnparsed(named string) string {
	found, _ := bashFor("")
	return cmp.Or(named, found, posixShell)
}

func bashFor(feature string) (string, error) {
	if _, err := exec.LookPath(bash); err != nil {
		return "", fmt.Errorf("the command needs bash (for %s), and there is none on PATH; install it, or write the line for sh", feature)
	}
	return bash, nil
}

// bashFeature names something in a line that sh's grammar allows, but that only
// bash reads as it was meant. It is empty if there is nothing.
func bashFeature(source string, file *syntax.File) string {
	// Any mention counts, since dash also hides functions from the programs that it starts.
	for _, name := range commandName().FindAllString(source, -1) {
		if isFunction(name) {
			return "the exported function " + name
		}
	}
	for node := range syntax.Preorder(file) {
		if feature := featureOf(node); feature != "" {
			return feature
		}
	}
	return ""
}

func featureOf(node syntax.Node) string {
	switch node := node.(type) {
	case *syntax.TestClause:
		return "[[ ]]"
	case *syntax.ArithmCmd, *syntax.LetClause:
		return "an arithmetic command"
	case *syntax.TimeClause:
		return "time"
	case *syntax.CoprocClause:
		return "coproc"
	case *syntax.ProcSubst:
		return "process substitution"
	case *syntax.FuncDecl:
		return when(node.RsrvWord || node.Name != nil && !syntax.ValidName(node.Name.Value), "this form of function")
	case *syntax.SglQuoted:
		return when(node.Dollar, "$'...'")
	case *syntax.DblQuoted:
		return when(node.Dollar, `$"..."`)
	case *syntax.ArithmExp:
		return when(node.Bracket || hasBashArithmetic(node), "this arithmetic")
	case *syntax.Assign:
		return when(node.Append || node.Index != nil || node.Name != nil && slices.Contains(bashVariables, node.Name.Value), "this assignment")
	case *syntax.ParamExp:
		return when(node.Param != nil && slices.Contains(bashVariables, node.Param.Value), "one of its variables")
	case *syntax.Redirect:
		return when(isBashRedirect(node), "this redirection")
	case *syntax.CaseItem:
		return when(node.Op != syntax.Break || slices.ContainsFunc(node.Patterns, hasBashPattern), "this case")
	case *syntax.WordIter:
		return when(slices.ContainsFunc(node.Items, hasBashPattern), "this pattern")
	case *syntax.DeclClause:
		return builtinFeature(declarationWords(node))
	case *syntax.CallExpr:
		return cmp.Or(when(slices.ContainsFunc(node.Args, hasBashPattern), "this pattern"), builtinFeature(unquoteAll(node.Args)))
	}
	return ""
}

// when returns value if the condition holds, and otherwise its type's zero.
func when[T any](condition bool, value T) T {
	var zero T
	if condition {
		return value
	}
	return zero
}

func builtinFeature(words []string) string {
	words = words[commandStart(words):]
	if len(words) == 0 {
		return ""
	}
	name, arguments := words[0], bashArguments[words[0]]
	own := slices.Contains(bashBuiltins, name) || arguments != nil && arguments.MatchString(strings.Join(words[1:], " "))
	return when(own, "its builtin "+name)
}

func hasBashArithmetic(expansion *syntax.ArithmExp) bool {
	for node := range syntax.Preorder(expansion) {
		switch node := node.(type) {
		case *syntax.BinaryArithm:
			if node.Op == syntax.Pow || node.Op == syntax.Comma {
				return true
			}
		case *syntax.UnaryArithm:
			if node.Op == syntax.Inc || node.Op == syntax.Dec {
				return true
			}
		case *syntax.Lit:
			if strings.Contains(node.Value, "#") || slices.Contains(bashVariables, node.Value) { // 16#ff
				return true
			}
		}
	}
	return false
}

func isBashRedirect(redirect *syntax.Redirect) bool {
	if redirect.N != nil && len(redirect.N.Value) > 1 { // to dash, 10>file is the argument 10
		return true
	}
	target, fixed := unquote(redirect.Word.Parts, false)
	if redirect.Op == syntax.DplOut || redirect.Op == syntax.DplIn {
		return fixed && !descriptorNumber.MatchString(target) // >&file
	}
	// bash also expands a pattern here.
	return strings.HasPrefix(target, "/dev/tcp/") || strings.HasPrefix(target, "/dev/udp/") ||
		hasBashPattern(redirect.Word) || unquotedHas(redirect.Word, "*")
}

// hasBashPattern finds {a,b}, {1..9}, [^a], ~+ and ~-.
func hasBashPattern(word *syntax.Word) bool {
	split := *word // SplitBraces changes its argument
	syntax.SplitBraces(&split)
	braces := slices.ContainsFunc(split.Parts, func(part syntax.WordPart) bool {
		_, ok := part.(*syntax.BraceExp)
		return ok
	})
	return braces || unquotedHas(word, "[^") || unquotedHas(word, "~+") || unquotedHas(word, "~-")
}

func unquotedHas(word *syntax.Word, s string) bool {
	return slices.ContainsFunc(word.Parts, func(part syntax.WordPart) bool {
		literal, ok := part.(*syntax.Lit)
		return ok && strings.Contains(literal.Value, s)
	})
}
