package examples_test

import (
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"
)

// block returns the README's code block in the given language.
func block(t *testing.T, language string) string {
	t.Helper()
	readme, err := os.ReadFile("../README.md")
	_, rest, found := strings.Cut(string(readme), "```"+language+"\n")
	if !found {
		t.Fatalf("the README has no %s block (%v)", language, err)
	}
	text, _, _ := strings.Cut(rest, "```")
	return text
}

// prints runs a shell line at the repository's root, and compares all that it
// prints, apart from how long it took and the go command's own remarks.
func prints(t *testing.T, line, want string) {
	t.Helper()
	cmd := exec.Command("sh", "-c", line)
	cmd.Dir = ".."
	cmd.Env = append(os.Environ(), "GOBIN="+t.TempDir())
	out, _ := cmd.CombinedOutput()
	varying := regexp.MustCompile(`(?m)jobs in \S+:|^go: .*\n`)
	if varying.ReplaceAllString(string(out), "") != varying.ReplaceAllString(want, "") {
		t.Errorf("%s printed:\n%s\nwant:\n%s", line, out, want)
	}
}

func TestReadmeCommands(t *testing.T) {
	t.Parallel()
	line, want, _ := strings.Cut(strings.TrimPrefix(block(t, "console"), "$ "), "\n")
	prints(t, line, want)
	install, _, _ := strings.Cut(block(t, "sh"), "\n") // the other line is running this test
	prints(t, install+"\n\"$GOBIN/bossworker\" run -q echo ::: installed", "installed\n")
}

func TestReadmeProgram(t *testing.T) {
	t.Parallel()
	program := filepath.Join(t.TempDir(), "main.go")
	if err := os.WriteFile(program, []byte(block(t, "go")), 0o600); err != nil {
		t.Fatal(err)
	}
	prints(t, "go run '"+program+"'", block(t, "text"))
}
