package template

import (
	"cmp"
	"os"
	"os/exec"
	"slices"
	"strings"
	"testing"

	"pgregory.net/rapid"

	_ "github.com/bossworker/bossworker/test/seeded"
	"github.com/bossworker/bossworker/test/testproc"
)

func one(words ...string) Config { return Config{Words: words, Rows: 1, Width: 1} }

func TestExpansion(t *testing.T) {
	const file = "a b/c.tar.gz"
	batch := func(c Config) Config { c.Rows = 3; return c }
	pair := func(c Config) Config { c.Width = 2; return c }
	table := func(c Config) Config { c.Width, c.Columns = 2, []string{"Host", "log file"}; return c }
	for _, c := range []struct {
		config Config
		rows   string // rows end in ";" and cells in ","
		want   string
	}{
		{one("x", "{}", "{.}", "{/}", "{//}", "{/.}"), file, `x 'a b/c.tar.gz' 'a b/c.tar' c.tar.gz 'a b' c.tar`},
		{one("x", "{.}", "{/}", "{//}", "{/.}"), "d.d/.rc", `x d.d/.rc .rc d.d .rc`},
		{one("x", "{/}", "{//}"), "/top/", `x top /`},
		{one("x", "{//}"), "name", `x .`},
		{one("x", "{//}"), "http://h/a", `x http://h`},
		{one("x", "{#}:{%}"), "a", `x 7:1`},
		{one("gzip", "-k"), file, `gzip -k 'a b/c.tar.gz'`},
		{one("x", "${1}", "a{2}", "{print}", "f('{0}')", "@{-1}", "{1}"), "i", `x '${1}' 'a{2}' '{print}' 'f('\''{0}'\'')' '@{-1}' i`},
		{pair(one("x", "{-1}", "{-2.}", "{2 /}")), "a.c,d/b", `x d/b a b`},
		{batch(one("x", "{-1}")), "a;b", `x b`},
		{Config{Words: []string{"x", "{1}", "{2}"}, Columns: []string{"0.1", "1"}, Rows: 1, Width: 2}, "a,b", `x a b`},
		{Config{Words: []string{"grep", "b{1}", "{}"}, Replace: "{}", Rows: 1, Width: 1}, "a", `grep 'b{1}' a`},
		{Config{Words: []string{"echo", "hi", "{.}"}, Replace: "{}", Rows: 1, Width: 1}, "a", `echo hi '{.}'`},
		{Config{Words: []string{"x", "p-{}-q"}, NoContext: true, Rows: 3, Width: 1}, "a;b;c", `x p-a b c-q`},
		{Config{Words: []string{"x p-{}-q > f"}, NoContext: true, Rows: 3, Width: 1}, "a;b c", `x p-a 'b c'-q > f`},
		{Config{Words: []string{"x", "&&", "y"}, PassOperators: true, Rows: 1, Width: 1}, "a", `x '&&' y a`},
		{one("x $(({} * 2)) $((10#{}))"), "4", `bash -c 'x $((4 * 2)) $((10#4))'`},
		{one("x {} &> f"), "a", `bash -c 'x a &> f'`},
		{one("{}"), "a | b", `a | b`},
		{one("x", "{}"), "{#}", `x '{#}'`},
		{Config{Words: []string{"x", "{}", "@@.@@"}, Replace: "@@", Rows: 1, Width: 1}, "a", `x '{}' a.a`},
		{Config{Words: []string{"x", "y"}, Width: 1}, "a", `x y`},
		{one(), "a | b", `a | b`},
		{pair(one("x", "{2}", "{1.}", "{}", "<{}>")), "a.c,b", `x b a a.c b '<a.c b>'`},
		{batch(one("x", "d/{}", "{2}", "d/{3}")), "a;b", `x d/a d/b b`},
		{batch(one(`x "d/{}" > log`)), "a;b c", `x "d/a" "d/b c" > log`},
		{batch(one(`for f in {}; do x "$f"; done`)), "a;b c", `for f in a 'b c'; do x "$f"; done`},
		{table(one("x", "{host}", "{log_file/.}", "{2}", "%{url}")), "h,/v/l.txt", `x h l /v/l.txt '%{url}'`},
		{one("x | y"), "a b", `x | y 'a b'`},
		{one("x <"), "a b", `x < 'a b'`},
		{one("x;"), "a", `x;`},
		{one("x & # {}"), "a\nb", `x & # {}`},
		{one("while x; do y; done"), "a", `while x; do y; done`},
		{one(`find {} -exec x \{} +`), "a", `find a -exec x \{} +`},
		{one("x $(({#} * 2)) $(($(wc -l < {}) + 1))"), "a", `x $((7 * 2)) $(($(wc -l < a) + 1))`},
		{one("sh", "-c", `echo "$1" {#}`, "sh"), "a", `sh -c 'echo "$1" 7' sh`},
		{one("ssh", "-p", "22", "{}", "uptime"), "a b", `ssh -p 22 'a b' uptime`},
		{one("x \xe9{} | y"), "a", "x \xe9a | y"},
	} {
		var rows [][]string
		for row := range strings.SplitSeq(c.rows, ";") {
			rows = append(rows, strings.Split(row, ","))
		}
		template, err := Parse(c.config)
		if err != nil {
			t.Errorf("%q: %v", c.config.Words, err)
		} else if got, err := template.Show(7, rows); got != c.want {
			t.Errorf("%q:\n got %s, %v\nwant %s", c.config.Words, got, err, c.want)
		}
	}
}

