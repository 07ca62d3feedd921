package template

import (
	"strings"

	"github.com/bossworker/bossworker/cmd/bossworker/internal/text"
)

// quoting is where in a shell line a placeholder stands.
type quoting struct {
	// leave and resume step out of the quotes round it, and back in.
	leave, resume string
	// unsplit is true where a parameter is expanded but never split, and quotes
	// would be text: in double quotes, here-documents and arithmetic.
	unsplit bool
	// opaque is true where no quoting can protect a value written out in full:
	// in here-documents and backquotes.
	opaque bool
	// afterName is true straight after $name, which such a value would lengthen.
	afterName bool
	// arithmetic is true where a minus sign written out could join what precedes it.
	arithmetic bool
	// doubleBackslashes is true in the arguments of an echo that reads escapes.
	doubleBackslashes bool
}

// protect returns what the command must get for value to come out.
func (q quoting) protect(value string) string {
	if q.doubleBackslashes {
		return strings.ReplaceAll(value, `\`, `\\`)
	}
	return value
}

// reference returns code that gives the variable's value as text.
func (q quoting) reference(name string) string {
	if q.unsplit {
		return "${" + name + "}"
	}
	return q.leave + `"${` + name + `}"` + q.resume
}

// literal returns code that gives value as text, for people to read.
func (q quoting) literal(value string) (code string, ok bool) {
	switch {
	case q.afterName, q.arithmetic && strings.HasPrefix(value, "-"):
		return "", false
	case inert(value):
		return value, true
	case q.leave == "'" && q.resume == "'":
		return strings.ReplaceAll(value, "'", `'\''`), !q.opaque
	case q.unsplit:
		return strings.NewReplacer(`\`, `\\`, `"`, `\"`, "$", `\$`, "`", "\\`").Replace(value), !q.opaque
	}
	return q.leave + quote(value) + q.resume, !q.opaque
}

// inert reports whether s means only itself to a shell.
func inert(s string) bool {
	return s != "" && !strings.ContainsFunc(s, func(r rune) bool {
		alphanumeric := 'a' <= r && r <= 'z' || 'A' <= r && r <= 'Z' || '0' <= r && r <= '9'
		return !alphanumeric && r < 0x80 && !strings.ContainsRune("_-+.,/:@%", r)
	})
}

// quote makes s one word, with no quotes if it needs none.
func quote(s string) string {
	if inert(s) {
		return s
	}
	return text.Quote(s)
}

// quoteAll is Join with every word in quotes, so that none is a keyword.
func quoteAll(words []string) string {
	quoted := make([]string, len(words))
	for i, word := range words {
		quoted[i] = text.Quote(word)
	}
	return strings.Join(quoted, " ")
}

// Join returns words as a line for a shell.
func Join(words []string) string {
	quoted := make([]string, len(words))
	for i, word := range words {
		quoted[i] = word
		if i == 0 || !inert(strings.ReplaceAll(word, "=", "_")) { // "=" is special in the first word only
			quoted[i] = quote(word)
		}
	}
	return strings.Join(quoted, " ")
}
