package report

import (
	"context"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"testing"
	"time"

	"github.com/chromedp/chromedp"
	"github.com/chromedp/chromedp/kb"

	"github.com/bossworker/bossworker/test/testproc"
)

// startBrowser returns a tab that can look up no name.
func startBrowser(t *testing.T) context.Context {
	testproc.Need(t, "chromium")
	chromium, _ := exec.LookPath("chromium")
	options := []chromedp.ExecAllocatorOption{chromedp.ExecPath(chromium), chromedp.WSURLReadTimeout(time.Minute)}
	for _, flag := range []string{
		"headless", "disable-gpu", "disable-quic", "no-first-run", "disable-background-networking", "disable-component-update", "disable-sync",
	} {
		options = append(options, chromedp.Flag(flag, true))
	}
	options = append(options, chromedp.Flag("no-sandbox", os.Geteuid() == 0), chromedp.Flag("host-resolver-rules", "MAP * ~NOTFOUND"))
	ctx, cancel := context.WithTimeout(context.WithoutCancel(t.Context()), 3*time.Minute)
	t.Cleanup(cancel)
	ctx, stop := chromedp.NewExecAllocator(ctx, options...)
	t.Cleanup(stop)
	ctx, closeTab := chromedp.NewContext(ctx)
	t.Cleanup(closeTab)
	if err := chromedp.Do(ctx, chromedp.Navigate("about:blank")); err != nil {
		testproc.Unavailable(t, "chromium cannot start: "+err.Error())
	}
	return ctx
}

// tab is the browser, as one test uses it.
type tab struct {
	t   *testing.T
	ctx context.Context
}

func (b tab) open(run *Run) {
	b.t.Helper()
	path := filepath.Join(b.t.TempDir(), "report.html")
	if err := run.Save(path); err != nil {
		b.t.Fatal(err)
	}
	b.do(chromedp.Navigate("file://" + path))
}

func (b tab) do(actions ...chromedp.Action[chromedp.Void]) {
	b.t.Helper()
	if err := chromedp.Do(b.ctx, actions...); err != nil {
		b.t.Fatal(err)
	}
}

func (b tab) click(selector string) {
	b.t.Helper()
	b.do(chromedp.Click(chromedp.CSS(selector)))
}

func (b tab) filter(text string) {
	b.t.Helper()
	b.evaluate(`$("filter").select()`)
	b.do(chromedp.SendKeys(chromedp.CSS("#filter"), text))
}

func (b tab) evaluate(expression string) string {
	b.t.Helper()
	got, err := chromedp.Run(b.ctx, chromedp.Evaluate[string]("String("+expression+")"))
	if err != nil {
		b.t.Fatalf("%s: %v", expression, err)
	}
	return got
}

func (b tab) expect(expression, want string) {
	b.t.Helper()
	if got := b.evaluate(expression); got != want {
		b.t.Errorf("%s:\n got %q\nwant %q", expression, got, want)
	}
}

// Expressions for what the page shows.
const (
	totals   = `[...$("totals").children].map(button => button.textContent).join(" ")`
	firstRow = `[...$("rows").rows[0].cells].map(cell => cell.textContent)`
	inputs   = `[...$("rows").rows].map(row => row.cells[2].textContent).join(" ")`
)

// pixelsOf is an expression for the timeline's pixels, as [x, y], that have the colour of a status.
func pixelsOf(status string) string {
	return `(() => {
		const pen = canvas.getContext("2d"), data = pen.getImageData(0, 0, canvas.width, canvas.height).data, found = [];
		pen.fillStyle = getComputedStyle(canvas).getPropertyValue("--` + status + `");
		const colour = parseInt(pen.fillStyle.slice(1), 16);
		for (let i = 0; i < data.length; i += 4)
			if ((data[i] << 16 | data[i + 1] << 8 | data[i + 2]) == colour && data[i + 3] == 255)
				found.push([i / 4 % canvas.width, Math.floor(i / 4 / canvas.width)]);
		return found;
	})()`
}

// runOf makes a run of ten seconds, and numbers its rows.
func runOf(rows ...Row) *Run {
	run := &Run{Title: "test", Noun: "job", Start: epoch, Elapsed: 10 * time.Second}
	for i, row := range rows {
		row.Seq = i + 1
		run.Add(row)
	}
	return run
}

var epoch = time.Unix(1e9, 0)

func second(n int) time.Time { return epoch.Add(time.Duration(n) * time.Second) }

