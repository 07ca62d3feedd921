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
		{one("x", "${1}", "a{2}", "{print}", "{0}", "{1}"), "i", `x '${1}' 'a{2}' '{print}' '{0}' i`},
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
		"expr {}": {
			"echo $(({} + 1))", `echo "$(( "{}" ))"`, "(( {} > 1 ))", "let x={}", "for ((i=0; i<{}; i++)); do :; done", "echo $[{}]",
			"echo ${a[{}]}", "a[{}]=1", "a=([{}]=1)", "echo ${x:{}}", "echo ${x:0:{}}", "[[ {} -eq 1 ]]",
		},
		"name={}": {"declare -i n={}", "export {}", "[[ -v {} ]]", "[ -v {} ]", "printf -v {} x", "read {}", "unset {}"},
		`eval 'echo "$f"'`: {
			"eval echo {}", `true && eval "echo '{}'"`, "eval", "command eval {}", `\eval {}`, "trap 'rm {}' EXIT", "eval ${x:-{}}",
			"x=$(eval {})", "eval¦echo",
		},
		`sh -c 'echo "$1"' sh {}`: {
			"sh -c 'echo {}'", "sh¦-c¦echo {}", "sh¦-c", "/bin/bash¦-euo¦pipefail¦-c¦{/}", "env¦A=1¦bash¦-lc¦--¦x {}", `"$SHELL" -c "x {}"`,
			"find . -exec sh -c 'x {}' ';' | y", "su¦me¦-c¦x {}", "su¦--command=x {}", "sh <<E\nx {}\nE", "bash <<< {}", "echo x {} | sh",
		},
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

func TestRemoteShellsGetOnlyInertValues(t *testing.T) {
	template, err := Parse(one("ssh", "-o", "BatchMode=yes", "host", "ls {}"))
	if err != nil {
		t.Fatal(err)
	}
	for input, ok := range map[string]bool{"/var/log/a-1.txt": true, "a; b": false, "$(x)": false, "": false} {
		if _, err := template.Argv(1, [][]string{{input}}); (err == nil) != ok {
			t.Errorf("%q: got %v", input, err)
		}
	}
}

func TestAnInputIsNoOptionOfSSH(t *testing.T) {
	for _, config := range []Config{one("ssh", "-p", "22", "{}", "uptime"), one("ssh {}.example.org uptime | cat")} {
		template, err := Parse(config)
		if err != nil {
			t.Fatal(err)
		}
		for input, ok := range map[string]bool{"me@web-1": true, "-oProxyCommand=touch x": false} {
			if _, err := template.Argv(1, [][]string{{input}}); (err == nil) != ok {
				t.Errorf("%q in %q: got %v", input, config.Words, err)
			}
		}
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
		tokens := []string{"'", `"`, `\`, "$", "`", "(", ")", "{}", " ", "\n", ";", "*", "-n", "touch x", "#", "é", "\xff", "~", "E"}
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
		argv, err := template.Argv(1, slices.Repeat([][]string{{"INPUT"}}, max(1, int(rows%3))))
		if err == nil && (strings.Contains(argv[3], "INPUT") || strings.ContainsAny(argv[3], markOpen+markClose)) {
			t.Fatalf("%q", argv)
		}
	})
}
