package finding

import (
	"fmt"
	"slices"
	"strconv"
	"strings"
	"testing"

	"pgregory.net/rapid"

	"github.com/bossworker/bossworker/cmd/bossworker/internal/audit"
	"github.com/bossworker/bossworker/cmd/bossworker/internal/audit/inventory"
	_ "github.com/bossworker/bossworker/test/seeded"
)

func TestFold(t *testing.T) {
	for names, want := range map[string]string{
		"web003 web001 web002 web005 db": "db web[001-003,005]",
		"n9 n10 n11 n099 n100":           "n[9-11,099-100]",
		"a1.dc1 a2.dc1 a3.dc1 a1.dc2":    "a1.dc2 a[1-3].dc1",
		"a# a1":                          "a1 a#",
		"10.0.0.1 10.0.0.2":              "10.0.0.[1-2]",
	} {
		if got := Fold(strings.Fields(names)); got != want {
			t.Errorf("%s: got %q, want %q", names, got, want)
		}
	}
}

func unfold(folded string) (names []string) {
	for word := range strings.FieldsSeq(folded) {
		before, rest, isSet := strings.Cut(word, "[")
		set, after, _ := strings.Cut(rest, "]")
		if !isSet {
			names = append(names, word)
			continue
		}
		for span := range strings.SplitSeq(set, ",") {
			from, to, _ := strings.Cut(span, "-")
			first, _ := strconv.Atoi(from)
			last, _ := strconv.Atoi(to)
			for n := first; n <= max(first, last); n++ {
				names = append(names, fmt.Sprintf("%s%0*d%s", before, len(from), n, after))
			}
		}
	}
	return names
}

func TestFoldLosesAndInventsNothing(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		names := rapid.SliceOfDistinct(rapid.StringMatching(`[ab]?[0129]{1,3}(-[12])?|[ab]`), rapid.ID).Draw(t, "names")
		got := unfold(Fold(names))
		slices.Sort(got)
		if !slices.Equal(got, slices.Sorted(slices.Values(names))) {
			t.Fatalf("%q became %q", names, Fold(names))
		}
	})
}

func collect(steps map[string]audit.Step) *Findings {
	f := New([]string{"dns", "ping", "disk"})
	for name, step := range steps {
		f.Add(audit.Verdict{Host: inventory.Host{Name: name}, Status: step.Status, Steps: []audit.Step{step}})
	}
	return f
}

func TestFindings(t *testing.T) {
	silent := audit.Step{Name: "ping", Status: audit.Timeout, Problem: "no answer"}
	f := collect(map[string]audit.Step{
		"a1": silent, "a2": silent,
		"b": {Name: "disk", Status: audit.Failed, Problem: "exited", Found: "full\x1b[2J\nok (9 hosts)"},
		"c": {Name: "dns", Status: audit.Failed, Problem: "moved", Expected: "::1", Found: "::2"},
		"d": {Name: "dns", Status: audit.Skipped},
		"e": {Name: "dns", Status: audit.OK},
	})
	want := `dns: moved (1 host)
  c  expected ::1, found ::2
ping: no answer (2 hosts)
  a[1-2]
disk: exited (1 host)
  b
    | full\x1b[2J
    | ok (9 hosts)
not checked (1 host)
  d
ok (1 host)
  e
`
	if f.String() != want || f.Headline() != "4 of 6 hosts failed, 1 not checked" || f.Clean() {
		t.Errorf("got %s\n%s", f.Headline(), f)
	}
}

func TestAHostIsListedUnderEachOfItsFaults(t *testing.T) {
	f := New([]string{"disk", "ntp"})
	f.Add(audit.Verdict{Host: inventory.Host{Name: "a"}, Status: audit.Failed, Steps: []audit.Step{
		{Name: "disk", Status: audit.Failed, Problem: "full"}, {Name: "ntp", Status: audit.Timeout, Problem: "slow"},
	}})
	f.AddPassedEarlier(inventory.Host{Name: "b"})
	const want = "disk: full (1 host)\n  a\nntp: slow (1 host)\n  a\nok in an earlier run (1 host)\n  b\n"
	if f.String() != want || f.Headline() != "1 of 2 hosts failed" {
		t.Errorf("got %s\n%s", f.Headline(), f)
	}
}

func TestKeyIgnoresOnlyWhatChecksPrint(t *testing.T) {
	key := func(host, step, found string) string {
		return collect(map[string]audit.Step{host: {Name: step, Status: audit.Failed, Found: found}}).Key()
	}
	if key("a", "disk", "91%") != key("a", "disk", "92%") {
		t.Error("a check's output counts as a change")
	}
	if key("a", "dns", "::1") == key("a", "dns", "::2") || key("a", "disk", "") == key("b", "disk", "") {
		t.Error("a change goes unnoticed")
	}
}