func TestOnlyAPlainCommandSkipsTheShell(t *testing.T) {
	for line, plain := range map[string]bool{
		`cat -n "a b" '{}'x`: true, "cat": true,
		"cat *.{}": false, "cat ~/{}": false, "cat $HOME": false, "cat > f": false, "A=1 cat": false, "! cat": false,
		"cat &": false, `cat a\ b`: false, "exit {}": false, "cat; cat": false, "cat {a,b}": false,
	} {
		template, err := Parse(one(line))
		if err != nil {
			t.Fatal(err)
		}
		if argv, _ := template.Argv(1, [][]string{{"in"}}); (argv[0] == "cat") != plain {
			t.Errorf("%s: got %q", line, argv)
		}
	}
}

func TestEvaluationIsRefused(t *testing.T) {
	for want, commands := range map[string][]string{
		"name={}": {"declare -n n={}", "declare -a n={}", "mapfile {}", "export {}", "[[ -v {} ]]", "[ -v {} ]", "printf -v {} x", "read {}", "unset {}"},
		`eval 'echo "$f"'`: {
			"eval echo {}", `true && eval "echo '{}'"`, "eval", "command eval {}", `\eval {}`, "trap 'rm {}' EXIT", "eval ${x:-{}}",
			"x=$(eval {})", "PS4={}; set -x", "BASH_ENV={} bash x", "source <(echo {})", "mapfile -C {}", "eval¦echo",
		},
		`sh -c 'echo "$1"' sh {}`: {
			"sh -c 'echo {}'", "sh¦-c¦echo {}", "sh¦-c", "/bin/bash¦-euo¦pipefail¦-c¦{/}", "env¦A=1¦bash¦-lc¦--¦x {}", `"$SHELL" -c "x {}"`,
			"find . -exec sh -c 'x {}' ';' | y", "su¦me¦-c¦x {}", "su¦--command=x {}", "sh <<E\nx {}\nE", "bash <<< {}", "echo x {} | sh",
			"echo x {} | tr a b | sudo bash", "sh <(echo {})", "cat <<E | sh\n{}\nE",
		},
		"Perl expression": {"mv¦{}¦{= s:a:b: =}", "mv {} {= s:a:b: =}", "mv¦{}¦{=¦s:a:b:¦=}", "x {1=uq=}"},
		"string of GNU parallel": {
			"x {+/}", "x {+.}", "x {+..}", "x {+...}", "x {..}", "x {...}", "x {/..}", "x {1/...}", "x {##}", "x {0#}", "x {0%}", "x {0}",
			"x {choose_k}", "x {uniq}", "x {slot}", "x {sshlogin}", "x {hgrp}", "x {agrp}", "x {:-none}", "x {:2}", "x {:2:3}", "x {#a}",
			"x {##a}", "mv¦{}¦out/{%.gz}", "x {%%a}", "mv {} '{/a/b}'", "x {/#a/b}", "x {/%a/b}", "x {//a/b}", "x {^a}", "x {1^^a}", "x {//}/{/a/}",
		},
		"only GNU parallel sets":  {"x > out$PARALLEL_SEQ", "rm -r ${PARALLEL_TMP}/*", "sh¦-c¦x $PARALLEL_JOBSLOT"},
		"before it has the input": {"for i in {1..{}}; do x; done", "x {{}..9..2}", "ls ~{}"},
		"<<EOF":                   {"cat <<'E'\n{}\nE", "cat <<\\E\n{#}\nE"},
		"> {} 2>&1":               {"echo >&{}"},
		"expands nothing":         {"{}() { :; }"},
		"not a valid shell line":  {"echo 'a {}", "if {}"},
		"a job has only 1 of the": {"echo {2}"},
		"the command is empty":    {" "},
	} {
		for _, command := range commands {
			if _, err := Parse(one(strings.Split(command, "¦")...)); err == nil || !strings.Contains(err.Error(), want) {
				t.Errorf("%s: got %v, want a refusal with %s", command, err, want)
			}
		}
	}
}

