package template

import (
	"cmp"
	"path"
	"slices"
	"strings"

	"mvdan.cc/sh/v3/syntax"
)

// This file finds text that one command prints, and another runs.

var (
	// wrappers start the command in their arguments, and give it their stdin.
	wrappers = strings.Fields(`sudo doas env exec command time nice ionice taskset nohup setsid stdbuf timeout flock
		chroot nsenter unshare busybox docker podman kubectl`)
	// echoers print their arguments as they are.
	echoers = strings.Fields("echo printf yes")
	// fileReaders print what their arguments name, and never the arguments.
	fileReaders = strings.Fields("cat tac zcat bzcat xzcat zstdcat gunzip gzip xz zstd gpg curl wget cd")
	// A process substitution has no literal text, and so shows as an empty word.
	streamNames = []string{"", "/dev/stdin", "/dev/fd/0", "/proc/self/fd/0"}
)

// A stream carries what the commands in from print to those in to.
type stream struct{ from, to syntax.Node }

// streamsOf returns a statement's pipe, its input redirections and its process substitutions.
func streamsOf(stmt *syntax.Stmt) (streams []stream) {
	if stmt.Cmd == nil {
		return nil
	}
	if pipe := pipeOf(stmt); pipe != nil {
		streams = append(streams, stream{pipe.X, pipe.Y})
	}
	words := slices.Clone(newCall(stmt.Cmd).args)
	for _, redirect := range stmt.Redirs {
		if redirect.Hdoc != nil || redirect.Op == syntax.WordHdoc || redirect.Op == syntax.RdrIn {
			streams = append(streams, stream{redirect, stmt.Cmd})
		} else {
			words = append(words, redirect.Word)
		}
	}
	for _, word := range words {
		substitution, ok := word.Parts[0].(*syntax.ProcSubst)
		if ok && substitution.Op == syntax.CmdOut {
			streams = append(streams, stream{stmt.Cmd, substitution})
		} else if ok {
			streams = append(streams, stream{substitution, stmt.Cmd})
		}
	}
	return streams
}

// pipeOf returns nil unless the statement is a pipeline.
func pipeOf(stmt *syntax.Stmt) *syntax.BinaryCmd {
	pipe, ok := stmt.Cmd.(*syntax.BinaryCmd)
	return when(ok && (pipe.Op == syntax.Pipe || pipe.Op == syntax.PipeAll), pipe)
}

// stdinEvaluation returns how a command evaluates its stdin, or nil.
func stdinEvaluation(c call) *evaluation {
	for i, word := range c.words {
		name, args := path.Base(word), c.from(i+1)
		switch {
		case word == "source" || word == "." && i == 0:
			return when(len(args.words) > 0 && slices.Contains(streamNames, args.words[0]), evalBuiltin)
		case name == "ssh":
			_, _, command := splitSSH(args)
			return when(len(command.args) == 0 || stdinEvaluation(command) != nil, remoteShell)
		case name == "xargs":
			return when(pastesIntoScript(args), nestedShell)
		case isShell(word):
			_, stdin := shellScript(args)
			return when(stdin, nestedShell)
		case name == "su", name == "runuser":
			return when(len(programUses(name, args, i == 0)) == 0, generatedCode)
		case name == "at", name == "batch", name == "crontab":
			return generatedCode
		case !slices.Contains(wrappers, path.Base(c.words[0])):
			return nil // in "grep bash", the shell's name is only an argument
		}
	}
	return nil
}

// anyStdinEvaluation is stdinEvaluation for all the commands in node, which may call
// the given functions.
func anyStdinEvaluation(node syntax.Node, functions map[string]*evaluation) *evaluation {
	for node := range syntax.Preorder(node) {
		simple, ok := node.(*syntax.CallExpr)
		if !ok || len(simple.Args) == 0 {
			continue
		}
		c := newCall(simple)
		if e := cmp.Or(stdinEvaluation(c), functions[c.words[0]]); e != nil {
			return e
		}
	}
	return nil
}

// functionsThatRunStdin returns how each function of the scripts may evaluate its stdin.
func functionsThatRunStdin(scripts []*syntax.File) map[string]*evaluation {
	functions := map[string]*evaluation{}
	for known := -1; known != len(functions); { // one may call another that is declared later
		known = len(functions)
		for node := range allNodes(scripts) {
			function, ok := node.(*syntax.FuncDecl)
			if ok && function.Name != nil && anyStdinEvaluation(function.Body, functions) != nil {
				functions[function.Name.Value] = generatedCode
			}
		}
	}
	return functions
}

// streamedCode returns the text that a statement prints for a command that evaluates it.
func streamedCode(stmt *syntax.Stmt, functions map[string]*evaluation) (uses []use) {
	for _, s := range streamsOf(stmt) {
		if e := anyStdinEvaluation(s.to, functions); e != nil {
			uses = append(uses, printedBy(s.from, e)...)
		}
	}
	return uses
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

// printedBy returns the words that the commands in node print, or may, for another
// that evaluates them as e.
func printedBy(node syntax.Node, e *evaluation) (uses []use) {
	for node := range syntax.Preorder(node) {
		switch node := node.(type) {
		case *syntax.CallExpr:
			c := newCall(node)
			if len(c.args) == 0 {
				continue
			}
			name := path.Base(c.words[commandStart(c.words)])
			if slices.Contains(echoers, name) {
				uses = append(uses, c.usedAs(e)...)
			} else if !slices.Contains(fileReaders, name) {
				uses = append(uses, c.from(1).usedAs(generatedCode)...)
			}
		case *syntax.Redirect:
			if node.Hdoc != nil {
				uses = append(uses, use{node.Hdoc, e})
			} else if node.Op == syntax.WordHdoc {
				uses = append(uses, use{node.Word, e})
			}
		}
	}
	return uses
}
