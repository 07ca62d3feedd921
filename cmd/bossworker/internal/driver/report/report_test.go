package report

import (
	"context"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/chromedp/chromedp"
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

func browse(t *testing.T, path string) context.Context {
	t.Helper()
	need := func(err error) {
		if err != nil && os.Getenv("BOSSWORKER_TEST_BROWSER") != "" {
			t.Fatal(err)
		} else if err != nil {
			t.Skip("needs a chromium on PATH that can start:", err)
		}
	}
	chromium, err := exec.LookPath("chromium")
	need(err)
	options := []chromedp.ExecAllocatorOption{chromedp.ExecPath(chromium), chromedp.WSURLReadTimeout(time.Minute)}
	for _, flag := range []string{
		"headless", "disable-gpu", "disable-quic", "no-first-run", "disable-background-networking", "disable-component-update", "disable-sync",
	} {
		options = append(options, chromedp.Flag(flag, true))
	}
	options = append(options, chromedp.Flag("no-sandbox", os.Geteuid() == 0), chromedp.Flag("host-resolver-rules", "MAP * ~NOTFOUND"))
	ctx, cancel := context.WithTimeout(context.Background(), 2*time.Minute)
	t.Cleanup(cancel)
	ctx, stop := chromedp.NewExecAllocator(ctx, options...)
	t.Cleanup(stop)
	ctx, closeTab := chromedp.NewContext(ctx)
	t.Cleanup(closeTab)
	need(chromedp.Do(ctx, chromedp.Navigate("about:blank")))
	if err := chromedp.Do(ctx, chromedp.Navigate("file://"+path)); err != nil {
		t.Fatal(err)
	}
	return ctx
}

func TestPageInChromium(t *testing.T) {
	path := filepath.Join(t.TempDir(), "report.html")
	run := sample(100_000)
	run.omitted = map[string]int{"ok": 5}
	if err := run.Save(path); err != nil {
		t.Fatal(err)
	}
	ctx := browse(t, path)
	expect := func(expression, want string) {
		t.Helper()
		if got, err := chromedp.Run(ctx, chromedp.Evaluate[string]("String("+expression+")")); err != nil || got != want {
			t.Errorf("%s:\n got %q, %v\nwant %q", expression, got, err, want)
		}
	}
	do := func(action chromedp.Action[chromedp.Void]) {
		t.Helper()
		if err := chromedp.Do(ctx, action); err != nil {
			t.Fatal(err)
		}
	}
	const firstRow = `[...$("rows").rows[0].cells].map(cell => cell.textContent)`

	expect(`[...$("totals").children].map(button => button.textContent).join(" ")`, "100,005jobs 100,004ok 1failed")
	expect(`$("omitted").innerText.slice(0, 24)`, "The page is full: 5 more")
	expect(firstRow+`.slice(0, 6)`, "99999,failed,"+hostile+",✗,?,"+hostile+hostile)
	expect(`[document.title, document.images.length, performance.getEntriesByType("resource").length]`, hostile+",0,0")
	expect(`$("rows").rows.length`, "200") // what keeps it quick

	// The one failure shows on the timeline, in the lane of its slot.
	expect(`(() => {
		const pixels = canvas.getContext("2d").getImageData(0, 6.5 * laneHeight, canvas.width, 1).data;
		return pixels.some((red, i) => i % 4 == 0 && red > 190 && pixels[i + 1] < 120);
	})()`, "true")

	do(chromedp.Click(chromedp.CSS("#next")))
	expect(`$("shown").textContent`, "201–400 of 100,000")
	do(chromedp.SendKeys(chromedp.CSS("#filter"), "E-7777.T"))
	expect(`$("shown").textContent + " " + `+firstRow+`[2]`, "1–1 of 1 file-7777.txt")
	do(chromedp.Click(chromedp.CSS("#totals .failed")))
	expect(`$("shown").textContent`, "Nothing matches")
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