func TestValuesThatWouldBeEvaluatedFailTheirJob(t *testing.T) {
	numbers, notNumbers := []string{"4", "0", "-12"}, []string{"010", "1.5", "", "x", "1+1", "a[$(x)]", "99999999999999999999"}
	type values struct{ good, bad []string }
	cases := map[string]values{
		"ssh¦-o¦BatchMode=yes¦host¦ls {}":  {[]string{"/var/log/a-1.txt"}, []string{"a; b", "$(x)", ""}},
		"ssh¦-p¦22¦{}¦uptime":              {[]string{"me@web-1"}, []string{"-oProxyCommand=touch x"}},
		"ssh {}.example.org uptime | cat":  {[]string{"web-1"}, []string{"-oProxyCommand=x"}},
		"ssh¦host¦{}":                      {[]string{"uname -r", "a | b"}, []string{"-oProxyCommand=x"}},
		"ssh¦host¦{}¦-l":                   {[]string{"ls"}, []string{"a b", "-oProxyCommand=x"}},
		"ssh -o ProxyCommand='nc {} 22' h": {[]string{"h"}, []string{"a; b"}},
		`f={}; ssh host "ls $f"`:           {[]string{"a"}, []string{"a; b"}},
		`ssh host "ls $(basename {})"`:     {[]string{"a"}, []string{"a; b"}},
		`ssh host "ls $(printf %q {})"`:    {[]string{"a; b"}, nil},
		"echo ls {} | ssh host":            {[]string{"a"}, []string{"a; b"}},
		"echo x {} > s{#}; sh s{#}":        {[]string{"a"}, []string{"a; b"}},
		"echo x {} | at now":               {[]string{"a"}, []string{"a; b"}},
		"echo x {} | su me":                {[]string{"a"}, []string{"a; b"}},
		"sed s/NAME/{}/ script | sh":       {[]string{"a"}, []string{"a; b"}},
		"cat {} | sh":                      {[]string{"a; b"}, nil},
		"sh < {}":                          {[]string{"a; b"}, nil},
		"echo {} >> log; sh x >> log":      {[]string{"a; b"}, nil},
		"echo {} > in; sh x in < in":       {[]string{"a; b"}, nil},
		"echo {} | ssh host cat":           {[]string{"a; b"}, nil},
		"rsync¦-e¦ssh¦a¦{}¦host:":          {[]string{"a; b"}, nil},
		"watch¦ls":                         {[]string{"a"}, []string{"a; b"}},
		"echo $((10#{}))":                  {[]string{"08"}, []string{"1+1"}},
		`eval "$(ssh-agent)"; x {} > out`:  {[]string{"a; $(b)"}, nil},
		`i=1; x $((i + 1)) {}`:             {[]string{"a[$(b)]"}, nil},
		`n={}; x $((n + 1))`:               {[]string{"010", "a (1).txt", "$5"}, []string{"a[$(b)]", "a[`b`]"}},
	}
	for _, line := range []string{
		"echo $(({} + 1))", "(( {} > 1 ))", "let x={}", "for ((i=0; i<{}; i++)); do :; done", "echo $[{}]", "echo ${a[{}]}", "a[{}]=1",
		"a=([{}]=1)", "echo ${x:{}}", "echo ${x:0:{}}", "[[ {} -eq 1 ]]", "declare -i n={}", "RANDOM={}",
	} {
		cases[line] = values{numbers, notNumbers}
	}
	for command, c := range cases {
		template, err := Parse(one(strings.Split(command, "¦")...))
		if err != nil {
			t.Errorf("%s: %v", command, err)
			continue
		}
		for _, input := range slices.Concat(c.good, c.bad) {
			if _, err := template.Argv(1, [][]string{{input}}); (err == nil) != slices.Contains(c.good, input) {
				t.Errorf("%s with %q: got %v", command, input, err)
			}
		}
	}
}

