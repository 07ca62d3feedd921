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
	"github.com/bossworker/bossworker/cmd/bossworker/internal/text"
	"github.com/bossworker/bossworker/cmd/bossworker/internal/urls"
)

func newURLsCommand() *cobra.Command {
	flags := &driver.Flags{Jobs: 32, Timeout: 10 * time.Second}
	cmd := &cobra.Command{
		Use:   "urls [flags] [FILE]",
		Short: "Check whether each page exists",
		Long: `Check whether each page exists. URLs come one a line, from FILE or stdin.

Each gets a line with a verdict, the URL and any cause, separated by tabs:

  exists   2xx, after redirects; only this counts as ok
  missing  404 or 410
  unknown  anything else, such as 403, 500, a timeout or a bad certificate`,
		Example: `  bossworker urls links.txt
  bossworker urls --rate 5 --attempts 3 --report links.html links.txt
  bossworker urls -q < links.txt | grep ^missing | cut -f2`,
		DisableFlagsInUseLine: true,
		RunE: func(_ *cobra.Command, args []string) error {
			switch len(args) {
			case 0:
				return checkURLs(flags, "-")
			case 1:
				return checkURLs(flags, args[0])
			}
			return errors.New("urls reads one file; for several, use: cat FILE... | bossworker urls")
		},
	}
	cmd.Flags().SortFlags = false
	flags.Register(cmd.Flags())
	return cmd
}

func checkURLs(flags *driver.Flags, path string) error {
	lines, err := openLines(path, false)
	if err != nil && strings.Contains(path, "://") {
		return fmt.Errorf("%w; urls reads a list, so for one use: echo URL | bossworker urls", err)
	} else if err != nil {
		return err
	}
	session, err := driver.Open(flags, driver.PoolConfig{})
	if err != nil {
		return err
	}
	defer session.Close()
	options := session.Options("")
	options.Idempotent = true

	var verdict string
	outcome := driver.Do(session, driver.Spec[string, urls.Answer]{
		Title:  "bossworker urls " + path,
		Noun:   "URL",
		Task:   urls.Task.With(options),
		Stream: urls.List(lines),
		Describe: func(result client.Result[string, urls.Answer], job *driver.Job) {
			answer := result.Out
			job.Input, verdict = result.In, answer.Verdict()
			if answer.Location != "" {
				job.Detail = "redirected to " + answer.Location
			}
			if flags.JSON {
				var status *int
				if answer.HTTPStatus != 0 {
					status = &answer.HTTPStatus
				}
				job.Fields = []driver.Field{
					{Name: "http_status", Value: status}, {Name: "verdict", Value: verdict},
					{Name: "final_url", Value: cmp.Or(answer.Location, result.In)},
				}
			}
		},
		Print: func(job *driver.Job) error {
			line := verdict + "\t" + text.Line(job.Input)
			if job.Error != "" {
				line += "\t" + text.Line(job.Error)
			}
			_, err := io.WriteString(session.Stdout(), line+"\n")
			return err
		},
	})
	session.Summarize(outcome)
	return outcome.Err()
}
