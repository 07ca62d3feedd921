package report

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"
)

const hostile = `</script><img src=x onerror="document.title='run'"><!-- NONCE /*DATA*/`

func sample(jobs int) *Run {
	run := &Run{Title: hostile, Noun: "job", Start: time.Now(), Stopped: hostile, Steps: []string{"dns", "ssh"}}
	for i := range jobs {
		row := Row{
			Seq: i + 1, Input: fmt.Sprintf("file-%d.txt", i+1), Status: "ok", Attempts: 1, Slot: i%8 + 1,
			Start: run.Start.Add(time.Duration(i/8) * time.Second), Duration: 900 * time.Millisecond, Steps: []Cell{{Status: "ok"}, {Status: "ok"}},
		}
		if i == jobs-2 {
			row.Input, row.Status, row.Error, row.Detail, row.Steps = hostile, "failed", hostile, hostile, []Cell{{"failed", hostile}}
		}
		run.Add(row)
	}
	run.Elapsed = time.Duration(jobs/8+1) * time.Second
	return run
}

func TestSaveReplacesAndCheckLeavesNothing(t *testing.T) {
	dir := t.TempDir()
	path := filepath.Join(dir, "report.html")
	if err := os.WriteFile(path, []byte("old"), 0o600); err != nil {
		t.Fatal(err)
	}
	err := Check(path)
	if old, _ := os.ReadFile(path); err != nil || string(old) != "old" {
		t.Fatalf("Check: %v, leaving %q", err, old)
	}
	if err := sample(3).Save(path); err != nil {
		t.Fatal(err)
	}
	saved, _ := os.ReadFile(path)
	info, _ := os.Stat(path)
	if files, _ := os.ReadDir(dir); len(files) != 1 || info.Mode().Perm() != 0o600 || strings.Contains(string(saved), "<img") {
		t.Errorf("want one private file with no markup from jobs; got %d files, mode %v", len(files), info.Mode())
	}
	for _, bad := range []string{dir, filepath.Join(dir, "missing", "report.html")} {
		if err := Check(bad); err == nil || !strings.Contains(err.Error(), bad) {
			t.Errorf("Check(%s) = %v", bad, err)
		}
	}
}

func TestALongRunKeepsItsPeakOfMemoryInFewPoints(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		run := Run{Start: time.Now()}
		stop := run.WatchMemory(func() int64 {
			if time.Since(run.Start) == 10*time.Minute {
				return 9
			}
			return 1
		})
		time.Sleep(time.Hour)
		stop()
		if m := run.memory; len(m.peaks) > maxMemoryPoints || slices.Index(m.peaks, 9) != int(10*time.Minute/m.period) {
			t.Errorf("%d points of %v, with the peak at %d", len(m.peaks), m.period, slices.Index(m.peaks, 9))
		}
	})
}

func TestAFullPageStillListsFailuresAndCountsAll(t *testing.T) {
	var run Run
	for range maxRows + 2 {
		run.Add(Row{Status: "ok"})
	}
	failure := Row{Status: "failed", Detail: strings.Repeat("x", 4096)}
	for range maxText/4096 + 3 {
		run.Add(failure)
	}
	if len(run.rows) != maxRows+maxText/4096 || run.omitted["ok"] != 2 || run.omitted["failed"] != 3 {
		t.Errorf("%d rows, and omitted %v", len(run.rows), run.omitted)
	}
}
