// Package finding sums up an audit for people, with equal findings folded.
package finding

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/bossworker/bossworker/cmd/bossworker/internal/audit"
	"github.com/bossworker/bossworker/cmd/bossworker/internal/audit/inventory"
	"github.com/bossworker/bossworker/cmd/bossworker/internal/text"
)

// Findings collects the verdicts of one run.
type Findings struct {
	steps     []string
	healthy   []string
	unchecked []string
	// passedEarlier count as healthy, though this run did not check them.
	passedEarlier []string
	// faulty holds, for each fault and for each comparison within it, the hosts.
	faulty map[fault]map[comparison][]string
	failed int
}

type fault struct{ step, problem string }

type comparison struct{ expected, found string }

// New returns an empty collection, whose faults are shown in the order of steps.
func New(steps []string) *Findings {
	return &Findings{steps: steps, faulty: map[fault]map[comparison][]string{}}
}

// Add records the verdict on one host, which is listed under each of its faults.
func (f *Findings) Add(v audit.Verdict) {
	label, failed := audit.Label(v.Host), v.FailedSteps()
	for _, step := range failed {
		key, detail := fault{step.Name, step.Problem}, comparison{}
		if step.Found != "" {
			detail = comparison{step.Expected, step.Found}
		}
		if f.faulty[key] == nil {
			f.faulty[key] = map[comparison][]string{}
		}
		f.faulty[key][detail] = append(f.faulty[key][detail], label)
	}
	switch {
	case len(failed) > 0:
		f.failed++
	case v.Status == audit.OK:
		f.healthy = append(f.healthy, label)
	default:
		f.unchecked = append(f.unchecked, label)
	}
}

// AddPassedEarlier records a host that a resumed audit leaves out.
func (f *Findings) AddPassedEarlier(h inventory.Host) {
	f.passedEarlier = append(f.passedEarlier, audit.Label(h))
}

// Clean reports whether every host was checked and passed.
func (f *Findings) Clean() bool { return f.failed == 0 && len(f.unchecked) == 0 }

// Headline counts the hosts in one line, such as "3 of 480 hosts failed".
func (f *Findings) Headline() string {
	total := text.Count(f.failed+len(f.healthy)+len(f.passedEarlier)+len(f.unchecked), "host")
	switch {
	case f.Clean():
		return total + " passed"
	case f.failed == 0:
		return fmt.Sprintf("%d of %s not checked", len(f.unchecked), total)
	case len(f.unchecked) == 0:
		return fmt.Sprintf("%d of %s failed", f.failed, total)
	}
	return fmt.Sprintf("%d of %s failed, %d not checked", f.failed, total, len(f.unchecked))
}

// String lists the faults by step, then the hosts that were not checked, then
// those that passed. It is safe for a terminal.
func (f *Findings) String() string {
	var b strings.Builder
	for _, fault := range f.faults() {
		count := 0
		var entries []string
		for detail, hosts := range f.faulty[fault] {
			count += len(hosts)
			entries = append(entries, "  "+Fold(hosts)+detail.String()+"\n")
		}
		slices.Sort(entries)
		fmt.Fprintf(&b, "%s: %s (%s)\n%s", fault.step, text.Line(fault.problem), text.Count(count, "host"), strings.Join(entries, ""))
	}
	writeHosts(&b, "not checked", f.unchecked)
	writeHosts(&b, "ok", f.healthy)
	writeHosts(&b, "ok in an earlier run", f.passedEarlier)
	return b.String()
}

func writeHosts(b *strings.Builder, heading string, hosts []string) {
	if len(hosts) > 0 {
		fmt.Fprintf(b, "%s (%s)\n  %s\n", heading, text.Count(len(hosts), "host"), Fold(hosts))
	}
}

// String marks each line of a host's own text, so that none can pass for a line of ours.
func (c comparison) String() string {
	if c.expected != "" {
		return "  expected " + c.expected + ", found " + text.Line(c.found)
	}
	var b strings.Builder
	for line := range strings.Lines(c.found) {
		b.WriteString("\n    | " + text.Line(strings.ReplaceAll(strings.TrimRight(line, "\r\n"), "\t", " ")))
	}
	return b.String()
}

func (f *Findings) faults() []fault {
	return slices.SortedFunc(maps.Keys(f.faulty), func(a, b fault) int {
		return cmp.Or(cmp.Compare(slices.Index(f.steps, a.step), slices.Index(f.steps, b.step)), cmp.Compare(a.problem, b.problem))
	})
}

// Key is equal for two runs with the same faults on the same hosts. It leaves
// out what checks print, where a time or a load differs on every run, and the
// line numbers of flaws.
func (f *Findings) Key() string {
	var lines []string
	for fault, details := range f.faulty {
		for detail, hosts := range details {
			if !slices.Contains(audit.BuiltIn, fault.step) {
				detail = comparison{}
			}
			for _, host := range hosts {
				lines = append(lines, fmt.Sprintf("%s %q %q", host, fault, detail))
			}
		}
	}
	slices.Sort(lines)
	return fmt.Sprint(lines, len(f.unchecked) > 0)
}
