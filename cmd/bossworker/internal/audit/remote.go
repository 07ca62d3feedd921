package audit

import (
	"cmp"
	"context"
	"errors"
	"slices"

	"github.com/bossworker/bossworker/client"
	"github.com/bossworker/bossworker/cmd/bossworker/internal/audit/login"
)

// logInAndCheck takes the ssh step and all that follow it.
func (a *auditor) logInAndCheck(ctx context.Context, progress *Progress) error {
	session, steps, err := a.logIn(ctx, progress)
	progress.Steps = append(progress.Steps, steps...)
	if err != nil {
		return err
	}
	var firstFailure error
	for _, name := range a.plan.Steps {
		if slices.Contains([]string{DNS, Ping, SSH, Hostname}, name) || !a.plan.applies(name, progress.Host) {
			continue
		}
		// A step that times out, or loses the connection, takes its session with it.
		if session.Closed() {
			session, steps, err = a.logIn(ctx, progress)
			if err != nil {
				step := steps[len(steps)-1]
				step.Name, step.Problem = name, "cannot log in again: "+step.Problem
				return client.Permanent(progress.add(step))
			}
		}
		err = progress.add(a.takeRemote(ctx, session, name, progress))
		if err != nil && (a.plan.FailFast || ctx.Err() != nil) {
			session.Abandon()
			return err
		}
		firstFailure = cmp.Or(firstFailure, err)
	}
	session.Close()
	return firstFailure
}

// logIn takes the steps that confirm which machine this is: ssh and hostname.
// Unless both pass, it returns an error and no session.
func (a *auditor) logIn(job context.Context, progress *Progress) (*login.Session, []Step, error) {
	var (
		session *login.Session
		refusal error
		taken   Progress
	)
	// Open keeps the time, since waiting for a jump host must not count.
	err := taken.add(a.plan.take(job, SSH, 0, func(context.Context) (Step, error) {
		session, refusal = a.open(job, progress)
		return Step{Status: OK}, refusal
	}))
	if failure, ok := errors.AsType[*login.Failure](refusal); ok && failure.Unreached {
		return nil, taken.Steps, err
	}
	if err != nil {
		return nil, taken.Steps, client.Permanent(err)
	}
	if a.plan.applies(Hostname, progress.Host) {
		err = taken.add(a.takeRemote(job, session, Hostname, progress))
	}
	if err != nil {
		session.Abandon() // --fail-fast may be waiting for this result
		return nil, taken.Steps, err
	}
	return session, taken.Steps, nil
}

func (a *auditor) open(ctx context.Context, progress *Progress) (*login.Session, error) {
	ssh, err := a.clientFor(ctx, progress.Round)
	if err != nil {
		return nil, err
	}
	return ssh.Open(ctx, progress.Host, a.plan.Timeout)
}

func (a *auditor) takeRemote(ctx context.Context, session *login.Session, name string, progress *Progress) Step {
	return a.plan.take(ctx, name, a.plan.Timeout, func(ctx context.Context) (Step, error) {
		return a.plan.remoteStep(ctx, session, name, progress.Host)
	})
}
