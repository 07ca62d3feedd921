package template

import (
	"path"
	"slices"
	"strings"

	"mvdan.cc/sh/v3/syntax"
)

// This file knows which arguments the builtins, and the programs that start a
// shell, evaluate.

// A use is a word that a command evaluates.
type use struct {
	word       *syntax.Word
	evaluation *evaluation
}

// A call is a simple command. Its words are the literal text of its arguments.
type call struct {
	args  []*syntax.Word
	words []string
}

func newCall(command syntax.Command) call {
	simple, ok := command.(*syntax.CallExpr)
	if !ok {
		return call{}
	}
	return call{simple.Args, unquoteAll(simple.Args)}
}

// from returns the call without its first n words.
func (c call) from(n int) call {
	n = min(n, len(c.args))
	return call{c.args[n:], c.words[n:]}
}

// first returns the call with only its first word, if it has any.
func (c call) first() call {
	n := min(1, len(c.args))
	return call{c.args[:n], c.words[:n]}
}

// valueOf returns the word that holds the value of the first such option.
func (c call) valueOf(isFlag func(string) bool) call {
	for i, word := range c.words {
		if flag, _, ok := strings.Cut(word, "="); ok && isFlag(flag) {
			return c.from(i).first()
		}
		if isFlag(word) {
			return c.from(i + 1).first()
		}
	}
	return call{}
}

func (c call) usedAs(e *evaluation) []use {
	uses := make([]use, len(c.args))
	for i, arg := range c.args {
		uses[i] = use{arg, e}
	}
	return uses
}

// commandStart returns how many words, such as "command -p", precede a builtin's name.
func commandStart(words []string) int {
	start := 0
	for start < len(words)-1 && (words[start] == "command" || words[start] == "builtin" || strings.HasPrefix(words[start], "-")) {
		start++
	}
	return start
}

// evaluatedWords returns the arguments that a statement's command evaluates.
func evaluatedWords(stmt *syntax.Stmt, shell string) []use {
	c := newCall(stmt.Cmd)
	if len(c.args) == 0 {
		return nil
	}
	uses := builtinUses(c.from(commandStart(c.words)), shell)
	// Any word may name a program, since env, sudo, timeout, xargs, find and
	// docker all start what follows them.
	for i, word := range c.words {
		if i == 0 || c.words[i-1] != "-e" || c.words[0] != "rsync" {
			uses = append(uses, programUses(path.Base(word), c.from(i+1), i == 0)...)
		}
	}
	return uses
}

var numericFormat = newPattern(`%[-+ #\d.]*[*diouxXeEfgG]`)

func builtinUses(c call, shell string) []use {
	args := c.from(1)
	numbersEvaluated := path.Base(shell) == "zsh" || path.Base(shell) == "mksh"
	switch c.words[0] {
	case "eval", "trap", "alias", "compgen":
		return args.usedAs(evalBuiltin)
	case "integer", "float":
		return when(numbersEvaluated, args.usedAs(arithmetic))
	case "let":
		return args.usedAs(arithmetic)
	case "mapfile", "readarray":
		return append(args.valueOf(func(word string) bool { return isOption(word, "C") }).usedAs(evalBuiltin), args.usedAs(variableName)...)
	case "read", "unset", "declare", "typeset", "local", "readonly", "export":
		return args.usedAs(variableName)
	case "wait":
		return args.usedAs(builtinOperand)
	case "exit", "return", "shift", "break", "continue", "ulimit":
		return when(numbersEvaluated, args.usedAs(arithmetic))
	case "printf":
		uses := args.valueOf(isVariableOption).usedAs(variableName)
		if numbersEvaluated && (slices.ContainsFunc(args.words, numericFormat.MatchString) || len(args.args) > 1 && varies(args.args[0])) {
			return append(uses, args.usedAs(builtinOperand)...)
		}
		if len(args.args) > 0 && mayBeOption(args.args[0]) && (len(args.args) > 1 || splits(args.args[0])) {
			return append(uses, args.usedAs(builtinOperand)...)
		}
		return uses
	case "test", "[":
		return append(args.valueOf(isVariableOption).usedAs(variableName), when(numbersEvaluated || mayTestVariable(args), args.usedAs(builtinOperand))...)
	}
	return nil
}

func isVariableOption(word string) bool { return word == "-v" }

// mayTestVariable reports whether inputs could supply both a -v and its operand.
func mayTestVariable(args call) bool {
	for i, arg := range args.args {
		if splits(arg) || i > 0 && mayBeOption(args.args[i-1]) && varies(arg) {
			return true
		}
	}
	return false
}

