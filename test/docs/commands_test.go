package docs_test

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/rogpeppe/go-internal/txtar"
)

func TestCommands(t *testing.T) {
	for _, p := range readPages(t) {
		sections := p.sectionsWithCommands()
		for _, file := range p.fixture(t) {
			section, kind, _ := strings.Cut(file.Name, ".")
			if (kind == "before" || kind == "after") && !slices.Contains(sections, section) {
				t.Errorf("%s has no commands for its fixture's %s", p.path, file.Name)
			}
		}
		for _, section := range sections {
			t.Run(p.name()+"/"+section, func(t *testing.T) {
				t.Parallel()
				runSection(t, p, section)
			})
		}
	}
}

func (p page) name() string {
	return strings.TrimSuffix(path.Base(p.path), ".md")
}

func (p page) sectionsWithCommands() []string {
	var sections []string
	for _, b := range p.blocks {
		if b.isCommands() {
			sections = append(sections, b.section)
		}
	}
	return slices.Compact(sections)
}

// fixture returns the files of the page's archive in testdata, if it has one.
func (p page) fixture(t *testing.T) []txtar.File {
	t.Helper()
	archive, err := txtar.ParseFile(filepath.Join("testdata", p.name()+".txtar"))
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	must(t, err)
	return archive.Files
}

// allCommands returns the text of all that runs for the page.
func (p page) allCommands(t *testing.T) string {
	t.Helper()
	var all strings.Builder
	for _, b := range p.blocks {
		if b.isCommands() {
			all.WriteString(b.text)
		}
	}
	for _, file := range p.fixture(t) {
		all.Write(file.Data)
	}
	return all.String()
}

// An exchange is a command of a console block, and what the page says that it prints.
type exchange struct {
	command, output string
}

// runSection runs a section's blocks in one shell, so that a block can use the
// variables of an earlier one.
func runSection(t *testing.T, p page, section string) {
	s := newSandbox(t)
	s.writeFilesOf(p)
	script := "hook " + section + ".before\n"
	var exchanges []exchange
	for _, b := range p.blocks {
		if b.section != section || !b.isCommands() {
			continue
		}
		if b.inCheckout {
			script += "cd \"$CHECKOUT\"\n"
		}
		if b.language == "sh" {
			script += b.linesToRun()
		} else {
			for _, e := range b.exchanges() {
				script += fmt.Sprintf("{ %s\n} >\"$SANDBOX/output.%d\" 2>&1 || true\n", e.command, len(exchanges))
				exchanges = append(exchanges, e)
			}
		}
		script += "cd \"$SANDBOX\"\n"
	}
	s.run(script + "hook " + section + ".after\n")

	for i, e := range exchanges {
		got, err := os.ReadFile(filepath.Join(s.dir, fmt.Sprint("output.", i)))
		must(t, err)
		if want := s.loopback.Replace(e.output); withoutMeasurements(string(got)) != withoutMeasurements(want) {
			t.Errorf("%s printed:\n%s\nbut %s says:\n%s", e.command, got, p.path, want)
		}
	}
}

func (b block) linesToRun() string {
	var kept strings.Builder
	for line := range strings.Lines(b.text) {
		if b.skipPrefix == "" || !strings.HasPrefix(line, b.skipPrefix) {
			kept.WriteString(line)
		}
	}
	return kept.String()
}

func (b block) exchanges() []exchange {
	var exchanges []exchange
	for _, text := range regexp.MustCompile(`(?m)^\$ `).Split(b.text, -1)[1:] {
		command, output, _ := strings.Cut(text, "\n")
		exchanges = append(exchanges, exchange{command, output})
	}
	return exchanges
}

var measurement = regexp.MustCompile(` in [0-9.]+[mµ]?s:|"(duration_ms|cpu_ms|peak_memory)":[0-9.]+`)

func withoutMeasurements(output string) string {
	return measurement.ReplaceAllString(output, "$1")
}
