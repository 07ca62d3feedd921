package template

import (
	"cmp"
	"path"
	"slices"
	"strings"

	"mvdan.cc/sh/v3/syntax"
)

// This file finds text that one command prints, and another runs.

// stdinEvaluation returns how a command evaluates its stdin, or nil.
func stdinEvaluation(c call) *evaluation {
	for i, word := range c.words {
		args := c.from(i + 1)
		switch {
		case word == "source" || word == "." && i == 0:
			return when(len(args.words) > 0 && (args.words[0] == "" || args.words[0] == "/dev/stdin"), evalBuiltin)
		case path.Base(word) == "ssh":
			_, _, command := splitSSH(args)
			return when(len(command.args) == 0 || stdinEvaluation(command) != nil, remoteShell)
		case word == "xargs":
			return when(pastesIntoScript(args), nestedShell)
		case isShell(word):
			_, stdin := shellScript(args)
			return when(stdin, nestedShell)
		case !slices.Contains([]string{"sudo", "doas", "env", "exec", "command", "nice", "nohup", "timeout", "docker", "kubectl"}, c.words[0]):
			return nil // in "grep bash", the shell's name is only an argument
		}
	}
	return nil
}

// anyStdinEvaluation is stdinEvaluation for all the commands in a statement.
func anyStdinEvaluation(stmt *syntax.Stmt) *evaluation {
	for node := range syntax.Preorder(stmt) {
		if simple, ok := node.(*syntax.CallExpr); ok {
			if e := stdinEvaluation(newCall(simple)); e != nil {
				return e
			}
		}
	}
	return nil
}

// pastesIntoScript reports whether xargs, with these arguments, makes its stdin
// part of a shell's script.
func pastesIntoScript(args call) bool {
	replace := ""
	for i, word := range args.words {
		if value, ok := strings.CutPrefix(word, "-I"); ok {
			replace = cmp.Or(value, strings.Join(args.from(i+1).first().words, ""))
		}
		if !isShell(word) {
			continue
		}
		script, stdin := shellScript(args.from(i + 1))
		if len(script.words) > 0 {
			return replace != "" && strings.Contains(script.words[0], replace)
		}
		return !stdin && isOption(args.words[len(args.words)-1], "c")
	}
	return false
}

// writtenScripts returns the text that scripts print into a file which they also run.
func writtenScripts(scripts []*syntax.File) (uses []use) {
	run := map[string]bool{}
	for node := range allNodes(scripts) {
		simple, ok := node.(*syntax.CallExpr)
		if !ok || len(simple.Args) == 0 {
			continue
		}
		words := unquoteAll(simple.Args)
		if len(words) > 1 && (isShell(words[0]) || words[0] == "." || words[0] == "source") {
			run[path.Clean(words[1])] = true
		} else if strings.Contains(words[0], "/") {
			run[path.Clean(words[0])] = true
		}
	}
	for node := range allNodes(scripts) {
		stmt, ok := node.(*syntax.Stmt)
		if !ok {
			continue
		}
		for _, redirect := range stmt.Redirs {
			target, _ := unquote(redirect.Word.Parts, false)
			if (redirect.Op == syntax.RdrOut || redirect.Op == syntax.AppOut) && run[path.Clean(target)] {
				uses = append(uses, printedBy(stmt, writtenScript)...)
			}
		}
	}
	return uses
}

// fedBy returns the text that a redirection gives to a command that evaluates it as e.
func fedBy(redirect *syntax.Redirect, e *evaluation) []use {
	switch {
	case redirect.Hdoc != nil:
		return []use{{redirect.Hdoc, e}}
	case redirect.Op == syntax.WordHdoc:
		return []use{{redirect.Word, e}}
	}
	return substitutedInto(redirect.Word, e)
}

// substitutedInto is printedBy for a word that is <(...).
func substitutedInto(word *syntax.Word, e *evaluation) []use {
	if substitution, ok := word.Parts[0].(*syntax.ProcSubst); ok {
		return printedBy(substitution, e)
	}
	return nil
}

// printedBy returns the text that the commands in node print, for another that
// evaluates it as e, which may be nil.
func printedBy(node syntax.Node, e *evaluation) (uses []use) {
	if e == nil {
		return nil
	}
	for node := range syntax.Preorder(node) {
		switch node := node.(type) {
		case *syntax.CallExpr:
			c := newCall(node)
			if len(c.args) > 0 && slices.Contains([]string{"echo", "printf", "yes"}, path.Base(c.words[commandStart(c.words)])) {
				uses = append(uses, c.usedAs(e)...)
			}
		case *syntax.Redirect:
			uses = append(uses, fedBy(node, e)...)
		}
	}
	return uses
}