func TestZshEvaluatesInMorePlaces(t *testing.T) {
	testproc.Need(t, "zsh")
	for _, line := range []string{"printf %d {}", "exit {}", "integer n={}", "float n; n={}", "typeset -F n={}", "n={}; x ${(e)n}", "n={}; x ${~n}"} {
		if _, err := shellOf(t, Config{Words: []string{line}, Shell: "zsh", Rows: 1, Width: 1}, "path[$(x)]"); err == nil {
			t.Errorf("%s would run", line)
		}
	}
}

func TestVariablesAndNumber(t *testing.T) {
	t.Setenv(functionVariable("train"), `() { run "$EPOCHS"; }`)
	for command, want := range map[string]string{
		"x $LR ${B:-$C} $((D + 1)) $1 $? '$E' {#}": "B C D LR",
		"sh¦-c¦x $LR¦sh¦{#}":                       "LR",
		"train¦--lr":                               "BASH_FUNC_train%% EPOCHS",
		"echo¦$LR":                                 "",
	} {
		template, err := Parse(one(strings.Split(command, "¦")...))
		if err != nil {
			t.Fatal(err)
		}
		if got := strings.Join(template.Variables(), " "); got != want || template.UsesNumber() != strings.Contains(command, "{#}") {
			t.Errorf("%s: got %q and UsesNumber %v, want %q", command, got, template.UsesNumber(), want)
		}
	}
	if got := VariablesOf("a $B | c $A"); !slices.Equal(got, []string{"A", "B"}) {
		t.Errorf("got %q", got)
	}
}

func TestLiteral(t *testing.T) {
	for command, want := range map[string]string{"mv¦{}¦{.}¦{= =}": "mv", "echo {}": "/bin/sh", "a &> {}": "bash"} {
		words := strings.Split(command, "¦")
		argv, err := Literal(words, "")
		if err != nil || argv[0] != want || !slices.Equal(argv[len(argv)-len(words):], words) {
			t.Errorf("%s: got %q, %v", command, argv, err)
		}
	}
}

func TestText(t *testing.T) {
	text, err := Config{Rows: 2, Width: 2, Columns: []string{"host", "path"}}.ParseText("{#} && {path/} $x")
	if err != nil {
		t.Fatal(err)
	}
	if got := text.Expand(3, [][]string{{"h", "d/a"}, {"i", "d/b"}}); got != "3 && a b $x" {
		t.Errorf("got %q", got)
	}
}

func TestInputOnStdinHasNoPlaceholder(t *testing.T) {
	if _, err := Parse(Config{Words: []string{"wc", "{}"}}); err == nil || !strings.Contains(err.Error(), "on stdin") {
		t.Errorf("got %v", err)
	}
	template, err := Parse(Config{Words: []string{"gzip > {#}.gz"}})
	if err != nil {
		t.Fatal(err)
	}
	if got, err := template.Show(2, nil); got != "gzip > 2.gz" {
		t.Errorf("got %q, %v", got, err)
	}
}

