package docs_test

import (
	"regexp"
	"strings"
	"testing"

	"github.com/kballard/go-shellquote"
)

// advice has a check for each form that the page on the shell recommends in place of a
// refused one. FORM stands for it as it is, and LINE for it quoted as one word.
var advice = map[string]string{
	`'f={}; mv "$f" "${f/a/b}"'`: `touch 'a 1'; run FORM ::: 'a 1'; test -e 'b 1'`,
	`{#}`:                        `same "$(run echo FORM ::: x)" 1`,
	`{%}`:                        `same "$(run -j1 echo FORM ::: x)" 1`,
	`$(mktemp -d)`:               `test -d "$(run 'TMPDIR=.; export TMPDIR; : {}; echo FORM' ::: x)"`,
	`mv {} {.}`:                  `touch c.txt; run FORM ::: c.txt; test -e c`,
	`$(seq 1 {})`:                `same "$(run 'echo FORM' ::: 3)" '1 2 3'`,
	`getent passwd {}`:           `need getent; same "$(run FORM ::: root | cut -d: -f3)" 0`,
	`'rm {} && touch x'`:         `touch d; run FORM ::: d; test -e x -a ! -e d`,
	`f={}; trap 'rm "$f"' EXIT`:  `touch 'e; 1'; run LINE ::: 'e; 1'; test ! -e 'e; 1'`,
	`sh -c 'echo "$1"' sh {}`:    `same "$(run FORM ::: '$(exit 1)')" '$(exit 1)'`,
	`name={}`:                    `same "$(run 'FORM; echo "$name"' ::: 'f; 1')" 'f; 1'`,
}

func TestTheRecommendedFormsWork(t *testing.T) {
	t.Parallel()
	script := `run() { bossworker run -q "$@"; }` + "\n"
	forms := recommendedForms(read(t, "docs/shell.md"))
	for _, form := range forms {
		if advice[form] == "" {
			t.Errorf("nothing checks %s", form)
		}
		script += strings.NewReplacer("FORM", form, "LINE", shellquote.Join(form)).Replace(advice[form]) + "\n"
	}
	if len(forms) != len(advice) {
		t.Errorf("the page recommends %d forms, and there are checks for %d", len(forms), len(advice))
	}
	newSandbox(t).run(script)
}

// recommendedForms returns the code in the column "write instead" of each table that has one.
func recommendedForms(page string) (forms []string) {
	code := regexp.MustCompile("`([^`]+)`")
	for _, table := range strings.Split(page, "| write instead |\n")[1:] {
		table, _, _ = strings.Cut(table, "\n\n")
		for row := range strings.Lines(table) {
			lastCell := row[strings.LastIndex(row, " | ")+1:]
			for _, match := range code.FindAllStringSubmatch(lastCell, -1) {
				forms = append(forms, match[1])
			}
		}
	}
	return forms
}
