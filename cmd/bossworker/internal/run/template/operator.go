package template

import (
	"fmt"
	"os"
	"os/exec"
	"path"
	"slices"
	"strconv"
	"strings"

	"github.com/bossworker/bossworker/cmd/bossworker/internal/text"
)

// GNU parallel joins a command's words and gives them to a shell, so its users
// write: rm {} '&&' touch keep. Our words meet no shell, and rm would get "keep".
// This file tells such words from those that a program wants, as in: cut -d '|'.

const (
	tokenPattern = tokenOpen + severalValues + `?\d+` + tokenClose
	namePattern  = `(?:[\w./~$+,:@%-]|` + tokenPattern + `)`
)

var (
	// operatorWord finds an operator that begins a word, or follows a name in it.
	operatorWord    = newPattern(`(?s)^(` + namePattern + `*?) *(&&|\|\||\|&|&>>?|\d?>[>&|]?|<<<|\d?<|[|;&]) *(.*)$`)
	fileName        = newPattern(`^` + namePattern + `+$`)
	interpreterName = newPattern(`^(perl|python|ruby|node)[\d.]*$`)
	assignment      = newPattern(`^([A-Za-z_]\w*)=`)
	// These three have an expansion, or quotes, that a shell would have removed.
	substitutionWord = newPattern(`^"?` + namePattern + `*(\$\(|` + "`" + `).*[)` + "`" + `]` + namePattern + `*"?$`)
	variableWord     = newPattern(`^"?` + namePattern + `*?\$\{?([A-Z_a-z]\w+)\}?` + namePattern + `*"?$`)
	quotedWord       = newPattern(`^["']` + namePattern + `*` + tokenPattern + namePattern + `*["']$`)
)

// separatorOptions are the options whose value is often an operator's character.
var separatorOptions = map[string]string{
	"awk": "-F", "gawk": "-F", "mawk": "-F", "cut": "-d", "paste": "-d", "sort": "-t", "join": "-t", "column": "-s", "seq": "-s",
}

// textOperands is how many of a program's first operands are text, not files.
var textOperands = map[string]int{
	"grep": 1, "egrep": 1, "fgrep": 1, "zgrep": 1, "rg": 1, "ag": 1, "printf": 1, "tr": 2,
	"sed": 1, "awk": 1, "gawk": 1, "mawk": 1, "jq": 1,
}

func takesText(program string) bool { return program == "echo" || textOperands[program] > 0 }

// refuseShellSyntax refuses words that make sense only to a shell.
func (t *Template) refuseShellSyntax(words []string) error {
	for i, word := range words {
		if !meantForShell(words, i) {
			continue
		}
		line := text.Quote(text.Clip(strings.Join(t.Words, " "), 300))
		return fmt.Errorf("several command words meet no shell, so %s would be passed as it is; "+
			"for a shell line, make the command one word: %s; to pass it as an argument, add --pass-operators",
			text.Quote(text.Clip(t.withPlaceholders(word), 80)), line)
	}
	return nil
}

func meantForShell(words []string, i int) bool {
	word, earlier := words[i], words[:i]
	if i == 0 {
		_, err := exec.LookPath(word)
		return err != nil && (assignment.MatchString(word) || strings.ContainsAny(word, " ;|&<>") && !strings.Contains(word, tokenOpen))
	}
	if quotedTwice(earlier, word) {
		return true
	}
	if isOperand(earlier) {
		return false
	}
	// After these, a word may well be a script.
	script := slices.ContainsFunc(earlier, startsShell) || slices.Contains([]string{"-c", "-e"}, earlier[i-1])
	match := operatorWord().FindStringSubmatch(word)
	switch {
	case match != nil && match[1]+match[3] == "":
		return actsAsOperator(earlier, word, words[i+1:])
	case script:
		return false
	case match != nil && holdsOperator(match[1], match[2], match[3], words[i+1:]):
		return true
	}
	return !takesText(path.Base(words[0])) && needsExpansion(word, earlier[i-1])
}

