// Package layout_test checks the structure that docs/architecture.md describes.
package layout_test

import (
	"os/exec"
	"slices"
	"strings"
	"testing"
)

const module = "github.com/bossworker/bossworker/"

// layers lists the module's directories from the top down. A package belongs to the
// longest entry that matches, and may import only its own layer and lower ones.
var layers = [][]string{
	{"scripts", "examples"},
	{"test"},
	{"cmd/bossworker", "cmd/bossworker/internal/manual"},
	{"cmd/bossworker/internal/cli"},
	{"cmd/bossworker/internal"},
	{"client/script"},
	{"client"},
	{"boss", "worker"},
	{"boss/internal/daemon", "boss/store", "boss/cluster"},
	{"boss/internal"},
	{"boss/internal/sched", "boss/internal/queue"},
	{"internal"},
	{"proto"},
}

func place(pkg string) (layer int, directory string) {
	for i, directories := range layers {
		for _, d := range directories {
			if (pkg == d || strings.HasPrefix(pkg, d+"/")) && len(d) > len(directory) {
				layer, directory = i, d
			}
		}
	}
	return layer, directory
}

func list(t *testing.T, format string, packages ...string) []string {
	t.Helper()
	cmd := exec.Command("go", append([]string{"list", "-f", format}, packages...)...)
	cmd.Dir, cmd.Stderr = "../..", t.Output()
	out, err := cmd.Output()
	if err != nil {
		t.Fatal(err)
	}
	return strings.Split(strings.TrimSpace(string(out)), "\n")
}

func TestImportsRunOnlyDownward(t *testing.T) {
	for _, line := range list(t, `{{.ImportPath}} {{join .Imports " "}}`, "./...") {
		packages := strings.Fields(line)
		importer := strings.TrimPrefix(packages[0], module)
		from, fromDirectory := place(importer)
		if fromDirectory == "" {
			t.Errorf("%s is in no layer", importer)
		}
		for _, path := range packages[1:] {
			imported, ours := strings.CutPrefix(path, module)
			to, toDirectory := place(imported)
			if ours && (to < from || (to == from && toDirectory != fromDirectory)) {
				t.Errorf("%s imports %s, which is not below it", importer, imported)
			}
		}
	}
}

// Whatever a program links runs its init at the start of every worker.
func TestTheLibraryLinksNoHeavyDependency(t *testing.T) {
	heavy := []string{"bbolt", "nats-io", "go-mail", "miekg/dns", "x/term", "progressbar", "cobra", "opentelemetry"}
	for _, dependency := range list(t, `{{join .Deps "\n"}}`, "./client/...", "./boss", "./worker") {
		if slices.ContainsFunc(heavy, func(name string) bool { return strings.Contains(dependency, name) }) {
			t.Errorf("the library links %s", dependency)
		}
	}
}
