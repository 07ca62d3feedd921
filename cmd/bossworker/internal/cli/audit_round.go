package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"strings"
	"syscall"
	"time"

	"github.com/bossworker/bossworker/client"
	"github.com/bossworker/bossworker/cmd/bossworker/internal/audit"
	"github.com/bossworker/bossworker/cmd/bossworker/internal/audit/alert"
	"github.com/bossworker/bossworker/cmd/bossworker/internal/audit/finding"
	"github.com/bossworker/bossworker/cmd/bossworker/internal/audit/login"
	"github.com/bossworker/bossworker/cmd/bossworker/internal/driver"
	"github.com/bossworker/bossworker/cmd/bossworker/internal/driver/report"
	"github.com/bossworker/bossworker/cmd/bossworker/internal/text"
)

// rounds audits once, or under --every until something must end it: a signal, an
// alert that reached nobody, a fault of our own, or a first round that cannot begin.
func (a *auditCommand) rounds(s *driver.Session) error {
	deadline := a.flags.Deadline
	for round := 1; ; round++ {
		start := time.Now()
		visits, err := a.begin(s, round, deadline)
		var news alert.Alert
		fatal := a.every == 0
		if err != nil {
			news, fatal = notRunAlert(err), fatal || round == 1
			if _, shownLater := driver.ExitCode(err); !fatal || !shownLater {
				fmt.Fprintln(s.Stderr(), "bossworker:", text.Line(err.Error()))
			}
		} else {
			if deadline > 0 { // reading the inventory counts
				a.flags.Deadline = max(deadline-time.Since(start), 1)
			}
			news, err = a.visit(s, visits)
			_, fault := driver.ExitCode(err)
			fatal = fatal || fault
		}
		if !a.stoppedOnPurpose(s) {
			if undelivered := a.alerts.Tell(news); undelivered != nil {
				return withFault(err, undelivered)
			}
		}
		if fatal {
			return err
		}
		select {
		case <-time.After(a.every - time.Since(start)):
		case <-s.Context().Done():
		}
		if s.Context().Err() != nil {
			return context.Cause(s.Context())
		}
	}
}

// stoppedOnPurpose is true after Ctrl-C, and after any signal to an audit that
// would not end otherwise. A single run that gets SIGTERM has been cut short.
func (a *auditCommand) stoppedOnPurpose(s *driver.Session) bool {
	code, _ := driver.ExitCode(context.Cause(s.Context()))
	return code == 128+int(syscall.SIGINT) || a.every > 0 && (code == 128+int(syscall.SIGTERM) || code == 128+int(syscall.SIGHUP))
}

// begin does all that must succeed before the first host is touched.
func (a *auditCommand) begin(s *driver.Session, round int, deadline time.Duration) ([]audit.Visit, error) {
	ctx, cancel := login.Within(s.Context(), deadline)
	defer cancel()
	hosts, err := a.readInventory(ctx)
	if err == nil {
		err = a.plan.Ready(ctx, hosts)
	}
	if ctx.Err() != nil {
		return nil, cmp.Or[error](context.Cause(s.Context()), driver.ErrDeadline)
	} else if err != nil {
		return nil, err
	}
	for _, note := range a.plan.UnknownSkips(hosts) {
		fmt.Fprintln(s.Stderr(), "bossworker: the inventory's", note)
	}
	visits := make([]audit.Visit, len(hosts))
	for i, h := range hosts {
		visits[i] = audit.Visit{Host: h, Round: round}
	}
	return visits, nil
}

// visit audits the hosts and prints the findings. Its error is the run's exit status.
func (a *auditCommand) visit(s *driver.Session, visits []audit.Visit) (alert.Alert, error) {
	findings := finding.New(a.plan.Steps)
	outcome := driver.Do(s, driver.Spec[audit.Visit, audit.Visit]{
		Title: "bossworker audit", Noun: "host", Steps: a.plan.Steps, OwnFailures: true,
		List: visits, Window: a.flags.Jobs,
		Task: a.plan.Chain(func(task string) client.Options {
			options := s.Options(task)
			options.Concurrency = cmp.Or(a.concurrency.For(task), options.Concurrency)
			return options
		}),
		Describe: func(result client.Result[audit.Visit, audit.Visit], job *driver.Job) {
			verdict := a.plan.Judge(result)
			findings.Add(verdict)
			describeHost(verdict, job)
		},
	})
	listing := findings.String()
	if !a.flags.JSON && (!a.flags.Quiet || !findings.Clean()) {
		if a.every > 0 {
			fmt.Fprintf(s.Stdout(), "== %s\n", time.Now().Format(time.RFC3339))
		}
		if _, err := io.WriteString(s.Stdout(), listing); err != nil {
			outcome.Stopped = cmp.Or(outcome.Stopped, context.Cause(s.Context()), err)
		}
	}
	s.Summarize(outcome)

	news := alert.Alert{Kind: alert.Failed, Subject: findings.Headline(), Body: listing, Key: findings.Key()}
	switch {
	case outcome.Stopped != nil:
		why := text.Line(outcome.Stopped.Error())
		news.Kind, news.Subject, news.Body = alert.Error, why+"; "+news.Subject, "The audit stopped: "+why+".\n\n"+listing
	case findings.Clean():
		news.Kind, news.Subject = alert.Cleared, "cleared: "+news.Subject
	case a.flags.FailFast && outcome.Cause != nil:
		news.Body = "The audit stopped at its first failure, on " + outcome.Cause.Input + ".\n\n" + listing
	}
	return news, outcome.Err()
}

func describeHost(v audit.Verdict, job *driver.Job) {
	job.Input, job.Status = v.Label(), v.Status
	var failedStep *string
	if step, failed := v.FailedStep(); failed {
		failedStep, job.Error = &step.Name, step.Name+": "+step.Summary()
	} else if job.Error == "" && v.Status != audit.OK {
		job.Error = "no step applies to this host"
	}
	job.Fields = []driver.Field{
		{Name: "host", Value: v.Host.Name},
		{Name: "address", Value: v.Host.Address},
		{Name: "failed_step", Value: failedStep},
		{Name: "steps", Value: v.Steps},
	}
	job.Detail = strings.TrimSpace(v.Host.Address.String() + "\n" + job.Detail)
	for _, step := range v.Steps {
		job.Steps = append(job.Steps, report.Cell{Status: step.Status, Note: step.Summary()})
	}
}

func notRunAlert(cause error) alert.Alert {
	why := text.Line(cause.Error())
	return alert.Alert{Kind: alert.Error, Subject: "could not run: " + why, Body: "No host was checked: " + why + "\n", Key: why}
}

// couldNotRun sends the alert for a fault that ends the program, and returns the fault.
func (a *auditCommand) couldNotRun(cause error) error {
	return errors.Join(cause, a.alerts.Tell(notRunAlert(cause)))
}

// withFault makes a run end with status 2, whatever its own would have been.
func withFault(runErr, fault error) error {
	if _, show := driver.ExitCode(runErr); show {
		return errors.Join(runErr, fault)
	}
	return fault
}
