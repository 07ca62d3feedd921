package docs_test

import (
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"
)

const checkout = "../.."

// A page is a parsed Markdown file.
type page struct {
	path    string // from the checkout's root
	anchors []string
	prose   string // all that is outside the blocks
	blocks  []block
}

// A block is a fenced block, with what the comment above it says.
type block struct {
	line     int
	section  string // the anchor of the "## " heading above it, or "top"
	language string
	text     string

	file       string
	notRun     bool
	skipPrefix string // of the lines that are not run
	inCheckout bool
}

func (b block) isCommands() bool {
	return !b.notRun && b.file == "" && (b.language == "sh" || b.language == "console")
}

var (
	headingLine = regexp.MustCompile(`^(#+) (.*)`)
	notInAnchor = regexp.MustCompile(`[^a-z0-9 _-]`)
	fileMarker  = regexp.MustCompile(`<!-- file: (\S+) -->`)
	skipMarker  = regexp.MustCompile("<!-- not run: (?:`(.+?)` )?\\S.*? -->")
)

// anchor returns the fragment by which GitHub links to a heading.
func anchor(heading string) string {
	return strings.ReplaceAll(notInAnchor.ReplaceAllString(strings.ToLower(heading), ""), " ", "-")
}

func readPages(t *testing.T) []page {
	t.Helper()
	var pages []page
	for _, path := range glob(t, "README.md", "CHANGELOG.md", "docs/*.md") {
		pages = append(pages, parsePage(t, path))
	}
	return pages
}

func parsePage(t *testing.T, path string) page {
	t.Helper()
	p := page{path: path}
	section, previous := "top", ""
	var open *block
	for i, line := range strings.Split(read(t, path), "\n") {
		language, isFence := strings.CutPrefix(strings.TrimSpace(line), "```")
		heading := headingLine.FindStringSubmatch(line)
		switch {
		case open != nil && isFence:
			p.blocks = append(p.blocks, *open)
			open = nil
		case open != nil:
			open.text += line + "\n"
		case isFence:
			open = &block{line: i + 1, section: section, language: language}
			open.readMarker(previous)
		case heading != nil:
			p.anchors = append(p.anchors, anchor(heading[2]))
			if heading[1] == "##" {
				section = anchor(heading[2])
			}
		default:
			p.prose += line + "\n"
		}
		previous = line
	}
	if open != nil {
		t.Fatalf("%s:%d: the block does not end", path, open.line)
	}
	return p
}

func (b *block) readMarker(line string) {
	if match := fileMarker.FindStringSubmatch(line); match != nil {
		b.file = match[1]
	}
	if match := skipMarker.FindStringSubmatch(line); match != nil {
		b.skipPrefix = match[1]
		b.notRun = b.skipPrefix == ""
	}
	b.inCheckout = strings.Contains(line, "<!-- in the checkout -->")
}

// glob returns the matching paths. Patterns and paths start at the checkout's root.
func glob(t *testing.T, patterns ...string) []string {
	t.Helper()
	var paths []string
	for _, pattern := range patterns {
		matches, err := fs.Glob(os.DirFS(checkout), pattern)
		if len(matches) == 0 {
			t.Fatalf("no file matches %s (%v)", pattern, err)
		}
		paths = append(paths, matches...)
	}
	return paths
}

func read(t *testing.T, path string) string {
	t.Helper()
	content, err := os.ReadFile(filepath.Join(checkout, path))
	must(t, err)
	return string(content)
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}
