package template

import (
	"os/exec"
	"path"
	"slices"
	"strings"

	"mvdan.cc/sh/v3/syntax"
)

// The echo of dash, mksh and zsh reads backslashes as escapes, and would print
// C:\temp with a tab. A job whose input has a backslash gets this echo instead,
// which also covers an input that comes by way of a variable or a command.
const textEcho = `echo() { local IFS=' '; if [ "${1-}" = -n ]; then shift; printf %s "$*"; else printf '%s\n' "$*"; fi; }; `

func (t *Template) needsTextEcho(rows [][]string) bool {
	return t.ownEcho && slices.ContainsFunc(rows, func(row []string) bool {
		return slices.ContainsFunc(row, func(cell string) bool { return strings.Contains(cell, `\`) })
	})
}

// protectFromEcho keeps echo from reading escapes in inputs. A line that gives echo
// escapes or options of its own keeps the shell's echo, and the backslashes in its
// inputs are doubled.
func (l *line) protectFromEcho() {
	if path.Base(l.template.shell) == bash {
		return
	}
	var arguments []*syntax.Word
	found, needsShellEcho := false, false
	for node := range syntax.Preorder(l.file) {
		call, ok := node.(*syntax.CallExpr)
		if !ok {
			continue
		}
		words := unquoteAll(call.Args)
		start := commandStart(words)
		if start == len(words) || words[start] != "echo" {
			continue
		}
		if words[0] == "command" && path.Base(l.template.shell) == "zsh" { // which then runs /bin/echo
			continue
		}
		found = true
		hasOptions := builtinFeature(words) != ""
		hasEscapes := slices.ContainsFunc(words, func(word string) bool { return strings.Contains(word, `\`) })
		needsShellEcho = needsShellEcho || hasOptions || hasEscapes || start > 0 // "command" passes over functions
		if !hasOptions {
			arguments = append(arguments, call.Args...)
		}
	}
	l.template.ownEcho = found && !needsShellEcho
	if !needsShellEcho || !echoReadsEscapes(l.template.shell) {
		return
	}
	for _, word := range unquoteAll(arguments) {
		for _, p := range l.template.inputsIn(word) {
			at := l.places[p]
			at.quoting.doubleBackslashes = true
			l.places[p] = at
		}
	}
}

// echoReadsEscapes asks the shell, since /bin/sh may be any of several.
func echoReadsEscapes(shell string) bool {
	printed, err := exec.Command(shell, "-c", `echo '\t'`).Output()
	return err == nil && string(printed) == "\t\n"
}