// quotedTwice finds a program that still has its quotes, as in perl -e "'print 1'".
// That is a string constant, which does nothing and succeeds.
func quotedTwice(earlier []string, word string) bool {
	inner, opens := strings.CutPrefix(word, "'")
	inner, closes := strings.CutSuffix(inner, "'")
	if !opens || !closes || strings.Contains(inner, "'") || len(earlier) < 2 {
		return false
	}
	return interpreterName.MatchString(path.Base(earlier[0])) && isOption(earlier[len(earlier)-1], "ceE")
}

// isOperand reports whether the word after earlier is a pattern, a format or a
// separator, which can be any text.
func isOperand(earlier []string) bool {
	previous := earlier[len(earlier)-1]
	if strings.HasPrefix(previous, "--") && (strings.Contains(previous, "delim") || strings.Contains(previous, "sep")) {
		return !strings.Contains(previous, "=")
	}
	operands := 0
	for _, word := range slices.Backward(earlier) {
		program := path.Base(word)
		if separatorOptions[program] == previous && previous != "" || textOperands[program] > 0 && previous == "-e" {
			return true
		}
		if operands < textOperands[program] {
			return true
		}
		// A number is likely an option's value, as in grep -A 1.
		if _, err := strconv.Atoi(word); err != nil && !strings.HasPrefix(word, "-") {
			operands++
		}
	}
	return false
}

// actsAsOperator judges a word that is nothing but an operator.
func actsAsOperator(earlier []string, operator string, later []string) bool {
	if operator == ";" && endsExec(earlier) {
		return false
	}
	if len(later) == 0 {
		return operator == ";" || operator == "&" // with any other, the line would not parse
	}
	next, single := later[0], len(operator) == 1
	_, notNumber := strconv.Atoi(next)
	switch program := path.Base(earlier[0]); {
	case strings.HasPrefix(next, "-") && notNumber != nil: // neither a command nor a file
		return false
	case program == "expr" && single && operator != ";":
		return notNumber != nil && !onlyToken.MatchString(next)
	case program == "test", program == "[":
		return operator != "<" && operator != ">"
	case single && !strings.ContainsAny(operator, "<>") && strings.HasPrefix(earlier[len(earlier)-1], "-"):
		return isCommand(next) // ls -l '|' wc, but not tool -d '|' file
	}
	return true
}

// endsExec reports whether a ";" after these words would end an -exec of find.
func endsExec(earlier []string) bool {
	for _, word := range slices.Backward(earlier) {
		if slices.Contains([]string{"-exec", "-execdir", "-ok", "-okdir", "--exec"}, word) {
			return true
		}
		if word == ";" {
			break
		}
	}
	return false
}

// holdsOperator judges a word with an operator inside, such as '>out' or '{};'.
func holdsOperator(before, operator, after string, later []string) bool {
	ownName := before == "" || strings.Contains(before, tokenOpen)
	if strings.ContainsAny(operator, "<>") {
		_, notNumber := strconv.ParseFloat(after, 64)
		comparison := notNumber == nil && !strings.HasSuffix(operator, "&") // as in '>100'
		target, _, _ := strings.Cut(after, " ")
		return ownName && fileName.MatchString(target) && !comparison && !strings.HasSuffix(before, "-")
	}
	if after == "" {
		return len(later) > 0 && isCommand(later[0])
	}
	name, _, _ := strings.Cut(after, " ")
	return ownName && isCommand(name)
}

func needsExpansion(word, previous string) bool {
	if match := variableWord().FindStringSubmatch(word); match != nil {
		_, set := os.LookupEnv(match[1])
		return set || parallelVariables[match[1]] != ""
	}
	if word == "~" && !strings.HasPrefix(previous, "-") || strings.HasPrefix(word, "~/") { // mv and mkdir would make a file of that name
		return true
	}
	return substitutionWord.MatchString(word) || quotedWord.MatchString(word) && !strings.HasPrefix(previous, "-")
}

// isCommand reports whether a shell could run word.
func isCommand(word string) bool {
	_, err := exec.LookPath(word)
	return err == nil || isFunction(word) || isBuiltin(word) || assignment.MatchString(word) ||
		slices.Contains([]string{"do", "done", "then", "else", "fi", "if", "for", "while", "(", "{", "}"}, word)
}
