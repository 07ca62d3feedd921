package driver

import (
	"bytes"
	"encoding/json"
	"fmt"
	"strings"
	"testing"
	"time"
	"unicode/utf8"

	"github.com/spf13/pflag"
	"pgregory.net/rapid"

	"github.com/bossworker/bossworker/client"
	_ "github.com/bossworker/bossworker/test/seeded"
)

func parse(args string) (Flags, error) {
	f := Flags{Jobs: 4, Rate: PerStep[float64]{Steps: map[string]float64{"dns": 100, "ssh": 10}}}
	fs := pflag.NewFlagSet("", pflag.ContinueOnError)
	f.Register(fs, "dns", "ping", "ssh")
	err := fs.Parse(strings.Fields(args))
	return f, err
}

func TestFlags(t *testing.T) {
	for args, want := range map[string]string{
		"":                               "4 0s 100 0 10",
		"-P 9 --timeout 1.5":             "9 1.5s 100 0 10",
		"-j3 --timeout=1m30s":            "3 1m30s 100 0 10",
		"--rate dns=200,ping=0.5":        "4 0s 200 0.5 10",
		"--rate ssh=2 --rate 50":         "4 0s 50 50 2",
		"--rate 0 --rate ssh=2":          "4 0s 0 0 2",
		"--timeout .25 --rate ssh=0 -j1": "1 250ms 100 0 0",
	} {
		f, err := parse(args)
		got := fmt.Sprint(f.Jobs, f.Timeout, f.Rate.For("dns"), f.Rate.For("ping"), f.Rate.For("ssh"))
		if err != nil || got != want {
			t.Errorf("%q: got %s, %v; want %s", args, got, err, want)
		}
	}
	for _, args := range []string{
		"-j 1.5", "-j x", "-j 10001", "--attempts 0", "--timeout=-1", "--timeout=", "--timeout NaN", "--timeout 99999999999999",
		"--rate=-1", "--rate NaN", "--rate Inf", "--rate smtp=1", "--rate dns=",
	} {
		if _, err := parse(args); err == nil {
			t.Errorf("%q was accepted", args)
		}
	}
}

func TestJSONKeepsEveryByte(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		// The padding puts the drawn text across the edge of a chunk.
		tail := rapid.OneOf(rapid.String(), rapid.Map(rapid.SliceOf(rapid.Byte()), func(b []byte) string { return string(b) }))
		data := strings.Repeat("x", 64<<10-rapid.IntRange(0, 8).Draw(t, "room")) + tail.Draw(t, "tail")
		var out bytes.Buffer
		if err := NewJSONWriter(&out).job(&Job{Seq: 1, Fields: []Field{{"stdout", String(data)}}}); err != nil {
			t.Fatal(err)
		}
		var got struct {
			Stdout string
			Exact  []byte `json:"stdout_base64"`
		}
		if err := json.Unmarshal(out.Bytes(), &got); err != nil || bytes.Count(out.Bytes(), []byte("\n")) != 1 {
			t.Fatalf("not one line of JSON: %v", err)
		}
		if valid := utf8.ValidString(data); valid && (got.Stdout != data || got.Exact != nil) || !valid && string(got.Exact) != data {
			t.Fatal("the bytes changed")
		}
	})
}

func TestJSONCannotDriveATerminal(t *testing.T) {
	var out bytes.Buffer
	if err := NewJSONWriter(&out).job(&Job{Input: "\x1b\u009b2J£", Error: "\u009d"}); err != nil {
		t.Fatal(err)
	}
	if got := out.String(); !strings.Contains(got, `"input":"\u001b\u009b2J£"`) || !strings.Contains(got, `"error":"\u009d"`) {
		t.Errorf("got %q", got)
	}
}

func TestSummaryFoldsFailuresAndNamesTheFirst(t *testing.T) {
	o := &Outcome{Counts: map[string]int{}, noun: "job", failFast: true, failures: &failures{}, Elapsed: 1500 * time.Millisecond}
	start := time.Now()
	for i := range 7 {
		o.add(&Job{Input: fmt.Sprint("f", i), Status: Failed, Error: "exit status 1", Start: start, Duration: time.Second})
	}
	o.add(&Job{Input: "\x1b[2J", Status: Timeout, Error: "too slow", Start: start, Duration: time.Millisecond})
	o.add(&Job{Status: Skipped})
	o.add(&Job{Status: OK})
	want := `failed: exit status 1
  f0
  f1
  f2
  f3
  f4
  and 2 more
timeout: too slow
  \x1b[2J
stopped: --fail-fast, after \x1b[2J: too slow
10 jobs in 1.5s: 1 ok, 7 failed, 1 timeout, 1 skipped
`
	if got := o.summary(false); got != want {
		t.Errorf("got\n%swant\n%s", got, want)
	}
}

func TestProgressSaysWhenMemoryHoldsJobsBack(t *testing.T) {
	for want, memory := range map[string]client.MemoryStats{
		"0 done, 0 failed, 3 running (short of memory)":        {Short: true},
		"0 done, 0 failed, 3 running (2 suspended for memory)": {Short: true, Suspended: 2},
	} {
		if got := (frame{running: 3, elapsed: time.Second, memory: memory}).render(80); got != want {
			t.Errorf("got %q, want %q", got, want)
		}
	}
}

func TestProgressFitsTheTerminal(t *testing.T) {
	got := frame{total: 100, done: 25, failed: 2, running: 8, elapsed: 50 * time.Second}.render(80)
	if want := "25% |████            | 25/100 done, 2 failed, 8 running, 30.0/min, 2m30s left"; got != want {
		t.Errorf("got  %q\nwant %q", got, want)
	}
	rapid.Check(t, func(t *rapid.T) {
		f := frame{total: rapid.IntRange(0, 1e6).Draw(t, "total"), elapsed: time.Minute}
		f.done = rapid.IntRange(0, f.total).Draw(t, "done")
		width := rapid.IntRange(1, 200).Draw(t, "width")
		if line := f.render(width); utf8.RuneCountInString(line) >= width || strings.ContainsAny(line, "\r\n") {
			t.Fatalf("%q does not fit %d columns", line, width)
		}
	})
}