func TestPageInChromium(t *testing.T) {
	browser := startBrowser(t)
	for name, test := range map[string]func(tab){
		"full page": testFullPage, "empty run": testEmptyRun, "stopped run": testStoppedRun, "lanes": testLanes,
		"attempts": testAttempts, "memory": testMemory, "filter": testFilter, "sorting": testSorting, "phone": testPhoneAndKeyboard,
	} {
		t.Run(name, func(t *testing.T) {
			b := tab{t, browser}
			b.do(chromedp.EmulateViewport(1200, 800))
			test(b)
		})
	}
}

func testFullPage(b tab) {
	b.open(sample(maxRows + 6))
	b.expect(totals, "250,006jobs 250,005ok 1failed")
	b.expect(`$("omitted").innerText.slice(0, 24)`, "The page is full: 5 more")
	b.expect(firstRow+`.slice(0, 5)`, "250005,failed,"+hostile+",✗,?")
	b.expect(`[document.title, document.images.length, performance.getEntriesByType("resource").length]`, hostile+",0,0")
	b.expect(`$("rows").rows.length`, "200") // what keeps it quick

	// The one failure shows among the others, and each pixel of its mark names it.
	b.expect(pixelsOf("failed")+`.length`, "60")
	b.expect(`[...new Set(`+pixelsOf("failed")+`.map(([x, y]) => attemptAt(x + 0.5, y + 0.5).job.seq))]`, "250005")
	var x, y float64
	_, _ = fmt.Sscanf(b.evaluate(pixelsOf("failed")+`[0].map((n, i) => Math.ceil(n + canvas.getBoundingClientRect()[i ? "top" : "left"]))`), "%f,%f", &x, &y)
	b.do(chromedp.MouseClickXY(x, y))
	b.expect(`$("hover").textContent.split(" ")[0]`, "#250005")

	b.click("#next")
	b.expect(`$("shown").textContent`, "201–400 of 250,001")
}

func testEmptyRun(b tab) {
	b.open(runOf())
	b.expect(totals, "0jobs")
	b.expect(`[$("shown").textContent, $("chart").hidden, $("memory-chart").hidden, $("stopped").hidden, $("next").disabled]`,
		"There were no jobs,true,true,true,true")
}

func testStoppedRun(b tab) {
	run := runOf(
		Row{Input: "a", Status: "ok", Attempts: 1, Slot: 1, Start: second(0), Duration: time.Second},
		Row{Input: "b", Status: "cancelled", Error: "interrupted", Attempts: 1, Slot: 1, Start: second(1), Duration: 9 * time.Second},
		Row{Input: "c", Status: "skipped", Error: "interrupted"},
	)
	run.Stopped = "interrupted"
	b.open(run)
	b.expect(`$("stopped").innerText`, "Stopped early: interrupted")
	b.expect(totals, "3jobs 1ok 1cancelled 1skipped")
	b.expect(`marks.map(mark => mark.attempt.job.input)`, "a,b")
	b.click("#totals .skipped")
	b.expect(firstRow, "3,skipped,c,interrupted,,,,")
}

// In an audit, a host that ends at dns and one that ends at ssh may both have slot 1.
func testLanes(b tab) {
	row := func(slot, start, seconds int) Row {
		return Row{Status: "ok", Attempts: 1, Slot: slot, Start: second(start), Duration: time.Duration(seconds) * time.Second}
	}
	const lanes = `[$("chart-title").textContent, ...jobs.map(job => job.attempts[0].lane)]`
	b.open(runOf(row(2, 0, 5), row(1, 1, 4), row(2, 5, 5)))
	b.expect(lanes, "Timeline by slot,1,0,1")
	b.open(runOf(row(1, 0, 9), row(1, 1, 3), row(1, 2, 1), row(2, 3, 5), row(1, 9, 1)))
	b.expect(lanes, "Timeline,0,1,2,2,0")
}

func testAttempts(b tab) {
	b.open(runOf(Row{
		Input: "a", Status: "ok", Attempts: 2, Slot: 2, Start: second(5), Duration: time.Second,
		Earlier: []Attempt{{Start: second(1), Duration: 3 * time.Second, Slot: 1, Status: "timeout"}},
	}))
	b.expect(`[`+pixelsOf("timeout")+`[0], `+pixelsOf("ok")+`[0]].map(([x, y]) => describeAttempt(attemptAt(x, y))).join("; ")`,
		"timeout after 3 s, started at 1 s in slot 1; ok after 1 s, started at 5 s in slot 2")
	b.expect(firstRow+`.slice(4)`, "1 s,4 s,2,2")
}

