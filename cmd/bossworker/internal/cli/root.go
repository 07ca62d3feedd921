// Package cli is the bossworker program: its commands, flags and help.
package cli

import (
	"errors"
	"fmt"
	"os"
	"runtime"
	"runtime/debug"
	"slices"
	"strings"

	"github.com/docker/go-units"
	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/bossworker/bossworker/cmd/bossworker/internal/driver"
	"github.com/bossworker/bossworker/cmd/bossworker/internal/text"
)

// Main runs the command that os.Args names, and returns the exit status.
// client.Main must have been called.
func Main() int {
	err := commandsFor(os.Args[1:]).Execute()
	code, show := driver.ExitCode(err)
	if show {
		fmt.Fprintln(os.Stderr, "bossworker:", text.Lines(strings.TrimSuffix(err.Error(), "\n")))
	}
	return code
}

// The headings of the commands in --help.
const (
	runHeading    = "Run jobs:"
	daemonHeading = "Queue jobs on a daemon:"
)

// A subcommand is built only when it may be needed. To define the flags of them all would
// add a twentieth to the time of a short one, such as submit.
type subcommand struct {
	name, heading string
	build         func() *cobra.Command
}

var subcommands = []subcommand{
	{"run", runHeading, newRunCommand},
	{"map", runHeading, newMapCommand},
	{"urls", runHeading, newURLsCommand},
	{"audit", runHeading, newAuditCommand},
	{"serve", daemonHeading, newServeCommand},
	{"submit", daemonHeading, newSubmitCommand},
	{"wait", daemonHeading, newWaitCommand},
	{"status", daemonHeading, newStatusCommand},
	{"logs", daemonHeading, newLogsCommand},
	{"cancel", daemonHeading, newCancelCommand},
	{"pause", daemonHeading, newPauseCommand},
	{"resume", daemonHeading, newResumeCommand},
	{"priority", daemonHeading, newPriorityCommand},
	{"retry", daemonHeading, newRetryCommand},
	{"remove", daemonHeading, newRemoveCommand},
	{"resize", daemonHeading, newResizeCommand},
	{"stop", daemonHeading, newStopCommand},
	{"migrate", daemonHeading, newMigrateCommand},
}

// Commands returns the root of the program's commands.
func Commands() *cobra.Command { return newRoot(subcommands...) }

// commandsFor returns a root that has all that a command line needs.
func commandsFor(args []string) *cobra.Command {
	for _, sub := range subcommands {
		if len(args) > 0 && args[0] == sub.name {
			return newRoot(sub)
		}
	}
	return Commands()
}

func newRoot(subcommands ...subcommand) *cobra.Command {
	root := &cobra.Command{
		Use:   "bossworker",
		Short: "Run many jobs at once, and get exactly one answer for each",
		Long: `Run many jobs at once, and get exactly one answer for each.

Exit status: 0 all jobs ok; 1 some were not; 2 bad usage or input, or bossworker
itself failed; 124 the deadline passed; 128+N after signal N.`,
		Example: `  bossworker run gzip -k {} ::: *.log
  find . -name '*.png' -print0 | bossworker run -0 -j 8 --timeout 30 optipng
  bossworker map --timeout 5 --call check.py:check < hosts
  bossworker urls links.txt --report links.html`,
		Version:       version(),
		SilenceErrors: true,
		SilenceUsage:  true,
		Args:          unknownCommand,
		RunE:          func(cmd *cobra.Command, _ []string) error { return cmd.Help() },

		SuggestionsMinimumDistance: 2,
	}
	root.SetFlagErrorFunc(explainFlag)
	cobra.AddTemplateFunc("flagHelp", driver.FlagHelp)
	root.SetUsageTemplate(strings.Replace(root.UsageTemplate(),
		"Flags:\n{{.LocalFlags.FlagUsages | trimTrailingWhitespaces}}", "{{flagHelp .LocalFlags}}", 1))
	root.AddGroup(&cobra.Group{ID: runHeading, Title: runHeading}, &cobra.Group{ID: daemonHeading, Title: daemonHeading})
	for _, sub := range subcommands {
		cmd := sub.build()
		cmd.GroupID = sub.heading
		root.AddCommand(cmd)
	}
	return root
}

func version() string {
	module := "(devel)"
	if info, ok := debug.ReadBuildInfo(); ok && info.Main.Version != "" {
		module = info.Main.Version
	}
	return fmt.Sprintf("%s (%s %s/%s)", module, runtime.Version(), runtime.GOOS, runtime.GOARCH)
}

func unknownCommand(root *cobra.Command, args []string) error {
	if len(args) == 0 {
		return nil
	}
	return fmt.Errorf("unknown command %q; %s", args[0], advice(root, "", root.SuggestionsFor(args[0])))
}

// explainFlag adds the flag that was probably meant, or where to look.
func explainFlag(cmd *cobra.Command, err error) error {
	unknown, ok := errors.AsType[*pflag.NotExistError](err)
	if !ok {
		return err
	}
	name := unknown.GetSpecifiedName()
	way := ourWay(name)
	if way != "" && cmd.Name() == "run" {
		return fmt.Errorf("%w; %s", err, way)
	}
	var similar []string
	if len(name) > 1 {
		// cobra finds near misses only among commands, so pose the flags as some.
		flags := &cobra.Command{SuggestionsMinimumDistance: 2}
		cmd.Flags().VisitAll(func(f *pflag.Flag) {
			flags.AddCommand(&cobra.Command{
				Use: f.Name, Hidden: f.Hidden, SuggestFor: f.Annotations[elsewhere], Run: func(*cobra.Command, []string) {},
			})
		})
		similar = flags.SuggestionsFor(name)
	}
	if way != "" || otherSpellings[withoutHyphens(name)] != "" { // it is no slip of the finger
		similar = slices.DeleteFunc(similar, func(flag string) bool {
			return !slices.Contains(cmd.Flags().Lookup(flag).Annotations[elsewhere], name)
		})
	}
	return fmt.Errorf("%w; %s", err, advice(cmd, "--", similar))
}

// elsewhere is the annotation that lists what other tools call a flag.
const elsewhere = "elsewhere"

func advice(cmd *cobra.Command, prefix string, similar []string) string {
	if len(similar) > 0 {
		return "did you mean " + prefix + similar[0] + "?"
	}
	return "see " + cmd.CommandPath() + " --help"
}

// sizeFlag sets a number of bytes, such as 500M.
func sizeFlag(size *int64, least int64, want string) func(string) error {
	return func(s string) (err error) {
		*size, err = units.RAMInBytes(s)
		if err != nil || *size < least {
			return errors.New("want " + want)
		}
		return nil
	}
}

// memoryFlag sets a limit on memory. No process could keep to a smaller one.
func memoryFlag(size *int64) func(string) error {
	return sizeFlag(size, 1<<20, "a size of 1M or more, as in 500M or 2G")
}
