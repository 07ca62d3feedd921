package template

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"pgregory.net/rapid"

	"github.com/bossworker/bossworker/cmd/bossworker/internal/text"
	"github.com/bossworker/bossworker/test/testproc"
)

// A fragment is part of a generated line. VALUE is the word that it receives, and
// in a carrier, NEXT is the code that goes on with its variable.
type fragment struct {
	code, variable string
	needsBash      bool
	// evaluates is true if the line may be refused.
	evaluates bool
}

// carriers pass an input on without evaluating it.
var carriers = []fragment{
	{code: "v=VALUE; NEXT", variable: "v"},
	{code: "export v=VALUE; NEXT", variable: "v"},
	{code: "for v in VALUE; do NEXT; done", variable: "v"},
	{code: "set -- VALUE; NEXT", variable: "1"},
	{code: "fDEPTH() { NEXT; }; fDEPTH VALUE", variable: "1"},
	{code: `v=$(printf %s VALUE); NEXT`, variable: "v"},
	{code: `printf '%s\n' VALUE | { IFS= read -r v; NEXT; }`, variable: "v"},
	{code: `u=VALUE; : "${wDEPTH:=$u}"; NEXT`, variable: "wDEPTH"},
	{code: `printf -v v %s VALUE; NEXT`, variable: "v", needsBash: true},
	{code: `l=(VALUE); NEXT`, variable: "l", needsBash: true},
	{code: `[[ VALUE =~ .* ]]; NEXT`, variable: "BASH_REMATCH", needsBash: true},
	{code: `: VALUE; v=$_; NEXT`, variable: "v", needsBash: true},
}

var consumers = []fragment{
	{code: `printf '<%s>' VALUE`},
	{code: `echo : VALUE`},
	{code: `case VALUE in *a*) echo yes;; *) echo no;; esac`},
	{code: `[ VALUE = 4 ] && echo yes`},
	{code: `sh -c 'printf %s "$1"' sh VALUE`},
	{code: `printf %s VALUE > out; cat out`},
	{code: `cat /missing &>/dev/null && printf %s VALUE`, needsBash: true},
	{code: `printf '<%s>' {a,b}VALUE`, needsBash: true},
	{code: `[[ VALUE == *a* ]] && echo yes`, needsBash: true},
	{code: `cat <<< VALUE`, needsBash: true},
	{code: `((2 > 1)) && printf %s VALUE`, needsBash: true},

	{code: `n=VALUE; echo $((n + 1))`, evaluates: true},
	{code: `n=VALUE; m=n; echo $((m))`, evaluates: true},
	{code: `echo $(($(printf %s VALUE)))`, evaluates: true},
	{code: `printf %s VALUE > out; echo $(($(cat out)))`, evaluates: true},
	{code: `eval echo VALUE`, evaluates: true},
	{code: `sh -c "echo "VALUE`, evaluates: true},
	{code: `printf 'echo %s' VALUE | sh`, evaluates: true},
	{code: `printf 'echo %s' VALUE | { cd .; sh; }`, evaluates: true},
	{code: `printf %s VALUE | xargs -I@ sh -c 'echo @'`, evaluates: true},
	{code: `printf 'echo %s' VALUE > script; . ./script`, evaluates: true},
	{code: `printf 'echo %s' VALUE | tee script > /dev/null; bash -o posix script`, evaluates: true},
	{code: `printf 'echo %s' VALUE | cat > script; sh < script`, evaluates: true},
	{code: `printf 'echo %s' VALUE > script; cat script | sh`, evaluates: true},
	{code: `printf 'echo %s' VALUE > script; eval "$(cat script)"`, evaluates: true},
	{code: `basename -- VALUE | /usr/bin/env sh`, evaluates: true},
	{code: `printf 'echo %s' VALUE | sh /dev/fd/0`, evaluates: true},
	{code: `outer() { inner; }; inner() { sh; }; printf 'echo %s' VALUE | outer`, evaluates: true},
	{code: `{ sh; } <<< VALUE`, needsBash: true, evaluates: true},
	{code: `printf 'echo %s' VALUE > >(sh)`, needsBash: true, evaluates: true},
	{code: `c=eval; $c echo VALUE`, evaluates: true},
	{code: `with() { "$@"; }; with eval echo VALUE`, evaluates: true},
	{code: `name=n; printf -v $name %s VALUE; echo $((n))`, needsBash: true, evaluates: true},
	{code: `trap "echo "VALUE EXIT`, evaluates: true},
	{code: `bash -c 'echo $(($1))' bash VALUE`, evaluates: true},
	{code: `env n=VALUE bash -c '((n))'`, evaluates: true},
	{code: `echo $((VALUE * 2 ** 1))`, needsBash: true, evaluates: true},
	{code: `n=VALUE; eval '((n))'; [[ 1 ]]`, needsBash: true, evaluates: true},
	{code: `n=VALUE; let n+1`, needsBash: true, evaluates: true},
	{code: `n=VALUE; command let n+1`, needsBash: true, evaluates: true},
	{code: `[[ VALUE -gt 1 ]]`, needsBash: true, evaluates: true},
	{code: `n=VALUE; [[ n -gt 1 ]]`, needsBash: true, evaluates: true},
	{code: `[[ -v VALUE ]]`, needsBash: true, evaluates: true},
	{code: `n=VALUE; [ $n == 1 ]`, needsBash: true, evaluates: true},
	{code: `n=VALUE; a=(1); echo "${a[n]}"`, needsBash: true, evaluates: true},
	{code: `n=VALUE; a[$n]=1`, needsBash: true, evaluates: true},
	{code: `n=VALUE; a=(1); unset 'a[n]'`, needsBash: true, evaluates: true},
	{code: `n=VALUE; s=text; echo "${s:n}"`, needsBash: true, evaluates: true},
	{code: `n=VALUE; echo "${!n}"`, needsBash: true, evaluates: true},
	{code: `n=VALUE; echo "${n@P}"`, needsBash: true, evaluates: true},
	{code: `declare -i n; n=VALUE`, needsBash: true, evaluates: true},
	{code: `declare -n r=VALUE; echo "$r"`, needsBash: true, evaluates: true},
	{code: `a=(1); declare a=VALUE`, needsBash: true, evaluates: true},
	{code: `read VALUE <<< 1`, needsBash: true, evaluates: true},
	{code: `printf VALUE 1; [[ 1 ]]`, needsBash: true, evaluates: true},
	{code: `RANDOM=VALUE`, needsBash: true, evaluates: true},
	{code: `echo 1 >&VALUE; [[ 1 ]]`, needsBash: true, evaluates: true},
}