func testMemory(b tab) {
	run := runOf(Row{Input: "a", Status: "ok", Attempts: 1, Slot: 1, Start: second(0), Duration: time.Second, CPU: 250 * time.Millisecond, PeakMemory: 300 << 20})
	run.memory.add(2*time.Second, 1<<30)
	run.memory.add(6*time.Second, 2<<30)
	run.memory.add(8*time.Second, 1<<29)
	run.memory.add(9900*time.Millisecond, 1<<29)
	b.open(run)
	b.expect(firstRow+`.slice(6, 8)`, "250 ms,300 MiB")
	b.expect(`$("memory-peak").textContent.split("; ")[1]`, "at most 2 GiB")
	// The share of the chart's height that is filled, after 1, 4, 7 and 9 seconds.
	b.expect(`[1, 4, 7, 9].map(s => {
		const column = memoryCanvas.getContext("2d").getImageData(xOf(s * 1000, memoryCanvas.width), 0, 1, memoryCanvas.height).data;
		return (column.filter((alpha, i) => i % 4 == 3 && alpha).length / memoryCanvas.height).toFixed(1);
	})`, "0.0,0.5,1.0,0.3")
}

func testFilter(b tab) {
	var rows []Row
	for i := range 20 {
		rows = append(rows, Row{Input: string(rune('a' + i)), Status: "ok", Detail: "convert -quality 13"})
	}
	b.open(runOf(append(rows, Row{Input: "x13", Status: "ok"}, Row{Input: "y", Status: "failed", Error: "Exit 13"})...))
	for words, want := range map[string]string{"13": "y x13", "exit 13": "y", "FAILED": "y", "#13": "m", "quality": ""} {
		b.filter(words)
		b.expect(inputs, want)
	}

	b.filter("13")
	b.click("#totals .ok")
	b.open(runOf())
	// Evaluating fails while the page changes, which can begin before this call has its reply.
	_, _ = chromedp.Run(b.ctx, chromedp.Evaluate[string](`String(history.back())`))
	for deadline := time.Now().Add(testproc.Limit); ; {
		got, err := chromedp.Run(b.ctx, chromedp.Evaluate[string](`$("filter").value + ": " + `+inputs))
		if got == "13: x13" {
			break
		}
		if time.Now().After(deadline) {
			b.t.Fatalf("after going back: %q, %v", got, err)
		}
	}
}

func testSorting(b tab) {
	sorted := func(texts ...string) {
		var rows []Row
		for _, text := range texts {
			rows = append(rows, Row{Input: text, Status: "ok"})
		}
		b.open(runOf(rows...))
		b.click("th:nth-child(3) button")
	}
	var numbers []string
	for n := 30_000; n > 0; n-- {
		numbers = append(numbers, strconv.Itoa(n))
	}
	sorted(numbers...)
	b.expect(inputs+`.slice(0, 23)`, "1 2 3 4 5 6 7 8 9 10 11")
	sorted("0.25", "-3", "0.5", "1e-3")
	b.expect(inputs, "-3 1e-3 0.25 0.5")
	sorted("web10", "Web9", "web0", "db010", "db2", "web")
	b.expect(inputs, "db2 db010 web web0 Web9 web10")
}

func testPhoneAndKeyboard(b tab) {
	b.do(chromedp.EmulateViewport(360, 740))
	run := runOf(Row{
		Input: "a-host-with-a-very-long-name.in.a.domain.that.is.long.too.test", Status: "failed", Error: "dns: the name resolves to another address",
		Attempts: 1, Slot: 7, Start: second(1), Duration: time.Second, Steps: []Cell{{"failed", "the reason"}},
	})
	run.Steps = []string{"dns", "ping", "ssh", "hostname", "getent", "hosts"}
	b.open(run)
	b.expect(`[...document.querySelectorAll("th, td, summary")].filter(e => e.getBoundingClientRect().right > innerWidth).length`, "0")
	b.expect(`[document.documentElement.scrollWidth <= innerWidth, $("scroller").scrollWidth <= $("scroller").clientWidth]`, "true,true")
	b.expect(`[...$("rows").rows[0].cells].filter(cell => cell.dataset.label == "Slot").map(cell => cell.innerText)`, "7")

	b.do(chromedp.Focus(chromedp.CSS("th:last-child button")), chromedp.KeyEvent(kb.Tab), chromedp.KeyEvent(kb.Enter))
	b.expect(`document.querySelector("details[open] pre")?.innerText`, "dns: failed: the reason")
}