// varies reports whether a word has a placeholder or an expansion.
func varies(word *syntax.Word) bool {
	for node := range syntax.Preorder(word) {
		switch node.(type) {
		case *syntax.ParamExp, *syntax.CmdSubst:
			return true
		}
	}
	text, _ := unquote(word.Parts, false)
	return strings.Contains(text, tokenOpen)
}

func mayBeOption(word *syntax.Word) bool {
	text, _ := unquote(word.Parts, false)
	return varies(word) && (text == "" || strings.ContainsAny(text[:1], "-$") || strings.HasPrefix(text, tokenOpen))
}

// splits reports whether a word may become several.
func splits(word *syntax.Word) bool {
	text, _ := unquote(word.Parts, false)
	return strings.Contains(text, tokenOpen+severalValues) || strings.Contains(text, "$@") ||
		slices.ContainsFunc(word.Parts, func(part syntax.WordPart) bool {
			switch part.(type) {
			case *syntax.ParamExp, *syntax.CmdSubst:
				return true
			}
			return false
		})
}

// startsShell reports whether a program gives some of its arguments to a shell.
func startsShell(word string) bool {
	return isShell(word) || slices.Contains([]string{"ssh", "su", "runuser", "flock", "script", "watch", "parallel", "bossworker"}, path.Base(word))
}

// programUses is for the arguments after a program's name. Unless the name is the
// command's first word, it may be a mere argument, as in "npm run watch".
func programUses(name string, args call, first bool) []use {
	switch {
	case isShell(name):
		script, _ := shellScript(args)
		return script.usedAs(nestedShell)
	case name == "su", name == "runuser", name == "flock", name == "script":
		return args.valueOf(func(word string) bool {
			return word == "--command" || isOption(word, "c") && strings.HasSuffix(word, "c")
		}).usedAs(nestedShell)
	case name == "env" && first:
		return when(len(args.words) > 0 && (isOption(args.words[0], "S") || strings.HasPrefix(args.words[0], "--split")), args.usedAs(joinedLine))
	case name == "watch" && first:
		return args.usedAs(joinedLine)
	case name == "parallel" && first:
		end := slices.IndexFunc(args.words, func(word string) bool { return strings.HasPrefix(word, ":::") })
		uses := args.usedAs(joinedLine)
		if end >= 0 {
			return uses[:end]
		}
		return uses
	case name == "ssh":
		return sshUses(args)
	}
	return nil
}

// shellScript returns the script among a shell's arguments, or says that the
// shell will read one from stdin.
func shellScript(args call) (script call, stdin bool) {
	inline := false
	for i := 0; i < len(args.words); i++ {
		word := args.words[i]
		if !strings.HasPrefix(word, "-") && !strings.HasPrefix(word, "+") {
			if inline {
				return args.from(i).first(), false
			}
			return call{}, stdin || slices.Contains(streamNames, word)
		}
		inline = inline || isOption(word, "c")
		stdin = stdin || isOption(word, "s")
		if isOption("-"+word[1:], "oO") || word == "--rcfile" || word == "--init-file" {
			i++ // it has a value
		}
	}
	return call{}, !inline
}

// splitSSH divides the arguments of ssh, which takes options both before and
// after the destination.
func splitSSH(args call) (options []*syntax.Word, destination, command call) {
	const takeValues = "BbcDEeFIiJLlmOoPpQRSWw"
	for len(args.words) > 0 {
		word, n := args.words[0], 1
		switch {
		case strings.HasPrefix(word, "-"):
			if strings.IndexAny(word, takeValues) == len(word)-1 {
				n = min(2, len(args.words))
			}
			if isOption(word, "oJ") { // ProxyCommand and its like
				options = append(options, args.args[:n]...)
			}
		case destination.args == nil:
			destination = args.first()
		default:
			return options, destination, args
		}
		args = args.from(n)
	}
	return options, destination, call{}
}

func sshUses(args call) []use {
	options, destination, command := splitSSH(args)
	uses := call{args: options}.usedAs(remoteShell)
	for _, word := range []call{destination, command.first()} {
		if len(word.args) > 0 && mayBeOption(word.args[0]) {
			uses = append(uses, word.usedAs(sshOption)...)
		}
	}
	if len(destination.args) > 0 && splits(destination.args[0]) { // its later values are the command
		uses = append(uses, destination.usedAs(remoteShell)...)
	}
	// A placeholder that is the whole remote command is plainly meant to run.
	if len(command.args) == 1 && onlyToken.MatchString(command.words[0]) && !splits(command.args[0]) {
		return uses
	}
	return append(uses, command.usedAs(remoteShell)...)
}

var onlyToken = newPattern(`^` + tokenPattern + `$`)
