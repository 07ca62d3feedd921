package template

import "strings"

// Longer suffixes come first, and the empty one last.
var modifiers = []struct {
	suffix string
	apply  func(string) string
}{
	{"/.", func(s string) string { return withoutExtension(base(s)) }},
	{"//", directory},
	{"/", base},
	{".", withoutExtension},
	{"", func(s string) string { return s }},
}

// These leave the rest of a path as it is, where package path would clean it
// and so break a URL or a path through a symbolic link.

func base(s string) string {
	if trimmed := strings.TrimRight(s, "/"); trimmed != "" {
		return trimmed[strings.LastIndexByte(trimmed, '/')+1:]
	}
	return s
}

func directory(s string) string {
	parent := strings.TrimSuffix(strings.TrimRight(s, "/"), base(s))
	if trimmed := strings.TrimRight(parent, "/"); trimmed != "" {
		return trimmed
	}
	if strings.HasPrefix(s, "/") {
		return "/"
	}
	return "."
}

func withoutExtension(s string) string {
	name := strings.TrimLeft(s[strings.LastIndexByte(s, '/')+1:], ".") // .bashrc has none
	if dot := strings.LastIndexByte(name, '.'); dot >= 0 {
		return s[:len(s)-len(name)+dot]
	}
	return s
}

func cutModifier(name string) (string, func(string) string) {
	for _, m := range modifiers {
		if rest, ok := strings.CutSuffix(name, m.suffix); ok {
			return rest, m.apply
		}
	}
	panic("the empty suffix did not match")
}
