package cli

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/bossworker/bossworker/client"
	"github.com/bossworker/bossworker/cmd/bossworker/internal/driver"
	"github.com/bossworker/bossworker/cmd/bossworker/internal/joblog"
	"github.com/bossworker/bossworker/cmd/bossworker/internal/text"
	"github.com/bossworker/bossworker/cmd/bossworker/internal/urls"
)

// urlsCommand is one invocation of "bossworker urls".
type urlsCommand struct {
	flags    driver.Flags
	logFlags joblog.Flags
	perHost  int
	headers  []string
	column   string

	// verdicts counts the URLs that have been reported, and verdict is that of the last one.
	verdicts map[string]int
	verdict  string
}

func newURLsCommand() *cobra.Command {
	u := &urlsCommand{flags: driver.Flags{Jobs: 32, Timeout: 10 * time.Second}, verdicts: map[string]int{}}
	cmd := &cobra.Command{
		Use:   "urls [flags] [URL | FILE]...",
		Short: "Check whether each page exists",
		Long: `Check whether each page exists. A FILE, or else stdin, has one URL a line, or
is a table with a column of URLs.

Each gets a line with a verdict, the URL and any cause, separated by tabs:

  exists   2xx, after redirects; only this counts as ok
  missing  404 or 410
  unknown  anything else, such as 403, 500, a timeout or a bad certificate

A host that answers 429 or sends Retry-After is paused, and then asked more
slowly. A page that is listed several times is fetched once.`,
		Example: `  bossworker urls links.txt
  bossworker urls https://example.org/a https://example.org/b
  bossworker urls --per-host 2 --attempts 3 --report links.html links.csv
  bossworker urls -q < links.txt | grep ^missing | cut -f2`,
		DisableFlagsInUseLine: true,
		RunE:                  func(_ *cobra.Command, args []string) error { return u.run(args) },
	}
	fs := cmd.Flags()
	fs.SortFlags = false
	fs.StringVar(&u.column, "column", "", "take the URLs from this `COLUMN` of a table: a heading, or a number from 1")
	fs.StringArrayVarP(&u.headers, "header", "H", nil, "send this `'NAME: VALUE'`, except after a redirect to another site")
	fs.IntVar(&u.perHost, "per-host", 0, "at most `N` requests to one host at once")
	u.flags.Register(fs)
	u.logFlags.Register(fs)
	fs.Lookup("timeout").Usage = "give each request this `TIME`: 1.5 (seconds) or 1m30s"
	fs.Lookup("resume").Usage = "skip the URLs that exist according to --joblog"
	driver.Regroup(fs, "Input and headers", "column", "header")
	driver.Regroup(fs, "Pace and stopping", "per-host", "jobs", "timeout", "deadline", "attempts", "rate", "fail-fast")
	driver.Regroup(fs, "Output", "keep-order", "json", "report", "quiet", "joblog", "resume")
	return cmd
}

func (u *urlsCommand) run(args []string) error {
	if u.perHost < 0 {
		return errors.New("--per-host: want a number from 1, or 0 for no limit")
	}
	settings := urls.Settings{Timeout: u.flags.Timeout}
	for _, header := range u.headers {
		if err := settings.AddHeader(header); err != nil {
			return fmt.Errorf("--header: %w", err)
		}
	}
	entries, err := urls.FromArguments(args, u.column)
	if err != nil {
		return err
	}
	session, err := driver.Open(&u.flags, driver.PoolConfig{Workers: urls.Workers, Locals: []client.LocalConfig{settings.ForWorkers()}})
	if err != nil {
		return err
	}
	defer session.Close()
	// The headers are no part of the work's identity: a token is often renewed between runs.
	log, err := u.logFlags.Open(joblog.Work{Command: []string{"urls"}})
	if err != nil {
		return err
	}
	session.BufferStdout()
	checker := urls.Checker{Options: session.Options(""), InOrder: u.flags.KeepOrder, HasHeaders: len(u.headers) > 0}
	checker.Options.Idempotent, checker.Options.ConcurrencyPerKey = true, u.perHost

	outcome := driver.Do(session, driver.Spec[urls.Entry, urls.Answer]{
		Title: urlsTitle(args), Noun: "URL", OwnFailures: true,
		Stream: withoutDone(entries, log), Results: checker.Results, Log: log,
		Name:     func(_ int, entry urls.Entry) string { return urls.Redact(entry.Text) },
		Describe: u.describe,
		Print:    func(job *driver.Job) error { return u.print(session.Stdout(), job) },
	})
	outcome.Stopped = cmp.Or(outcome.Stopped, log.Close())
	outcome.SummaryCounts = []driver.Count{
		{N: u.verdicts[urls.Exists], Label: urls.Exists, Status: driver.OK},
		{N: u.verdicts[urls.Missing], Label: urls.Missing, Status: driver.Failed},
		{N: u.verdicts[urls.Unknown], Label: urls.Unknown, Status: driver.Skipped},
	}
	session.Summarize(outcome)
	return outcome.Err()
}

func urlsTitle(args []string) string {
	words := []string{"bossworker urls"}
	for _, arg := range args {
		words = append(words, urls.Redact(arg))
	}
	return text.Clip(strings.Join(words, " "), 200)
}

// withoutDone leaves out the URLs that an earlier run found.
func withoutDone(entries urls.Entries, log *joblog.Log) urls.Entries {
	return func(yield func(urls.Entry, error) bool) {
		for entry, err := range entries {
			done := err == nil && log.Skip([]string{entry.Text})
			if !done && !yield(entry, err) {
				return
			}
		}
	}
}

func (u *urlsCommand) describe(result urls.Result, job *driver.Job) {
	answer := result.Out
	u.verdict = answer.Verdict()
	u.verdicts[u.verdict]++
	job.Input, job.Rows = urls.Redact(result.In.Text), [][]string{{result.In.Text}}
	job.Earlier = answer.Earlier
	location := urls.Redact(answer.Location)
	if location != "" {
		job.Detail = "redirected to " + location
	}
	if u.flags.JSON {
		var status *int
		if answer.HTTPStatus != 0 {
			status = &answer.HTTPStatus
		}
		job.Fields = []driver.Field{
			{Name: "http_status", Value: status}, {Name: "verdict", Value: u.verdict},
			{Name: "final_url", Value: cmp.Or(location, job.Input)},
		}
	}
}

func (u *urlsCommand) print(stdout io.Writer, job *driver.Job) error {
	line := u.verdict + "\t" + text.Line(job.Input)
	if job.Error != "" {
		line += "\t" + text.Line(job.Error)
	}
	_, err := io.WriteString(stdout, line+"\n")
	return err
}
