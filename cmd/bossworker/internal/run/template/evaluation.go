package template

import (
	"fmt"
	"path"
	"slices"
	"strings"

	"mvdan.cc/sh/v3/syntax"
)

// An evaluation is a place where quoting cannot keep text from being run.
type evaluation struct {
	problem, safeForm string
	// allowed is what a placeholder that stands there may hold. If it is nil,
	// the command is refused.
	allowed *rule
	// asCode is true where text is read as commands. Elsewhere, only the
	// substitutions in it can run.
	asCode bool
}

var (
	arithmetic     = &evaluation{problem: "would be evaluated as arithmetic", safeForm: "use expr or bc for other numbers", allowed: wholeNumber}
	basedNumber    = &evaluation{problem: arithmetic.problem, safeForm: arithmetic.safeForm, allowed: digitsInBase}
	variableName   = &evaluation{problem: "would be evaluated as a variable's name or attributes, which can run commands", safeForm: `assign it to a plain variable: name={}`}
	builtinOperand = &evaluation{problem: "could be taken by test or printf for a variable's name or a number", safeForm: `quote variables, and use printf '%s'`, allowed: noSubstitution}
	descriptor     = &evaluation{problem: "would be evaluated as a descriptor or a delimiter", safeForm: `redirect to a file: > {} 2>&1`}
	quotedDocument = &evaluation{problem: "is in a quoted here-document, where nothing is expanded", safeForm: `leave the delimiter unquoted: <<EOF`}
	evalBuiltin    = &evaluation{problem: "would be run as code by eval, trap or the like", safeForm: `put it in a variable: f={}; eval 'echo "$f"'`, asCode: true}
	nestedShell    = &evaluation{problem: "would be run as code by the nested shell", safeForm: `pass it as an argument: sh -c 'echo "$1"' sh {}`, asCode: true}
	writtenScript  = &evaluation{problem: "would be written into a script that the line then runs", safeForm: "pass it to the script as an argument", allowed: plainText, asCode: true}
	generatedCode  = &evaluation{problem: "could become part of the text that the line gives to a shell", safeForm: "pass it to that shell as an argument", allowed: plainText, asCode: true}
	storedCommand  = &evaluation{problem: "could be run as code by a command that the line keeps in a variable", safeForm: "write that command out", allowed: plainText, asCode: true}
	joinedLine     = &evaluation{problem: "would be put into a shell line by the program", safeForm: "pass it in a variable of the environment", allowed: plainText, asCode: true}
	remoteShell    = &evaluation{problem: "would be evaluated by the remote shell", safeForm: `send it as data: printf %s {} | ssh HOST 'ls -- "$(cat)"'`, allowed: plainText, asCode: true}
	sshOption      = &evaluation{problem: "would be taken by ssh for an option, and some of those run commands", safeForm: "write the options in the command", allowed: notOption}
)

func (e *evaluation) refuse(p *placeholder) error {
	return fmt.Errorf("%s %s; %s", p.source, e.problem, e.safeForm)
}

// Assigning to these variables evaluates the value, at once or later.
var (
	integerVariables = []string{"RANDOM", "SRANDOM", "SECONDS", "OPTIND", "HISTCMD"}
	codeVariables    = []string{"PS4", "BASH_ENV", "PROMPT_COMMAND"}
)

// evaluatedBy looks at the syntax round the last node of path, up to its own
// command: in $(( $(wc -l < {}) + 1 )), the input is only a file's name.
func evaluatedBy(path []syntax.Node) *evaluation {
	for i := len(path) - 2; i >= 0; i-- {
		if _, ok := path[i].(*syntax.Stmt); ok {
			break
		}
		if e := evaluates(path[i], path[i+1]); e != nil {
			return e
		}
	}
	return nil
}

func evaluates(parent, child syntax.Node) *evaluation {
	switch node := parent.(type) {
	case *syntax.ArithmExp, *syntax.ArithmCmd, *syntax.LetClause, *syntax.CStyleLoop:
		return arithmetic
	case *syntax.ParamExp:
		return when(child == node.Index || node.Slice != nil && (child == node.Slice.Offset || child == node.Slice.Length), arithmetic)
	case *syntax.ArrayElem:
		return when(child == node.Index, arithmetic)
	case *syntax.Assign:
		return evaluatesAssigned(node, child)
	case *syntax.BinaryTest:
		numeric := []syntax.BinTestOperator{syntax.TsEql, syntax.TsNeq, syntax.TsLeq, syntax.TsGeq, syntax.TsLss, syntax.TsGtr}
		return when(slices.Contains(numeric, node.Op), arithmetic)
	case *syntax.UnaryTest:
		return when(node.Op == syntax.TsVarSet || node.Op == syntax.TsRefVar, variableName)
	case *syntax.DeclClause:
		if declares(node, "iEF") {
			return arithmetic
		}
		assign, _ := child.(*syntax.Assign)
		compound := assign != nil && assign.Array != nil // a=(...) is parsed before it is expanded
		return when(declares(node, "n") || node.Variant.Value == "nameref" || declares(node, "aA") && !compound, variableName)
	case *syntax.RepeatClause:
		return when(child == node.Count, arithmetic)
	case *syntax.Redirect:
		if child == node.Hdoc {
			delimiter := node.Word.Lit()
			return when(delimiter == "" || strings.Contains(delimiter, `\`), quotedDocument)
		}
		return when(slices.Contains([]syntax.RedirOperator{syntax.DplIn, syntax.DplOut, syntax.Hdoc, syntax.DashHdoc}, node.Op), descriptor)
	}
	return nil
}

func evaluatesAssigned(assign *syntax.Assign, child syntax.Node) *evaluation {
	switch {
	case child == assign.Index:
		return arithmetic
	case child != assign.Value:
		return nil
	case assign.Naked || assign.Name == nil:
		return variableName
	case slices.Contains(integerVariables, assign.Name.Value):
		return arithmetic
	}
	return when(slices.Contains(codeVariables, assign.Name.Value), evalBuiltin)
}

// evaluatesValue returns how an expansion evaluates its own variable's value.
func evaluatesValue(parameter *syntax.ParamExp) *evaluation {
	prompt := parameter.Exp != nil && parameter.Exp.Op == syntax.OtherParamOps && parameter.Exp.Word.Lit() == "P"
	zshFlags := parameter.Flags != nil && strings.ContainsAny(parameter.Flags.Value, "eP%~#") || parameter.GlobSubst != 0
	if prompt || zshFlags {
		return evalBuiltin
	}
	listsKeys := parameter.Names != 0 || parameter.Index != nil && isWholeArray(parameter.Index)
	return when(parameter.Excl && !listsKeys, variableName)
}

func isWholeArray(index syntax.ArithmExpr) bool {
	word, ok := index.(*syntax.Word)
	return ok && (word.Lit() == "@" || word.Lit() == "*")
}

func declares(declaration *syntax.DeclClause, letters string) bool {
	return slices.ContainsFunc(declarationWords(declaration), func(word string) bool { return isOption(word, letters) })
}

// isOption reports whether word is a cluster of short options with one of letters.
func isOption(word, letters string) bool {
	return strings.HasPrefix(word, "-") && !strings.HasPrefix(word, "--") && strings.ContainsAny(word, letters)
}

func isShell(word string) bool {
	switch path.Base(word) {
	case "sh", "bash", "dash", "ash", "ksh", "mksh", "zsh", "fish", "csh", "tcsh", "$SHELL", "$BASH", "$0":
		return true
	}
	return false
}
