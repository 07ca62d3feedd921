package testproc

import (
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"testing"
)

var python = sync.OnceValue(func() string {
	path, _ := exec.Command("python3", "-S", "-c", "import sys; print(sys.executable)").Output() // Need reports a missing one
	return strings.TrimSpace(string(path))
})

// LinkPython puts a link to Python's interpreter, if there is one, into a directory that
// is first on PATH. Under a version manager, python3 is a shell script that takes several
// times as long to start as the interpreter does.
func LinkPython(t testing.TB, dir string) {
	t.Helper()
	if python() == "" {
		return
	}
	if err := os.Symlink(python(), filepath.Join(dir, "python3")); err != nil && !os.IsExist(err) {
		t.Fatal(err)
	}
}
