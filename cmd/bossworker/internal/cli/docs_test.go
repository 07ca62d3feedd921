package cli

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/kballard/go-shellquote"
	"github.com/spf13/cobra"
	"github.com/spf13/pflag"
)

// This file checks the commands and flags in the manual's prose and tables. Package
// test/docs runs the fenced blocks.

// pageCommands says which commands a page describes. A flag on it that follows no
// command's name must be one of theirs. On other pages it may be any command's.
var pageCommands = map[string][]string{
	"run.md": {"run"}, "shell.md": {"run"}, "xargs-and-parallel.md": {"run"}, "flags.md": {"run"},
	"map.md": {"map"}, "coming-from.md": {"map"}, "urls.md": {"urls"}, "audit.md": {"audit"},
	"resources.md": {"run"}, "worker-protocol.md": {"serve"},
}

// notOurs lists the spans that look like ours, and are another program's or are named as refused.
var notOurs = map[string][]string{
	"audit.md":       {"-J", "-i", "-p", "-o", "-F FILE"},
	"daemon.md":      {"-s", "-v"},
	"map.md":         {"-W interactive", "--unbuffered", "-u", "--line-buffered"},
	"reliability.md": {"-slack"},
	"shell.md":       {"--plus", "-rf"},
	"urls.md":        {"bossworker (link checker)"},

	"xargs-and-parallel.md": {"-S", "--trc", "--plus", "--load", "--round-robin", "--tee", "--group-by", "--regexp", "-p", "-L", "-E", "-o"},
}

// documented is built once, since the flags' values are never read.
var documented = sync.OnceValue(func() *cobra.Command {
	root := Commands()
	root.InitDefaultCompletionCmd()
	return root
})

var (
	fencedBlock = regexp.MustCompile("(?ms)^ *```.*?^ *```")
	codeSpan    = regexp.MustCompile("`([^`]+)`")
	flagWord    = regexp.MustCompile(`^--?[a-zA-Z0]`)
	// standIn matches a value such as FILE or [STEP=]N, which the reader is to replace.
	standIn = regexp.MustCompile(`\b[A-Z]+\b|[$…]`)
)

func TestTheManualNamesRealCommandsAndFlags(t *testing.T) {
	const checkout = "../../../../"
	pages := append(must(filepath.Glob(checkout+"docs/*.md")), checkout+"README.md", checkout+"CHANGELOG.md")
	checked := 0
	for _, path := range pages {
		page := filepath.Base(path)
		prose := fencedBlock.ReplaceAllString(string(must(os.ReadFile(path))), "")
		for _, match := range codeSpan.FindAllStringSubmatch(prose, -1) {
			span := strings.ReplaceAll(strings.Join(strings.Fields(match[1]), " "), `\|`, "|")
			if slices.Contains(notOurs[page], span) {
				continue
			}
			isOurs, err := checkSpan(span, pageCommands[page])
			if err != nil {
				t.Errorf("%s: `%s`: %v", page, span, err)
			}
			if isOurs {
				checked++
			}
		}
	}
	if checked < len(pages) {
		t.Errorf("only %d spans were found in %d pages", checked, len(pages))
	}
}

func TestAMistakeInTheManualIsFound(t *testing.T) {
	for _, span := range []string{"bossworker rnu", "bossworker run --timout 1 true", "submit --halt 1", "--call", "--halt soon", "-Z"} {
		_, err := checkSpan(span, []string{"run"})
		if err == nil {
			t.Errorf("`%s` passed", span)
		}
	}
}

// checkSpan checks inline code that begins with "bossworker", with a command and a flag,
// or with a flag. In the last case one of owners must accept it, or any command if there are none.
func checkSpan(span string, owners []string) (isOurs bool, err error) {
	words, err := shellquote.Split(span)
	if err != nil {
		words = strings.Fields(span)
	}
	switch {
	case len(words) == 0:
		return false, nil
	case words[0] == "bossworker":
		return true, checkCommandLine(words[1:])
	case len(words) > 1 && flagWord.MatchString(words[1]) && slices.Contains(commandNames(), words[0]):
		return true, checkCommandLine(words)
	case !flagWord.MatchString(words[0]):
		return false, nil
	}
	if owners == nil {
		owners = commandNames()
	}
	for _, name := range owners {
		err = checkCommandLine(append([]string{name}, words...))
		if err == nil {
			return true, nil
		}
	}
	return true, fmt.Errorf("none of %v accepts it; the last says: %w", owners, err)
}

func commandNames() (names []string) {
	for _, cmd := range documented().Commands() {
		names = append(names, cmd.Name())
	}
	return names
}

// checkCommandLine parses a command line as the program would, and runs nothing.
func checkCommandLine(words []string) error {
	root := documented()
	cmd, args, err := root.Find(words)
	if err != nil {
		return err
	}
	if cmd.DisableFlagParsing { // it takes a negative number
		args = slices.DeleteFunc(args, func(arg string) bool { return !flagWord.MatchString(arg) && strings.HasPrefix(arg, "-") })
	}
	err = parseExample(cmd, args)
	if err == nil && cmd == root {
		return cmd.ValidateArgs(cmd.Flags().Args())
	}
	return err
}

// parseExample lets a flag lack its value, or have a stand-in for it.
func parseExample(cmd *cobra.Command, args []string) error {
	cmd.InitDefaultHelpFlag()
	cmd.InitDefaultVersionFlag()
	err := cmd.Flags().ParseAll(args, func(flag *pflag.Flag, value string) error {
		if standIn.MatchString(value) || flag.Name == "at" { // a date will one day be in the past
			return nil
		}
		return flag.Value.Set(value)
	})
	if _, lacksValue := errors.AsType[*pflag.ValueRequiredError](err); lacksValue {
		return nil
	}
	return err
}
