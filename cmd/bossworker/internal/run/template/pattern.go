package template

import (
	"regexp"
	"sync"
)

// A pattern is a regular expression that is compiled at its first use. Compiling
// them all would slow the start of every boss and worker, which use none.
type pattern func() *regexp.Regexp

func newPattern(expression string) pattern {
	return sync.OnceValue(func() *regexp.Regexp { return regexp.MustCompile(expression) })
}

// MatchString is that of the regular expression.
func (p pattern) MatchString(s string) bool { return p().MatchString(s) }