// Each line prints its input between angle brackets, through a real shell.
var printers = []string{
	`printf '<%s>' {};`,
	`printf '<%s>' "{}";`,
	`printf '<%s>' '{}';`,
	`printf %s '<'{}">";`,
	`printf %s "<$unset{}>"`,
	`f() { printf '<%s>' {}; }; set -- x; f y`,
	`x={}; printf '<%s>' "$x" $1`,
	`printf %s "$(printf '<%s>' {})"`,
	"printf %s \"`printf '<%s>' '{}'`\"",
	`printf '<%s>' "${unset:-{}}"`,
	`x="\{}"; printf '<%s>' "${x#?}"`,
	`case {} in {}) printf '<%s>' {};; esac`,
	"printf %s \"$(cat <<E\n<{}>\nE\n)\"",
	`sh -c 'printf "<%s>" "$1"' sh {}`,
	`f={}; eval 'printf "<%s>" "$f"'`,
	`printf %s "$(echo "<{}>")"`,
	`f={}; x=$(echo "<$f>"); printf %s "$x"`,
	`echo 'a\tb' > /dev/null; printf %s "$(command echo "<{}>")"`,
}

func TestInputsStayText(t *testing.T) {
	dir := t.TempDir()
	shells := []string{""}
	for _, shell := range []string{"bash", "zsh", "mksh"} {
		if _, err := exec.LookPath(shell); err == nil {
			shells = append(shells, shell)
		}
	}
	check := func(fatalf func(string, ...any), shell, line, input string) {
		template, err := Parse(Config{Words: []string{line}, Shell: shell, Rows: 1, Width: 1})
		if err != nil {
			fatalf("%s: %v", line, err)
		}
		argv, _ := template.Argv(1, [][]string{{input}})
		shown, _ := template.Show(1, [][]string{{input}})
		for _, argv := range [][]string{argv, {cmp.Or(shell, "sh"), "-c", shown}} {
			cmd := exec.Command(argv[0], argv[1:]...)
			cmd.Dir, cmd.Env = dir, append(os.Environ(), "LC_ALL=C")
			if out, err := cmd.CombinedOutput(); err != nil || string(out) != "<"+input+">" {
				fatalf("%q printed %q, %v", argv, out, err)
			}
		}
	}
	for _, shell := range shells {
		for _, line := range printers {
			check(t.Fatalf, shell, line, "$(touch x) `touch x` a'b\"c\\ *\nE\n\xff")
		}
	}
	rapid.Check(t, func(t *rapid.T) {
		tokens := []string{"'", `"`, `\`, "$", "`", "(", ")", "{}", " ", "\n", ";", "*", "-n", "touch x", "c", "t", "#", "é", "\xff", "~", "E"}
		input := strings.Join(rapid.SliceOf(rapid.SampledFrom(tokens)).Draw(t, "input"), "")
		check(t.Fatalf, rapid.SampledFrom(shells).Draw(t, "shell"), rapid.SampledFrom(printers).Draw(t, "line"), input)
	})
	if made, _ := os.ReadDir(dir); len(made) > 0 {
		t.Errorf("an input ran and made %s", made[0].Name())
	}
}

// Whatever the line, the code that a shell gets does not depend on the input.
func FuzzParse(f *testing.F) {
	for _, line := range printers {
		f.Add(line, uint8(1))
	}
	f.Add("a `b \\`c {}\\` {2/.}` $'\\{}' # {#}", uint8(2))
	f.Fuzz(func(t *testing.T, line string, rows uint8) {
		template, err := Parse(Config{Words: []string{line}, Shell: "sh", Rows: int(rows % 3), Width: 1})
		if err != nil || strings.Contains(line, "INPUT") {
			return
		}
		inputs := slices.Repeat([][]string{{"INPUT"}}, max(1, int(rows%3)))
		if template.inputIsLine(inputs) { // the command is a bare {}, which asks for the input to run
			return
		}
		argv, err := template.Argv(1, inputs)
		if err == nil && (strings.Contains(argv[3], "INPUT") || strings.ContainsAny(argv[3], tokenOpen+tokenClose)) {
			t.Fatalf("%q", argv)
		}
	})
}
