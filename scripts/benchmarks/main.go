// Command benchmarks is scripts/bench. Each suite is a file that registers its
// rows; every contender checks its own answers, and a wrong one ends the run.
package main

import (
	"flag"
	"fmt"
	"log"
	"maps"
	"os"
	"regexp"
	"runtime"
	"slices"
	"strings"
)

// suites maps a name to the function that prepares its rows.
var suites = map[string]func(*bench) ([]row, error){}

// A row is one kind of work.
type row struct {
	work, unit    string
	lowerIsBetter bool
	ours          measure
	peers         []peer
	// The ratio to the best peer that must be reached, and the aim; 0 for none.
	must, aim float64
	// A bound on our own figure, for a row that has no peer; 0 for none.
	bound float64
	// At most this many rounds, for a row that takes long; 0 for no limit.
	rounds int
}

// A measure does the work once, and returns a figure in its row's unit.
type measure func() (float64, error)

type peer struct {
	name    string
	measure measure
	// A reference is shown, but is not a candidate for the best peer.
	reference bool
}

func main() {
	log.SetFlags(0)
	names := slices.Sorted(maps.Keys(suites))
	b := new(bench)
	flag.StringVar(&b.python, "python", "python3", "the Python for the peers, with pebble installed")
	rounds := flag.Int("rounds", 5, "how often each contender runs")
	only := flag.String("only", "", "run only the rows whose work matches this regular expression")
	flag.Usage = func() {
		log.Printf("usage: scripts/bench [flags] [SUITE...]\nsuites: %s", strings.Join(names, " "))
		flag.PrintDefaults()
	}
	flag.Parse()
	if flag.NArg() > 0 {
		names = flag.Args()
	}
	filter, err := regexp.Compile(*only)
	if err == nil {
		err = b.run(names, filter, max(*rounds, 1))
	}
	if err != nil {
		log.Fatal(err)
	}
}

func (b *bench) run(names []string, filter *regexp.Regexp, rounds int) (err error) {
	b.dir, err = os.MkdirTemp("", "bench")
	if err != nil {
		return err
	}
	defer func() { _ = os.RemoveAll(b.dir) }()
	fmt.Printf("%s, %s/%s, %d CPUs; medians of %d rounds\n", runtime.Version(), runtime.GOOS, runtime.GOARCH, runtime.NumCPU(), rounds)
	for _, name := range names {
		if err := b.runSuite(name, filter, rounds); err != nil {
			return fmt.Errorf("%s: %w", name, err)
		}
	}
	return nil
}

func (b *bench) runSuite(name string, filter *regexp.Regexp, rounds int) error {
	if suites[name] == nil {
		return fmt.Errorf("there is no such suite")
	}
	defer b.cleanUp()
	fmt.Printf("\n## %s\n\n", name)
	rows, err := suites[name](b)
	if err != nil {
		return err
	}
	fmt.Println("| work | bossworker | peers | ratio to the best | mark |\n|---|---|---|---|---|")
	for _, r := range rows {
		if !filter.MatchString(r.work) {
			continue
		}
		medians, err := r.race(rounds)
		if err != nil {
			return fmt.Errorf("%s: %w", r.work, err)
		}
		fmt.Println(r.format(medians[0], medians[1:]))
	}
	return nil
}
