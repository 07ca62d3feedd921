package cli

import (
	"errors"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/bossworker/bossworker/cmd/bossworker/internal/driver"
)

// This file holds what run does with the flags of GNU parallel and xargs.

// otherSpellings maps their names, without hyphens, to those of our flags.
var otherSpellings = map[string]string{
	"argfile": "arg-file", "blocksize": "block", "colsep": "colsep", "dr": "dry-run", "dryrun": "dry-run",
	"eta": "bar", "haltonerror": "halt", "jl": "joblog", "keeporder": "keep-order", "lb": "line-buffer",
	"linebuffer": "line-buffer", "linebuffered": "line-buffer", "maxargs": "max-args", "maxprocs": "max-procs",
	"maxreplaceargs": "max-replace-args", "norunifempty": "no-run-if-empty", "pipepart": "pipepart", "progress": "bar",
	"res": "results", "result": "results", "resumefailed": "resume", "retries": "attempts", "spreadstdin": "pipe",
	"tagstring": "tagstring", "xapply": "link",
}

// withoutHyphens serves because GNU parallel takes its flags with and without them.
func withoutHyphens(name string) string { return strings.ReplaceAll(name, "-", "") }

// acceptOtherSpellings lets fs take the other tools' names for its flags. None shows in --help.
func acceptOtherSpellings(fs *pflag.FlagSet, shared *driver.Flags) {
	fs.Func("delay", "", func(s string) error {
		var delay time.Duration
		err := driver.Duration(&delay).Set(s)
		if delay > 0 {
			shared.Rate.All = 1 / delay.Seconds()
		}
		return err
	})
	fs.Bool("bar", false, "") // which asks for what happens anyway
	fs.Lookup("delay").Hidden = true
	fs.Lookup("bar").Hidden = true
	fs.SetNormalizeFunc(func(_ *pflag.FlagSet, name string) pflag.NormalizedName {
		ours, known := otherSpellings[withoutHyphens(name)]
		if known {
			return pflag.NormalizedName(ours)
		}
		return pflag.NormalizedName(name)
	})
}

// checkTrimValue refuses GNU parallel's "--trim lr", in which lr would be our command.
func checkTrimValue(cmd *cobra.Command, args []string) error {
	if cmd.Flags().Changed("trim") && len(args) > 1 && cmd.ArgsLenAtDash() < 0 && slices.Contains([]string{"n", "l", "r", "lr", "rl"}, args[0]) {
		return errors.New("--trim takes no value, and trims both ends; if " + args[0] + " is the command, put -- before it")
	}
	return nil
}

