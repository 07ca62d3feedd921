package testproc

import (
	"os"
	"os/exec"
	"testing"
)

// Need ends the test unless all the programs are installed. See [Unavailable].
func Need(t testing.TB, programs ...string) {
	t.Helper()
	for _, program := range programs {
		if _, err := exec.LookPath(program); err != nil {
			Unavailable(t, program+" is not installed")
		}
	}
}

// Unavailable ends a test that lacks a program or a privilege. It skips on a
// user's machine, and fails in CI, where a skip would hide a missing test.
func Unavailable(t testing.TB, why string) {
	t.Helper()
	if os.Getenv("CI") != "" {
		t.Fatal(why)
	}
	t.Skip(why)
}
