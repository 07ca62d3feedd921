// Package text words values for people, terminals and shells, and keeps untrusted
// text from becoming anything more than text.
package text

import (
	"errors"
	"fmt"
	"os"
	"strconv"
	"strings"
	"time"
	"unicode"
	"unicode/utf8"
)

// Line returns s as one line that cannot drive a terminal or start a mail
// header. Control characters, direction overrides and invalid bytes are
// written as Go escapes; all else is unchanged.
func Line(s string) string {
	if !strings.ContainsFunc(s, unsafe) {
		return s
	}
	var b strings.Builder
	for s != "" {
		r, size := utf8.DecodeRuneInString(s)
		if unsafe(r) {
			b.WriteString(strings.Trim(strconv.Quote(s[:size]), `"`))
		} else {
			b.WriteString(s[:size])
		}
		s = s[size:]
	}
	return b.String()
}

// Lines is Line for text that may keep its line breaks.
func Lines(s string) string {
	lines := strings.Split(s, "\n")
	for i, line := range lines {
		lines[i] = Line(line)
	}
	return strings.Join(lines, "\n")
}

func unsafe(r rune) bool {
	if r < utf8.RuneSelf {
		return r < ' ' || r == 0x7f
	}
	return r == utf8.RuneError || unicode.In(r, unicode.Cc, unicode.Bidi_Control, unicode.Zl, unicode.Zp)
}

// Clip cuts s to at most n bytes, between characters, and marks a cut with an
// ellipsis. A clipped result does not keep s in memory.
func Clip(s string, n int) string {
	if len(s) <= n {
		return s
	}
	for n > 0 && !utf8.RuneStart(s[n]) {
		n--
	}
	return s[:n] + "…"
}

// Width is the most columns that s can take on a terminal. It counts two for each
// character that may be wide.
func Width(s string) int {
	columns := 0
	for _, r := range s {
		columns += runeWidth(r)
	}
	return columns
}

// Fit cuts s to a Width of at most columns.
func Fit(s string, columns int) string {
	for i, r := range s {
		columns -= runeWidth(r)
		if columns < 0 {
			return s[:i]
		}
	}
	return s
}

func runeWidth(r rune) int {
	const firstWide = 0x1100 // Hangul Jamo
	if r < firstWide {
		return 1
	}
	return 2
}

// Count returns "1 job" or "2 jobs".
func Count(n int, noun string) string {
	if n != 1 {
		noun += "s"
	}
	return fmt.Sprintf("%d %s", n, noun)
}

// Quote makes s one word for a shell. It is not syntax.Quote, which has no POSIX
// form for a newline or for a name that is not UTF-8.
func Quote(s string) string { return "'" + strings.ReplaceAll(s, "'", `'\''`) + "'" }

// Unescape reads the escapes of C in s, such as \t, \0, \012 and \x0a.
func Unescape(s string) (string, error) {
	var plain []byte
	for s != "" {
		if s[0] != '\\' || len(s) == 1 {
			plain, s = append(plain, s[0]), s[1:]
			continue
		}
		if s[1] == '0' && !strings.ContainsAny(s[2:min(3, len(s))], "01234567") {
			plain, s = append(plain, 0), s[2:]
			continue
		}
		r, multibyte, rest, err := strconv.UnquoteChar(s, 0)
		if err != nil {
			return "", errors.New(`it has an unknown escape; write \\ for a backslash`)
		}
		if multibyte {
			plain = utf8.AppendRune(plain, r)
		} else {
			plain = append(plain, byte(r))
		}
		s = rest
	}
	return string(plain), nil
}

// Milliseconds is a duration as our JSON gives it.
func Milliseconds(d time.Duration) float64 { return float64(d.Microseconds()) / 1000 }

// WithoutPath drops the operation and the path from a file's error, for a
// message that names the file in its own way.
func WithoutPath(err error) error {
	if pathErr, ok := errors.AsType[*os.PathError](err); ok {
		return pathErr.Err
	}
	return err
}
