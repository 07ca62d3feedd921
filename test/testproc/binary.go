package testproc

import (
	"os"
	"os/exec"
	"strings"
	"sync"
	"testing"
)

// `go tool -n` builds a program into Go's build cache and prints its path there.
// So all test packages share one link step, and nothing needs removing.
var build = sync.OnceValues(func() ([]byte, error) {
	cmd := exec.Command("go", "tool", "-n", "bossworker")
	cmd.Stderr = os.Stderr
	return cmd.Output()
})

// Binary returns the path of the bossworker program, built from this checkout.
func Binary(t testing.TB) string {
	t.Helper()
	out, err := build()
	if err != nil {
		t.Fatalf("building bossworker: %v", err)
	}
	return strings.TrimSpace(string(out))
}
