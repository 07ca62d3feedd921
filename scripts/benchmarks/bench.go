package main

import (
	"bytes"
	"fmt"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
)

// A bench is what suites share. Paths are relative to the repository's root.
type bench struct {
	python   string
	dir      string // scratch space, removed at the end
	cleanUps []func()
}

// later has fn called when the suite has ended.
func (b *bench) later(fn func()) { b.cleanUps = append(b.cleanUps, fn) }

func (b *bench) cleanUp() {
	for _, fn := range slices.Backward(b.cleanUps) {
		fn()
	}
	b.cleanUps = nil
}

// build compiles the program in a directory, which may be a module of its own,
// and returns its path.
func (b *bench) build(dir string) (string, error) {
	program := filepath.Join(b.dir, filepath.Base(dir))
	cmd := exec.Command("go", "build", "-C", dir, "-o", program)
	cmd.Env = append(cmd.Environ(), "CGO_ENABLED=0")
	_, err := output(cmd)
	return program, err
}

// output runs a command, and returns its stdout, or an error with its stderr.
func output(cmd *exec.Cmd) (string, error) {
	var stderr bytes.Buffer
	cmd.Stderr = &stderr
	out, err := cmd.Output()
	if err != nil {
		return "", fmt.Errorf("%s: %w\n%s", cmd, err, stderr.Bytes())
	}
	return strings.TrimSpace(string(out)), nil
}

// printed measures by running a program that times itself, and prints its figure.
func printed(program string, args ...string) measure {
	return func() (float64, error) {
		out, err := output(exec.Command(program, args...))
		if err != nil {
			return 0, err
		}
		return strconv.ParseFloat(out, 64)
	}
}
