package script

import (
	"bufio"
	_ "embed" // the adapters
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
)

var (
	//go:embed adapters/adapter.py
	pythonAdapter string
	//go:embed adapters/adapter.pl
	perlAdapter string
	//go:embed adapters/adapter.js
	nodeAdapter string
)

// A language has an adapter, which loads the user's file and speaks [frames].
type language struct {
	name        string // as it appears in the names of its interpreters
	interpreter string
	extensions  []string
	args        []string // they precede the file and the function
}

var languages = []language{
	{"python", "python3", []string{".py"}, []string{"-c", pythonAdapter}},
	{"perl", "perl", []string{".pl", ".pm"}, []string{"-e", perlAdapter, "--"}},
	{"node", "node", []string{".js", ".mjs", ".cjs"}, []string{"-e", nodeAdapter, "--"}},
}

// adapterCommand returns the command that serves "FILE:FUNCTION".
func adapterCommand(target string, interpreter []string) ([]string, error) {
	file, function, ok := SplitFunction(target)
	if !ok {
		return nil, fmt.Errorf("%q is not FILE:FUNCTION, as in check.py:check", target)
	}
	l, ok := languageOf(file, interpreter)
	if !ok {
		return nil, fmt.Errorf("cannot tell the language of %s: name it *.py, *.pl or *.js, or give python, perl or node as the interpreter", file)
	}
	if len(interpreter) == 0 {
		interpreter = []string{l.interpreter}
	}
	return slices.Concat(interpreter, l.args, []string{file, function}), nil
}

// SplitFunction divides "FILE:FUNCTION". The function may be Perl's Package::name.
func SplitFunction(target string) (file, function string, ok bool) {
	colon := strings.LastIndexByte(strings.ReplaceAll(target, "::", "__"), ':')
	if colon <= 0 || colon == len(target)-1 {
		return "", "", false
	}
	return target[:colon], target[colon+1:], true
}

// languageOf goes by the file's extension, else by the interpreter, else by the file's "#!" line.
func languageOf(file string, interpreter []string) (language, bool) {
	found := slices.IndexFunc(languages, func(l language) bool { return slices.Contains(l.extensions, filepath.Ext(file)) })
	if found < 0 {
		hint := strings.Join(interpreter, " ")
		if hint == "" {
			hint = interpreterLine(file)
		}
		found = slices.IndexFunc(languages, func(l language) bool { return strings.Contains(hint, l.name) })
	}
	if found < 0 {
		return language{}, false
	}
	return languages[found], true
}

func interpreterLine(path string) string {
	file, err := os.Open(path)
	if err != nil {
		return ""
	}
	defer file.Close()
	line, _, _ := bufio.NewReader(file).ReadLine()
	if !strings.HasPrefix(string(line), "#!") {
		return ""
	}
	return string(line)
}
