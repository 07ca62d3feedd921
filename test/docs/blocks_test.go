package docs_test

import (
	"os"
	"path"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"
)

func TestEveryBlockIsRunOrMarked(t *testing.T) {
	var sources []string
	for _, file := range glob(t, "test/docs/example_*_test.go", "test/docs/thumbs/*.go", "examples/*/*.go", "client/profile_test.go") {
		sources = append(sources, unindent(read(t, file)))
	}
	for _, p := range readPages(t) {
		for _, b := range p.blocks {
			switch {
			case b.notRun, b.isCommands(): // TestCommands runs the second kind
			case b.file != "":
				if !strings.Contains(p.allCommands(t), b.file) {
					t.Errorf("%s:%d: no command uses the file %s", p.path, b.line, b.file)
				}
			case b.language == "go":
				if !slices.ContainsFunc(sources, b.isExcerptOf) {
					t.Errorf("%s:%d: no tested Go file has this code; put it in an example in test/docs", p.path, b.line)
				}
			default:
				t.Errorf("%s:%d: this block is not run; say why on the line above it: <!-- not run: REASON -->", p.path, b.line)
			}
		}
	}
}

// isExcerptOf reports whether an unindented source has all the block's paragraphs. They
// need not be adjacent, so that a block can show a declaration and then its use.
func (b block) isExcerptOf(source string) bool {
	for paragraph := range strings.SplitSeq(strings.TrimSpace(unindent(b.text)), "\n\n") {
		if !strings.Contains(source, "\n"+paragraph+"\n") {
			return false
		}
	}
	return true
}

var indentation = regexp.MustCompile(`(?m)^\t+`)

func unindent(code string) string {
	return indentation.ReplaceAllString(code, "")
}

func TestLinksLeadSomewhere(t *testing.T) {
	localLink := regexp.MustCompile(`\]\(([^):#]*)(?:#([^)]*))?\)`)
	for _, p := range readPages(t) {
		for _, link := range localLink.FindAllStringSubmatch(p.prose, -1) {
			target, fragment := p.path, link[2]
			if link[1] != "" {
				target = path.Join(path.Dir(p.path), link[1])
			}
			if _, err := os.Stat(filepath.Join(checkout, target)); err != nil {
				t.Errorf("%s links to %s, which does not exist", p.path, target)
			} else if fragment != "" && !slices.Contains(parsePage(t, target).anchors, fragment) {
				t.Errorf("%s links to #%s, which is no heading of %s", p.path, fragment, target)
			}
		}
	}
}

func TestTheReadmeListsEveryPage(t *testing.T) {
	readme := read(t, "README.md")
	for _, file := range glob(t, "CHANGELOG.md", "docs/*.md") {
		if !strings.Contains(readme, "]("+file+")") {
			t.Errorf("the README has no link to %s", file)
		}
	}
}
