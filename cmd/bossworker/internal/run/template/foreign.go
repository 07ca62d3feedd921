package template

import (
	"fmt"
	"maps"
	"os"
	"path"
	"slices"
	"strings"

	"github.com/bossworker/bossworker/cmd/bossworker/internal/text"
)

// GNU parallel has more replacement strings than we have placeholders. Left as
// text, one would give every job the same argument, and "mv" would lose files.
var (
	perlExpression = newPattern(`(?s)\{-?\d*\s*=.*?=\}`)
	// These are the fixed strings of --plus, less {host}, which jq has too.
	plusString = newPattern(`\{-?\d*(\+/|\+\.{1,3}|/?\.{2,3}|##|0[#%]|choose_k|uniq|slot|sshlogin|hgrp|agrp)\}`)
	// The strings of --plus that edit an input look like a Python format or a block
	// of sed. So they count only where they stand in something like a file's name.
	plusEdit = newPattern(nameStart + `(\{(?:0[./]*|-?\d+[#%]|-?\d*(?::-[^{}\s]+|:\d+(?::\d+)?|[#%^][^{}\s]+|//?[^{}/\s]+/[^{}\s;!]*))\})`)
	sedBlock = newPattern(`/[dpqDP]\}$`)
	// GNU parallel's -I renames only {}, and these keep their meaning.
	besideReplace = newPattern(nameStart + `(\{(?:\d*(?:\.|/|//|/\.)|#|%)\})`)
)

const (
	nameStart   = `(?:^|\s)["']?(?:[\w./=-]|\{[\w./#%]*\})*?`
	editInShell = `edit the input in a shell line instead: 'f={}; mv "$f" "${f/old/new}"'`
)

func (t *Template) refuseForeignSyntax(words []string) error {
	line := strings.Join(words, " ")
	if t.Replace == noPlaceholder {
		return nil
	}
	if t.Replace != "" {
		return refuseBesideReplace(line, t.Replace)
	}
	if found := perlExpression().FindString(line); found != "" {
		return fmt.Errorf("%s is a Perl expression for GNU parallel; %s; %s", text.Clip(found, 80), editInShell, bracesAdvice)
	}
	var found []string
	for _, at := range plusString().FindAllStringIndex(line, -1) {
		if !strings.HasSuffix(line[:at[0]], "$") {
			found = append(found, line[at[0]:at[1]])
		}
	}
	for _, match := range plusEdit().FindAllStringSubmatch(line, -1) {
		if !sedBlock.MatchString(match[1]) && !strings.Contains(line, ".format(") {
			found = append(found, match[1])
		}
	}
	for _, source := range found {
		if name, _ := braced(source); column(t.Columns, name) < 0 {
			return fmt.Errorf("%s is a replacement string of GNU parallel that bossworker does not have; %s; %s", source, editInShell, bracesAdvice)
		}
	}
	return nil
}

// refuseBesideReplace refuses {.} and its like under -I, unless the command has a
// program that may want them as text.
func refuseBesideReplace(line, replace string) error {
	match := besideReplace().FindStringSubmatch(line)
	if match == nil || strings.Contains(replace, match[1]) {
		return nil
	}
	for word := range strings.FieldsSeq(line) {
		name := path.Base(word)
		if takesText(name) || slices.Contains([]string{"bossworker", "parallel", "fd", "fdfind"}, name) {
			return nil
		}
	}
	return fmt.Errorf("under -I, %s would be text, and the same for every job; leave out -I, and write {} for the input", match[1])
}

// parallelVariables are set by GNU parallel for each job. Here they would be empty.
var parallelVariables = map[string]string{
	"PARALLEL_SEQ": "{#}", "PARALLEL_JOBSLOT": "{%}", "PARALLEL_TMP": "$(mktemp -d)", "PARALLEL_PID": "--fail-fast to stop a run",
	"PARALLEL_SSHHOST": "$(hostname)", "PARALLEL_SSHLOGIN": "$(hostname)",
}

func (t *Template) refuseForeignVariables() error {
	for _, name := range slices.Sorted(maps.Keys(parallelVariables)) {
		if _, set := os.LookupEnv(name); t.variables[name] && !set {
			return fmt.Errorf("only GNU parallel sets $%s; use %s", name, parallelVariables[name])
		}
	}
	return nil
}
