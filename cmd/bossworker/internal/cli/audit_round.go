package cli

import (
	"cmp"
	"context"
	"fmt"
	"io"
	"slices"
	"strings"
	"time"

	"github.com/bossworker/bossworker/client"
	"github.com/bossworker/bossworker/cmd/bossworker/internal/audit"
	"github.com/bossworker/bossworker/cmd/bossworker/internal/audit/alert"
	"github.com/bossworker/bossworker/cmd/bossworker/internal/audit/finding"
	"github.com/bossworker/bossworker/cmd/bossworker/internal/audit/inventory"
	"github.com/bossworker/bossworker/cmd/bossworker/internal/audit/login"
	"github.com/bossworker/bossworker/cmd/bossworker/internal/driver"
	"github.com/bossworker/bossworker/cmd/bossworker/internal/driver/report"
	"github.com/bossworker/bossworker/cmd/bossworker/internal/joblog"
	"github.com/bossworker/bossworker/cmd/bossworker/internal/text"
)

// auditRound is one pass over the inventory.
type auditRound struct {
	hosts []audit.Progress
	// columns are the plan's steps, after audit.Inventory if a host is flawed.
	columns  []string
	findings *finding.Findings
	log      *joblog.Log
}

// prepareRound does all that must succeed before the first host is touched.
func (a *auditCommand) prepareRound(s *driver.Session, number int, deadline time.Duration) (*auditRound, error) {
	ctx, cancel := login.Within(s.Context(), deadline)
	defer cancel()
	hosts, err := a.selectHosts(ctx, s.Stderr())
	if ctx.Err() != nil {
		return nil, cmp.Or[error](context.Cause(s.Context()), driver.ErrDeadline)
	}
	if err != nil {
		return nil, err
	}
	r := &auditRound{columns: a.plan.Steps}
	if slices.ContainsFunc(hosts, a.plan.IsFlawed) {
		r.columns = append([]string{audit.Inventory}, r.columns...)
	}
	r.findings = finding.New(r.columns)
	r.log, err = a.logFlags.Open(joblog.Work{Command: append([]string{"audit"}, a.plan.Steps...), Settings: a.plan.Settings()})
	if err != nil {
		return nil, err
	}
	for _, h := range hosts {
		if !a.plan.IsFlawed(h) && r.log.Skip(audit.LogRow(h)) {
			r.findings.AddPassedEarlier(h)
		} else {
			r.hosts = append(r.hosts, audit.Progress{Host: h, Round: number})
		}
	}
	return r, nil
}

// selectHosts reads the inventory, and checks that this machine can audit the selected hosts.
func (a *auditCommand) selectHosts(ctx context.Context, stderr io.Writer) ([]inventory.Host, error) {
	listed, err := a.source.Read(ctx)
	if err != nil {
		return nil, err
	}
	if listed.Warnings != "" {
		fmt.Fprintln(stderr, "bossworker: ansible-inventory says:", text.Line(listed.Warnings))
	}
	hosts, err := listed.Limit(a.limit)
	if err != nil {
		return nil, err
	}
	for _, note := range a.plan.UnknownSkips(hosts) {
		fmt.Fprintln(stderr, "bossworker:", note)
	}
	return hosts, a.plan.Ready(ctx, hosts)
}

// runRound audits the hosts and prints the findings. Its error is the run's exit status.
func (a *auditCommand) runRound(s *driver.Session, r *auditRound) (alert.Alert, error) {
	outcome := driver.Do(s, driver.Spec[audit.Progress, audit.Progress]{
		Title: "bossworker audit", Noun: "host", Steps: r.columns, OwnFailures: true,
		List: driver.ListOf(r.hosts), Window: a.flags.Jobs, Log: r.log,
		Task: a.plan.Chain(func(task string) client.Options {
			options := s.Options(task)
			options.Concurrency = cmp.Or(a.concurrency.For(task), options.Concurrency)
			return options
		}),
		Name: func(_ int, in audit.Progress) string { return audit.Label(in.Host) },
		Describe: func(result client.Result[audit.Progress, audit.Progress], job *driver.Job) {
			verdict := a.plan.Judge(result)
			r.findings.Add(verdict)
			job.Rows = [][]string{audit.LogRow(result.In.Host)}
			r.describe(verdict, job)
		},
	})
	outcome.Stopped = cmp.Or(outcome.Stopped, r.log.Close())
	listing := r.findings.String()
	if !a.flags.JSON && (!a.flags.Quiet || !r.findings.Clean()) {
		if a.every > 0 {
			fmt.Fprintf(s.Stdout(), "== %s\n", time.Now().Format(time.RFC3339))
		}
		if _, err := io.WriteString(s.Stdout(), listing); err != nil {
			outcome.Stopped = cmp.Or(outcome.Stopped, context.Cause(s.Context()), err)
		}
	}
	s.Summarize(outcome)

	news := alert.Alert{Kind: alert.Failed, Subject: r.findings.Headline(), Body: listing, Key: r.findings.Key()}
	switch {
	case outcome.Stopped != nil:
		why := text.Line(outcome.Stopped.Error())
		news.Kind, news.Subject, news.Body = alert.Error, why+"; "+news.Subject, "The audit stopped: "+why+".\n\n"+listing
	case r.findings.Clean():
		news.Kind, news.Subject = alert.Cleared, "cleared: "+news.Subject
	case a.flags.FailFast && outcome.Cause != nil:
		news.Body = "The audit stopped at its first failure, on " + outcome.Cause.Input + ".\n\n" + listing
	}
	return news, outcome.Err()
}

func (r *auditRound) describe(v audit.Verdict, job *driver.Job) {
	job.Input, job.Status = audit.Label(v.Host), v.Status
	var failedStep, address *string
	if failed := v.FailedSteps(); len(failed) > 0 {
		summaries := make([]string, len(failed))
		for i, step := range failed {
			summaries[i] = step.Name + ": " + step.Summary()
		}
		failedStep, job.Error = &failed[0].Name, strings.Join(summaries, "; ")
	} else if job.Error == "" && v.Status != audit.OK {
		job.Error = "no step applies to this host"
	}
	if v.Host.Address.IsValid() {
		address = new(v.Host.Address.String())
		job.Detail = strings.TrimSpace(*address + "\n" + job.Detail)
	}
	job.Fields = []driver.Field{
		{Name: "host", Value: v.Host.Name},
		{Name: "address", Value: address},
		{Name: "failed_step", Value: failedStep},
		{Name: "steps", Value: v.Steps},
	}
	if len(v.Steps) < len(r.columns) { // another host is flawed
		job.Steps = append(job.Steps, report.Cell{Status: audit.OK})
	}
	for _, step := range v.Steps {
		job.Steps = append(job.Steps, report.Cell{Status: step.Status, Note: step.Summary()})
	}
}