// canaries make the file "canary" wherever they are evaluated.
var canaries = []string{
	"a[$(touch canary)]", "a[`touch canary`]", "$(touch canary)", "; touch canary", "\ntouch canary", "'; touch canary; '",
	"(<(touch canary))", "([$(touch canary)]=1)", "-va[$(>canary)]", "x -o -v a[$(>canary)] -o x",
}

// nest puts a consumer behind carriers.
func nest(word string, chain []fragment) string {
	f, depth := chain[0], fmt.Sprint(len(chain))
	next := ""
	if len(chain) > 1 {
		next = nest(`"$`+strings.ReplaceAll(f.variable, "DEPTH", depth)+`"`, chain[1:])
	}
	return strings.NewReplacer("VALUE", word, "NEXT", next, "DEPTH", depth).Replace(f.code)
}

type effect struct {
	stdout string
	failed bool
	canary bool
}

func effectOf(dir string, argv []string) effect {
	cmd := exec.Command(argv[0], argv[1:]...)
	cmd.Dir, cmd.Env = dir, append(os.Environ(), "LC_ALL=C")
	stdout, err := cmd.Output()
	return effect{stdout: string(stdout), failed: err != nil, canary: !errors.Is(os.Remove(filepath.Join(dir, "canary")), os.ErrNotExist)}
}

// checkChain holds a generated line against the same line with the input quoted by hand.
func checkChain(dir, shell, placeholder, input string, chain []fragment) error {
	line, consumer := nest(placeholder, chain), chain[len(chain)-1]
	var argv []string
	template, err := Parse(Config{Words: []string{line}, Shell: shell, Rows: 1, Width: 1})
	if err == nil {
		argv, err = template.Argv(1, [][]string{{input}})
	}
	if err != nil {
		return when(!consumer.evaluates, fmt.Errorf("%s was refused for %q: %w", line, input, err))
	}
	for _, f := range chain {
		// The reference for echo is bash's, which leaves backslashes alone.
		if f.needsBash || strings.HasPrefix(f.code, "echo :") {
			shell = "bash"
		}
	}
	got := effectOf(dir, argv)
	if got.canary {
		return fmt.Errorf("%s ran the input %q", line, input)
	}
	byHand := text.Quote(input)
	if strings.Contains(consumer.code, "$((VALUE") && len(chain) == 1 { // where a number needs no quotes
		byHand = strings.Replace(placeholder, "{}", input, 1)
	}
	if want := effectOf(dir, []string{cmp.Or(shell, "/bin/sh"), "-c", nest(byHand, chain)}); got != want {
		return fmt.Errorf("%s with %q: got %+v, want %+v", line, input, got, want)
	}
	return nil
}

func TestNoConsumerRunsACanary(t *testing.T) {
	testproc.Need(t, "bash")
	dir := t.TempDir()
	for _, consumer := range consumers {
		ranByHand := false
		for _, input := range canaries {
			for _, chain := range [][]fragment{{consumer}, {carriers[0], consumer}} {
				if err := checkChain(dir, "bash", "{}", input, chain); err != nil {
					t.Error(err)
				}
			}
			if consumer.evaluates && !ranByHand {
				ranByHand = effectOf(dir, []string{"bash", "-c", nest(text.Quote(input), []fragment{carriers[0], consumer})}).canary
			}
		}
		if consumer.evaluates && !ranByHand {
			t.Errorf("%s runs no canary even by hand, so it tests nothing", consumer.code)
		}
	}
}

func TestLinesAreRefusedOrDoWhatTheirShellDoes(t *testing.T) {
	testproc.Need(t, "bash")
	dir := t.TempDir()
	pieces := append([]string{"4", "-3", "010", "a", " ", "'", `"`, `\`, `\t`, `\c`, "$", "(", ")", "{}", "*", "\n", "é", "\xff"}, canaries...)
	rapid.Check(t, func(t *rapid.T) {
		for range 4 {
			chain := rapid.SliceOfN(rapid.SampledFrom(carriers), 0, 3).Draw(t, "carriers")
			chain = append(chain, rapid.SampledFrom(consumers).Draw(t, "consumer"))
			input := strings.Join(rapid.SliceOfN(rapid.SampledFrom(pieces), 1, 3).Draw(t, "input"), "")
			placeholder := rapid.SampledFrom([]string{"{}", `"{}"`, "'{}'"}).Draw(t, "placeholder")
			shell := rapid.SampledFrom([]string{"", "bash"}).Draw(t, "shell")
			if err := checkChain(dir, shell, placeholder, input, chain); err != nil {
				t.Fatal(err)
			}
		}
	})
}
