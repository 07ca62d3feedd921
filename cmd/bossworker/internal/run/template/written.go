package template

import (
	"path"
	"slices"
	"strings"

	"mvdan.cc/sh/v3/syntax"
)

// This file finds text that a line writes into a file which it also runs.

// writtenScripts returns the words that the scripts print into such files.
func (s *search) writtenScripts(scripts []*syntax.File) (uses []use) {
	// Each placeholder has a token of its own, so names are compared as they were typed.
	spelling := func(name string) string { return path.Clean(s.template.withPlaceholders(name)) }
	run := map[string]bool{}
	for stmt := range allStatements(scripts) {
		for _, name := range s.filesRun(stmt) {
			run[spelling(name)] = true
		}
	}
	delete(run, spelling("")) // a word that has no literal text
	for stmt := range allStatements(scripts) {
		if slices.ContainsFunc(filesWritten(stmt), func(name string) bool { return run[spelling(name)] }) {
			uses = append(uses, printedBy(stmt, writtenScript)...)
		}
	}
	return uses
}

// filesRun returns the words of a statement that may name a file whose text is evaluated.
func (s *search) filesRun(stmt *syntax.Stmt) (names []string) {
	words := newCall(stmt.Cmd).words
	for i, word := range words {
		isCommand := i == 0 || slices.Contains(wrappers, path.Base(words[0]))
		if isCommand && (isShell(word) || word == "." || word == "source") {
			names = append(names, firstOperand(words[i+1:]))
		} else if isCommand && strings.Contains(word, "/") {
			names = append(names, word)
		}
	}
	for _, stream := range streamsOf(stmt) {
		if anyStdinEvaluation(stream.to, s.functions) != nil {
			names = append(names, filesRead(stream.from)...)
		}
	}
	for _, u := range evaluatedWords(stmt, s.template.Shell) {
		if u.evaluation.asCode { // as in: eval "$(cat file)"
			names = append(names, filesRead(u.word)...)
		}
	}
	return names
}

// firstOperand skips a shell's options. It returns "" if no word follows them.
func firstOperand(words []string) string {
	for i, word := range words {
		if !strings.HasPrefix(word, "-") && (i == 0 || !isOption(words[i-1], "oO")) {
			return word
		}
	}
	return ""
}

// filesRead returns the arguments and the input files of the commands in node.
func filesRead(node syntax.Node) (names []string) {
	for node := range syntax.Preorder(node) {
		switch node := node.(type) {
		case *syntax.CallExpr:
			names = append(names, newCall(node).from(1).words...)
		case *syntax.Redirect:
			if node.Op == syntax.RdrIn {
				names = append(names, unquoteAll([]*syntax.Word{node.Word})...)
			}
		}
	}
	return names
}

// filesWritten returns the files that get what a statement prints.
func filesWritten(stmt *syntax.Stmt) (names []string) {
	outputs := []syntax.RedirOperator{syntax.RdrOut, syntax.AppOut, syntax.RdrClob, syntax.RdrAll, syntax.AppAll}
	for _, redirect := range stmt.Redirs {
		if slices.Contains(outputs, redirect.Op) {
			names = append(names, unquoteAll([]*syntax.Word{redirect.Word})...)
		}
	}
	words := newCall(stmt.Cmd).words
	if tee := slices.Index(words, "tee"); tee >= 0 {
		names = append(names, words[tee+1:]...)
	}
	if pipe := pipeOf(stmt); pipe != nil {
		names = append(names, filesWritten(pipe.Y)...)
	}
	return names
}
