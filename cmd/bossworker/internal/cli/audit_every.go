package cli

import (
	"context"
	"errors"
	"fmt"
	"syscall"
	"time"

	"github.com/bossworker/bossworker/cmd/bossworker/internal/audit/alert"
	"github.com/bossworker/bossworker/cmd/bossworker/internal/driver"
	"github.com/bossworker/bossworker/cmd/bossworker/internal/text"
)

// firstAlertRetry is how long an undelivered alert waits under --every, unless the
// next round comes sooner. The wait doubles with each failure.
const firstAlertRetry = 30 * time.Second

// runRounds audits once, or under --every until something must end it: a signal,
// a fault of our own, or a first round that cannot begin.
func (a *auditCommand) runRounds(s *driver.Session) error {
	deadline := a.flags.Deadline
	for number := 1; ; number++ {
		start := time.Now()
		r, err := a.prepareRound(s, number, deadline)
		var news alert.Alert
		last := a.every == 0
		if err != nil {
			news, last = notRunAlert(err), last || number == 1
			if _, shownLater := driver.ExitCode(err); !last || !shownLater {
				fmt.Fprintln(s.Stderr(), "bossworker:", text.Line(err.Error()))
			}
		} else {
			if deadline > 0 { // reading the inventory counts
				a.flags.Deadline = max(deadline-time.Since(start), 1)
			}
			news, err = a.runRound(s, r)
			_, fault := driver.ExitCode(err)
			last = last || fault
		}
		var undelivered error
		if !a.stoppedOnPurpose(s) {
			undelivered = a.alerts.Send(news)
		}
		if last {
			return withFault(err, undelivered)
		}
		a.awaitNextRound(s, start.Add(a.every), news, undelivered)
		if s.Context().Err() != nil {
			return context.Cause(s.Context())
		}
	}
}

// awaitNextRound waits until it is due or the session ends, and meanwhile
// retries an alert that was not delivered.
func (a *auditCommand) awaitNextRound(s *driver.Session, due time.Time, news alert.Alert, undelivered error) {
	nextRound := time.After(time.Until(due))
	for pause := firstAlertRetry; ; pause *= 2 {
		var retry <-chan time.Time
		if undelivered != nil {
			fmt.Fprintf(s.Stderr(), "bossworker: %s; it will be tried again\n", text.Lines(undelivered.Error()))
			retry = time.After(pause)
		}
		select {
		case <-retry:
			undelivered = a.alerts.Send(news)
		case <-nextRound:
			return
		case <-s.Context().Done():
			return
		}
	}
}

// stoppedOnPurpose is true after Ctrl-C, and after any signal to an audit that
// would not end otherwise. A single run that gets SIGTERM has been cut short.
func (a *auditCommand) stoppedOnPurpose(s *driver.Session) bool {
	code, _ := driver.ExitCode(context.Cause(s.Context()))
	return code == 128+int(syscall.SIGINT) || a.every > 0 && (code == 128+int(syscall.SIGTERM) || code == 128+int(syscall.SIGHUP))
}

func notRunAlert(cause error) alert.Alert {
	why := text.Line(cause.Error())
	return alert.Alert{Kind: alert.Error, Subject: "could not run: " + why, Body: "No host was checked: " + why + "\n", Key: why}
}

// couldNotRun sends the alert for a fault that ends the program, and returns the fault.
func (a *auditCommand) couldNotRun(cause error) error {
	return errors.Join(cause, a.alerts.Send(notRunAlert(cause)))
}

// withFault makes a run end with status 2 if there is a fault, whatever its own would have been.
func withFault(runErr, fault error) error {
	if _, show := driver.ExitCode(runErr); show || fault == nil {
		return errors.Join(runErr, fault)
	}
	return fault
}
