// Command manual writes bossworker's manual pages and shell completions into a
// directory, laid out as they are under /usr/share. scripts/release runs it.
//
//	manual DIRECTORY
package main

import (
	"bytes"
	"errors"
	"log"
	"os"
	"path/filepath"

	"github.com/spf13/cobra"

	"github.com/bossworker/bossworker/cmd/bossworker/internal/cli"
)

func main() {
	log.SetFlags(0)
	if len(os.Args) != 2 {
		log.Fatal("usage: manual DIRECTORY")
	}
	if err := writeAll(os.Args[1]); err != nil {
		log.Fatal(err)
	}
}

func writeAll(dir string) error {
	root := cli.Commands()
	var bash, zsh, fish bytes.Buffer
	if err := errors.Join(root.GenBashCompletionV2(&bash, true), root.GenZshCompletion(&zsh), root.GenFishCompletion(&fish, true)); err != nil {
		return err
	}
	files := map[string]string{
		"bash-completion/completions/bossworker":    bash.String(),
		"zsh/site-functions/_bossworker":            zsh.String(),
		"fish/vendor_completions.d/bossworker.fish": fish.String(),
	}
	for _, cmd := range withDescendants(root) {
		files["man/man1/"+pageName(cmd)+".1"] = page(cmd)
	}
	for name, text := range files {
		path := filepath.Join(dir, name)
		if err := os.MkdirAll(filepath.Dir(path), 0o755); err != nil {
			return err
		}
		if err := os.WriteFile(path, []byte(text), 0o644); err != nil {
			return err
		}
	}
	return nil
}

// withDescendants returns a command and all below it that --help lists.
func withDescendants(cmd *cobra.Command) []*cobra.Command {
	all := []*cobra.Command{cmd}
	for _, child := range cmd.Commands() {
		if child.IsAvailableCommand() {
			all = append(all, withDescendants(child)...)
		}
	}
	return all
}