// foreignFlags are the other tools' flags that we lack, without hyphens, and our way to do the same.
var foreignFlags = []struct{ names, way string }{
	{"S sshlogin sshloginfile slf onall nonall filterhosts filterhost controlmaster M ssh sshdelay hgrp hostgrp hostgroup hostgroups",
		"run ssh as the command, as in run ssh {} uptime :::: hosts; or give the jobs to a cluster with --socket"},
	{"transfer transferfile transferfiles tf return trc cleanup basefile bf B W rsyncopts", "copy the files in the command, with scp or rsync"},
	{"sql sqlmaster sqlworker sqlandworker", "keep a queue with bossworker serve and submit, and results with --json"},
	{"semaphore semaphoretimeout st semaphorename id fg bg wait", "use bossworker serve -j N, then submit and wait"},
	{"retryfailed", "run the same command again with --joblog FILE --resume"},
	{"v", "use -t, which prints each command on stderr"},
	{"silent", "commands are printed only with -t; -q drops the summary"},
	{"group g nokeeporder nok gnu tollef willcite nn nonotice ctrlc noctrlc plain", "leave it out: that is the default"},
	{"x exit", "leave it out: a job whose command line is too long fails, and --fail-fast stops the rest"},
	{"quote", "leave it out: several command words meet no shell"},
	{"shellquote shell_quote", "--dry-run prints each command quoted for a shell"},
	{"latestline ll tmux tmuxpane", "watch the jobs with --line-buffer --tag"},
	{"ctag color colour colorfailed colourfailed colorfail colourfail cf", "use --tag; the summary lists the jobs that failed"},
	{"ctagstring", "use --tagstring, which takes escapes such as \\033[32m"},
	{"i", "use -I {}"},
	{"parens plus rpl extensionreplace er U basenamereplace bnr dirnamereplace dnr basenameextensionreplace bner seqreplace slotreplace",
		"use {.} {/} {//} {/.} {#} {%}, or edit the input in a shell line, as in 'f={}; echo \"${f%%.*}\"'"},
	{"processslotvar", "use the placeholder {%}, as in env SLOT={%} COMMAND"},
	{"L l maxlines", "use -n N for N lines a command (-N under --pipe), and --colsep ' ' to split lines into words"},
	{"xargs s maxchars", "-X gives each command as many inputs as fit, and -n N fewer"},
	{"showlimits maxlinelengthallowed", "-X keeps below the system's limit by itself; getconf ARG_MAX shows it"},
	{"E e eof", "cut the input before it, as in sed '/^END$/,$d'"},
	{"skipfirstline", "use --header :, or tail -n +2"},
	{"shuf", "pass the inputs through shuf"},
	{"filter", "pass the inputs through grep or awk"},
	{"argsep argfilesep linkinputsource xapplyinputsource", "give the inputs on stdin or with -a FILE, and pair lists with :::+ or --link"},
	{"totaljobs total", "leave it out: the progress bar shows the total once the input has been read"},
	{"p interactive", "check the commands with --dry-run first"},
	{"o opentty tty T", "jobs have no terminal; run such commands in a shell loop"},
	{"H", "use --halt"},
	{"termseq", "a job gets SIGTERM, and SIGKILL after --grace TIME"},
	{"memfree memsuspend noswap", "jobs start only while there is memory for them; --memory SIZE says what each needs, and --memory-budget SIZE limits them all"},
	{"load limit", "limit the jobs with -j, as in -j 50%, or their starts with --rate"},
	{"nice", "start bossworker under nice: its jobs inherit that"},
	{"numberofcpus numberofsockets numberofcores numberofthreads usesocketsinsteadofthreads usecoresinsteadofthreads usecpusinsteadofcores",
		"-j counts the CPUs that nproc shows, as in -j 50%"},
	{"workdir wd", "change the directory in the command, as in 'cd DIR && COMMAND {}'"},
	{"tmpdir tempdir compress compressprogram usecompressprogram decompressprogram usedecompressprogram", "set TMPDIR, where large output waits"},
	{"files outputasfiles", "use --results DIR"},
	{"template tmpl", "make the file in the command, as with sed or envsubst"},
	{"recordenv session", "jobs inherit the environment, exported functions included; --env NAME is for a cluster"},
	{"J profile", "keep the flags in a shell alias or script"},
	{"shebang hashbang shebangwrap Y embed", "call bossworker run from a shell script"},
	{"roundrobin round", "bossworker map keeps -j programs running; or use --pipepart --block -1"},
	{"regexp regex", "--recstart and --recend take plain text, with escapes such as \\n"},
	{"removerecsep rrs", "drop the separators in the command, as with tr -d or sed"},
	{"blocktimeout bt", "use -N, which starts a job as soon as it has its records"},
	{"cat fifo", "with --pipe, name /dev/stdin as the command's file"},
	{"tee", "save the input in a file, and read it in the command: 'COMMAND {} < FILE'"},
	{"shard bin groupby", "split the input into a file for each key, as with awk, and run on the files"},
	{"V version minversion", "use bossworker --version"},
	{"shellcompletion", "use bossworker completion SHELL"},
	{"D debug bug citation bibtex", "see bossworker run --help"},
}

// ourWay returns how to do what a flag of the other tools does, or "" for any other name.
func ourWay(flag string) string {
	for _, foreign := range foreignFlags {
		if slices.Contains(strings.Fields(foreign.names), withoutHyphens(flag)) {
			return foreign.way
		}
	}
	return ""
}
