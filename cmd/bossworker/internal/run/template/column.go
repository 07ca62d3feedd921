package template

import (
	"fmt"
	"slices"
	"strings"
	"unicode"
)

// looksLikeName tells a mistyped column from the braces of curl, git, Go
// templates, awk and the shell.
func looksLikeName(before, name string) bool {
	first, _, _ := strings.Cut(name, " ")
	if before != "" && strings.ContainsAny(before[len(before)-1:], "$%@{^") || slices.Contains([]string{"print", "next", "exit"}, first) {
		return false
	}
	return strings.IndexFunc(name, unicode.IsLetter) == 0 && !strings.ContainsFunc(name, func(r rune) bool {
		return !unicode.IsLetter(r) && !unicode.IsDigit(r) && !strings.ContainsRune("_- ", r)
	})
}

// column finds a heading as written or else in any case, with spaces, hyphens
// and underscores alike. It returns -1 if there is none, or name is a number.
func column(headings []string, name string) int {
	if strings.TrimSpace(name) != name || name == "" || position.MatchString(name) {
		return -1
	}
	if i := slices.Index(headings, name); i >= 0 {
		return i
	}
	loose := func(s string) string { return strings.ReplaceAll(strings.ReplaceAll(s, " ", "_"), "-", "_") }
	return slices.IndexFunc(headings, func(h string) bool { return strings.EqualFold(loose(h), loose(name)) })
}

func (t *Template) checkUnique(i int) error {
	if other := slices.Index(t.Columns[i+1:], t.Columns[i]); other >= 0 {
		return fmt.Errorf("two columns are called %s: write {%d} or {%d}", t.Columns[i], i+1, i+other+2)
	}
	return nil
}

// NamesColumns reports whether the command seems to name any column, and whether
// it names one of headings.
func (c Config) NamesColumns(headings []string) (some, these bool) {
	if c.Replace != "" {
		return false, false
	}
	for _, word := range c.Words {
		for i := range len(word) {
			if name, ok := braced(word[i:]); ok {
				bare, _ := cutModifier(name)
				some = some || looksLikeName(word[:i], bare)
				these = these || strings.Trim(bare, "0123456789") != "" && max(column(headings, name), column(headings, bare)) >= 0
			}
		}
	}
	return some, these
}
