package text

import "testing"

func TestLine(t *testing.T) {
	for in, want := range map[string]string{
		`plain "é" \ 日本`:    `plain "é" \ 日本`,
		"a\r\nBcc: x":       `a\r\nBcc: x`,
		"\x1b[2J\u009b":     `\x1b[2J\u009b`,
		"caf\xe9 \u202etxt": `caf\xe9 \u202etxt`,
	} {
		if got := Line(in); got != want {
			t.Errorf("Line(%q) = %q, want %q", in, got, want)
		}
	}
}

func TestClipCutsBetweenCharacters(t *testing.T) {
	for n, want := range map[int]string{0: "…", 2: "a…", 4: "a日…", 7: "a日本"} {
		if got := Clip("a日本", n); got != want {
			t.Errorf("Clip(%d) = %q, want %q", n, got, want)
		}
	}
}
