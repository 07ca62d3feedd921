package inventory

import "strings"

// commentedHeader returns a line at the top that looks like a comment, but may be
// the header: "#,name,ip" or "# name,ip,port".
func commentedHeader(text string) string {
	const top = 1000
	number := 0
	for line := range strings.Lines(text) {
		number++
		if number > top {
			break
		}
		if !isComment(line) {
			continue
		}
		if _, isHeader := findTable(line, "", headings.hasNameAndAddress); isHeader {
			return line
		}
	}
	return ""
}

// withoutComments empties the comment lines, except those equal to kept.
func withoutComments(text, kept string) string {
	if !strings.Contains(text, "#") {
		return text
	}
	var rest strings.Builder
	rest.Grow(len(text))
	for line := range strings.Lines(text) {
		if isComment(line) && line != kept {
			line = "\n"
		}
		rest.WriteString(line)
	}
	return rest.String()
}

// isComment is false of a row that begins with a number such as "#12".
func isComment(line string) bool {
	rest, marked := strings.CutPrefix(strings.TrimSpace(line), "#")
	afterDigits := strings.TrimLeft(rest, "0123456789")
	return marked && (afterDigits == rest || strings.IndexAny(afterDigits, ",;\t|") != 0)
}
