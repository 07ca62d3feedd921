package template

import (
	"strings"
	"testing"

	"github.com/bossworker/bossworker/test/testproc"
)

var bashLines = []string{
	"a &> f", "a &>> f", "a |& b", "a <<< x", "a >& f", "a 10> f", "exec {fd}> f", "a < /dev/tcp/localhost/1", "a <(b)", "a < *.txt",
	"[[ -f x ]]", "((x = 1))", "let x=1", "a $[1]", "a $((2 ** 3))", "a $((x++))", "a $((16#f))", "for ((;;)); do a; done",
	"a $'\\t'", `a $"x"`, "a {x,y}", "cp f{,.bak}", "for i in {1..3}; do a; done", "a [^x]", "a ~+", "case x in [^a]) ;; esac",
	"x=(1)", "x+=1", "x[0]=1", "a ${x[0]}", "a ${x:1}", "a ${x/a/b}", "a ${x^^}", "a ${!x}", "a ${x@Q}",
	"function f { a; }", "my-f() { a; }", "time a", "coproc a", "select x in a; do b; done", "case x in a) ;& b) ;; esac",
	"a $RANDOM", "a $((RANDOM % 3))", "a $SECONDS", "a $UID", "a $HOSTNAME", "a $PIPESTATUS", "a $BASHPID", "a b; c $_",
	"source f", ". f x", "declare x", "local -r x", "export -f f", "shopt -s nullglob", "pushd d", "mapfile x", "a & disown",
	"set -euo pipefail", "echo -e x", "echo -n -e x", "printf %q x", `printf '\x41'`, "read -a x", "read", "[ a == b ]",
	"trap a ERR", "trap a SIGINT", "kill -SIGTERM 1", "ulimit -u 9", "exec -a x y", "type -t x", "wait -n",
	"greet", "a | greet", "a | xargs bash -c 'greet x'",
}

var posixLines = []string{
	"a > f 2>&1", "a >&2", "a >&-", "a && b || c &\nd", "[ a = b ]", "a $((1 + -2 * x))", "a ${x:-y} ${x%.c} ${#x}", "a '{x,y}' \"[^a]\" [!a]",
	"echo -n x", `printf '%s\n' x`, "read -r x", "set -eu", "trap a EXIT INT", "export X=1", "f() { local x; }", ". f", "( (a) )",
	"a ${BASH_VERSION:-none}", "awk '{ print $1, $2 }' f | b",
}

func shellOf(t *testing.T, config Config, input string) (string, error) {
	t.Helper()
	template, err := Parse(config)
	if err != nil {
		return "", err
	}
	argv, err := template.Argv(1, [][]string{{input}})
	if err != nil {
		return "", err
	}
	return argv[0], nil
}

func TestLinesThatNeedBashGetIt(t *testing.T) {
	testproc.Need(t, "bash")
	t.Setenv(functionVariable("greet"), "() { :; }")
	for want, lines := range map[string][]string{"bash": bashLines, "/bin/sh": posixLines} {
		for _, line := range lines {
			for _, config := range []Config{one(line + ";"), one()} { // as the command, and as an input
				if got, err := shellOf(t, config, line); got != want {
					t.Errorf("%s: got %q, %v; want %s", line, got, err, want)
				}
			}
		}
	}
	if got, err := shellOf(t, one("greet", "{}"), "a"); got != "bash" {
		t.Errorf("an exported function among several words: got %q, %v", got, err)
	}
	if _, err := Parse(Config{Words: []string{"a &> f"}, Shell: "sh", Rows: 1, Width: 1}); err == nil {
		t.Error("sh was given a line that it would misread")
	}
}

func TestLinesThatNeedBashAreRefusedWithoutIt(t *testing.T) {
	t.Setenv("PATH", t.TempDir())
	t.Setenv(functionVariable("greet"), "() { :; }")
	for _, line := range bashLines {
		if _, err := Parse(one(line + ";")); err == nil || !strings.Contains(err.Error(), "needs bash") {
			t.Errorf("%s: got %v", line, err)
		}
	}
}

func TestWordsMeantForAShellAreRefused(t *testing.T) {
	t.Setenv("DEST", "/tmp")
	for refused, commands := range map[bool][]string{
		true: {
			"rm¦-f¦{}¦&&¦touch¦keep", "rm¦-f¦{}¦;¦typo¦keep", "a¦{}¦||¦b", "ls¦-t¦|¦head", "echo¦{}¦>¦out", "wc¦-l¦<", "a¦{}¦>>¦log", "a¦{}¦2>&1",
			"a¦{}¦2>/dev/null", "a¦{}¦>{.}.out", "a¦{}¦&>¦log", "a¦{}¦&", "cat¦{}¦| wc -l", "echo¦{};¦rm¦{}", "rm¦{} && touch keep", "echo¦{} > out",
			"grep¦x¦{}¦>¦out", "tr¦a¦b¦<¦{}", "test¦-f¦{}¦&&¦rm¦{}", "expr¦{}¦+¦1¦>¦{}.out", "find¦{}¦-exec¦ls¦{}¦;¦;¦rm¦x", "sort¦-t¦,¦{}¦|¦uniq",
			"mv¦{}¦$DEST/", "mv¦{}¦$(dirname {})/x", "mv¦{}¦`date +%F`", `rm¦-f¦x¦"{}"`, "A=1¦a¦{}", "perl¦-ne¦'print 1'", "gzip -9¦{}",
			"mv¦{}¦~", "mkdir¦-p¦~/out/{}",
		},
		false: {
			"cut¦-d¦|¦-f1¦{}", "tr¦|¦,", "tr¦,¦;", "expr¦{}¦>¦2", "find¦{}¦-exec¦ls¦{}¦;", "find¦{}¦-exec¦a¦{}¦;¦-exec¦b¦;", "grep¦-c¦>¦{}",
			"grep¦-A¦1¦>chr1¦{}", "grep¦-e¦&&¦-e¦||¦{}", "awk¦-F¦|¦{print $1}¦{}", "sort¦-t¦;¦{}", "tool¦-d¦|¦{}", "tool¦--delimiter¦>¦{}", "[¦{}¦<¦b¦]",
			"echo¦<{}>", "echo¦{} -> {.}", "echo¦{}|{#}", "echo¦$DEST", `printf¦<%s>\n`, "perl¦-e¦print;¦{}", "psql¦-c¦select 1;", "ssh¦{}¦a > b && c",
			"sh¦-c¦a > $DEST/x¦sh", "convert¦{}¦-resize¦9x9>¦out", "pip¦install¦{}>=1", "jq¦.a|length¦{}", "sed¦/a/{/x/d}¦{}", "a¦$NO_SUCH_VARIABLE",
			"python3¦-c¦print('{:5} {0}'.format(1))", "curl¦http://h/?a={}&b=1", "scp¦{}¦host:~/", "ssh¦{}¦ls¦~/x", "cut¦-d¦~¦-f1", "rm¦{}~", "tool¦-d¦~",
		},
	} {
		for _, command := range commands {
			_, err := Parse(one(strings.Split(command, "¦")...))
			if (err != nil) != refused || refused && !strings.Contains(err.Error(), "--pass-operators") {
				t.Errorf("%s: got %v", command, err)
			}
		}
	}
}

func TestReplaceDoesNotTurnAModifierIntoAFileName(t *testing.T) {
	_, err := Parse(Config{Words: []string{"mv", "@", "{.}.bak"}, Replace: "@", Rows: 1, Width: 1})
	if err == nil || !strings.Contains(err.Error(), "leave out -I") {
		t.Errorf("got %v", err)
	}
}
