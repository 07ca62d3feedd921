package main

import (
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/spf13/pflag"

	"github.com/bossworker/bossworker/cmd/bossworker/internal/cli"
	"github.com/bossworker/bossworker/test/testproc"
)

func TestEachPagePrintsItsCommandsHelp(t *testing.T) {
	testproc.Need(t, "groff")
	dir := t.TempDir()
	if err := writeAll(dir); err != nil {
		t.Fatal(err)
	}
	oneLine := func(text string) string { return strings.Join(strings.Fields(text), " ") }
	for _, cmd := range withDescendants(cli.Commands()) {
		// Lines so long that none is broken; plain text; and every warning.
		groff := exec.Command("groff", "-man", "-Tutf8", "-rLL=500n", "-P-cbou", "-ww", filepath.Join(dir, "man/man1", pageName(cmd)+".1"))
		var warnings strings.Builder
		groff.Stderr = &warnings
		printed, err := groff.Output()
		if err != nil || warnings.Len() > 0 {
			t.Errorf("%s: %v: %s", cmd.Name(), err, &warnings)
		}
		wanted := []string{cmd.Long, cmd.Example, cmd.UseLine()}
		cmd.Flags().VisitAll(func(flag *pflag.Flag) {
			if _, usage := pflag.UnquoteUsage(flag); !flag.Hidden {
				wanted = append(wanted, "--"+flag.Name, usage)
			}
		})
		for _, want := range wanted {
			if !strings.Contains(oneLine(string(printed)), oneLine(want)) {
				t.Errorf("the page of %s lacks %q", cmd.Name(), want)
			}
		}
	}
}
