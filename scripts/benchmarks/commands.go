package main

import (
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"time"
)

func init() { suites["commands"] = commands }

// commands races `bossworker run` against xargs and GNU parallel. Each time is
// that of the whole program, start-up included.
func commands(b *bench) ([]row, error) {
	for _, tool := range []string{"xargs", "parallel"} {
		version, err := output(exec.Command(tool, "--version"))
		if err != nil {
			return nil, fmt.Errorf("this suite needs GNU xargs and GNU parallel: %w", err)
		}
		first, _, _ := strings.Cut(version, "\n")
		fmt.Printf("Peer: %s\n\n", first)
	}
	program, err := b.build("cmd/bossworker")
	if err != nil {
		return nil, err
	}
	echoes, sleeps, lines := b.listOf(3000, ""), b.listOf(500, ""), b.listOf(1000, "")
	moreEchoes := b.listOf(30_000, "")
	all := []string{"-k", "--json", "--attempts", "2", "--report", filepath.Join(b.dir, "report.html")}
	const sleeper, pipeline = "sleep 2 && echo {}", "echo {} | cat"
	ourEcho := echoes.perSecond(echoes.seconds(program, "run", "-j2", "/bin/echo"))
	return append([]row{
		{work: "3,000 runs of `/bin/echo` at `-j2`, against xargs", unit: "/s", ours: ourEcho, must: 1,
			peers: []peer{{name: "xargs", measure: echoes.perSecond(echoes.seconds("xargs", "-P2", "-n1", "/bin/echo"))}}},
		{work: "the same, against GNU parallel", unit: "/s", ours: ourEcho, must: 5, rounds: 3,
			peers: []peer{{name: "parallel", measure: echoes.perSecond(echoes.seconds("parallel", "-j2", "/bin/echo"))}}},
		{work: "1,000 shell pipelines at `-j8`", unit: "/s", must: 1, ours: lines.perSecond(lines.seconds(program, "run", "-j8", pipeline)),
			peers: []peer{{name: "xargs", measure: lines.perSecond(lines.seconds("xargs", "-P8", "-I{}", "sh", "-c", pipeline))}}},
		{work: "500 commands that sleep 2 s, at `-j500`", unit: "s", lowerIsBetter: true, bound: 3, rounds: 3,
			ours:  sleeps.seconds(program, "run", "-j500", sleeper),
			peers: []peer{{name: "xargs", measure: sleeps.seconds("xargs", "-P500", "-I{}", "sh", "-c", sleeper)}}},
		{work: "ten times as many: 30,000 runs with `-k --json --joblog --report --attempts 2`", unit: "/s", rounds: 1,
			ours: moreEchoes.perSecond(moreEchoes.seconds(program, slices.Concat([]string{"run", "-j2", "--joblog", filepath.Join(b.dir, "log")}, all, []string{"/bin/echo"})...))},
	}, streamRows(b, program)...), nil
}

// An inputList is a file of numbered lines, and the error in writing it.
type inputList struct {
	path  string
	items []string
	err   error
}

func (b *bench) listOf(n int, prefix string) inputList {
	list := inputList{path: filepath.Join(b.dir, "list-"+strconv.Itoa(n))}
	for i := range n {
		list.items = append(list.items, prefix+strconv.Itoa(i))
	}
	list.err = os.WriteFile(list.path, []byte(strings.Join(list.items, "\n")+"\n"), 0o600)
	return list
}

// seconds times a program that reads the list and must print each item once.
func (l inputList) seconds(program string, args ...string) measure {
	return l.timed(l.checkItems, program, args...)
}

func (l inputList) timed(check func(out string) error, program string, args ...string) measure {
	return func() (float64, error) {
		if l.err != nil {
			return 0, l.err
		}
		stdin, err := os.Open(l.path)
		if err != nil {
			return 0, err
		}
		defer stdin.Close()
		cmd := exec.Command(program, args...)
		cmd.Stdin = stdin
		start := time.Now()
		out, err := output(cmd)
		elapsed := time.Since(start)
		if err != nil {
			return 0, err
		}
		return elapsed.Seconds(), check(out)
	}
}

func (l inputList) checkItems(out string) error {
	seen := map[string]int{}
	for line := range strings.SplitSeq(out, "\n") {
		var result struct{ Input string }
		if strings.HasPrefix(line, "{") && json.Unmarshal([]byte(line), &result) == nil {
			line = result.Input
		}
		for item := range strings.FieldsSeq(line) {
			seen[item]++
		}
	}
	for _, item := range l.items {
		if seen[item] != 1 {
			return fmt.Errorf("%s was printed %d times", item, seen[item])
		}
	}
	return nil
}

// checkDigits is checkItems for xargs, which mixes long outputs even within a word.
func (l inputList) checkDigits(out string) error {
	all := strings.Join(l.items, "")
	for _, digit := range strings.Split("0123456789", "") {
		got, want := strings.Count(out, digit), strings.Count(all, digit)
		if got != want {
			return fmt.Errorf("the digit %s was printed %d times, not %d", digit, got, want)
		}
	}
	return nil
}

func (l inputList) perSecond(seconds measure) measure {
	return func() (float64, error) {
		elapsed, err := seconds()
		return float64(len(l.items)) / elapsed, err
	}
}
