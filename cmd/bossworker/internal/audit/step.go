package audit

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/bossworker/bossworker/cmd/bossworker/internal/audit/inventory"
	"github.com/bossworker/bossworker/cmd/bossworker/internal/audit/login"
	"github.com/bossworker/bossworker/cmd/bossworker/internal/text"
)

// The statuses of a step. Besides these, a step may be crashed or cancelled, as a job may.
const (
	OK      = "ok"
	Failed  = "failed"
	Timeout = "timeout"
	// Skipped is for a step that was due, but never reached.
	Skipped = "skipped"
	// Off is for a step that does not apply to the host.
	Off = "off"
)

const (
	maxProblem = 300
	maxFound   = 2000
)

// Step is the verdict on one step for one host. Its text may come from the host.
type Step struct {
	Name   string `json:"name"`
	Status string `json:"status"`
	// Problem does not mention the host, so that equal findings fold.
	Problem  string `json:"error,omitempty"`
	Expected string `json:"expected,omitempty"`
	// Found may have several lines.
	Found string `json:"found,omitempty"`
}

func failure(problem string) Step { return Step{Status: Failed, Problem: problem} }

func comparison(equal bool, problem, expected, found string) Step {
	if equal {
		return Step{Status: OK, Expected: expected, Found: found}
	}
	return Step{Status: Failed, Problem: problem, Expected: expected, Found: found}
}

// shell is what the steps need of a login.
type shell interface {
	Run(ctx context.Context, script string) (login.Reply, error)
	RunCommand(ctx context.Context, command string) (login.Reply, error)
}

func checkHostname(ctx context.Context, sh shell, h inventory.Host) (Step, error) {
	reply, err := sh.Run(ctx, "hostname 2>/dev/null || uname -n 2>&1")
	if err != nil || reply.Status != 0 {
		return commandFailure("hostname", reply), err
	}
	found := strings.TrimSpace(reply.Output)
	return comparison(isAmong(found, h.Names()), "the host has another name", h.Name, found), nil
}

func commandFailure(command string, reply login.Reply) Step {
	return Step{Status: Failed, Problem: fmt.Sprintf("%s exited with %d", command, reply.Status), Found: strings.TrimSpace(reply.Output)}
}

// sameHost reports whether two names are equal, or one is a shorter form of the other.
func sameHost(a, b string) bool {
	a, b = bareName(a)+".", bareName(b)+"."
	return a != "." && !strings.ContainsAny(a+b, " \t\n") && (strings.HasPrefix(a, b) || strings.HasPrefix(b, a))
}

func isAmong(name string, names []string) bool {
	return slices.ContainsFunc(names, func(other string) bool { return sameHost(name, other) })
}

// bareName also drops the domains that installers invent for a host without one.
func bareName(name string) string {
	name = strings.TrimSuffix(strings.ToLower(name), ".")
	return strings.TrimSuffix(name, ".localdomain")
}

func (p *Plan) checkHosts(ctx context.Context, sh shell, h inventory.Host) (Step, error) {
	reply, err := sh.Run(ctx, "cat /etc/hosts 2>&1")
	switch {
	case err != nil || reply.Status != 0:
		return commandFailure("cat /etc/hosts", reply), err
	case reply.Cut:
		return failure(fmt.Sprintf("/etc/hosts is larger than %d MiB", login.MaxOutput>>20)), nil
	}
	extra := p.Allowed.beyond(reply.Output, h)
	return comparison(len(extra) == 0, "/etc/hosts has entries that are not allowed", "", strings.Join(extra, "\n")), nil
}

func (c Check) run(ctx context.Context, sh shell) (Step, error) {
	reply, err := sh.RunCommand(ctx, c.Command)
	if err != nil || reply.Status != 0 {
		return commandFailure("the command", reply), err
	}
	return Step{Status: OK, Found: strings.TrimSpace(reply.Output)}, nil
}

// remoteStep takes a step that needs a login.
func (p *Plan) remoteStep(ctx context.Context, sh shell, name string, h inventory.Host) (Step, error) {
	switch name {
	case Hostname:
		return checkHostname(ctx, sh, h)
	case Getent:
		return checkGetent(ctx, sh, h)
	case Hosts:
		return p.checkHosts(ctx, sh, h)
	}
	return p.Checks[slices.IndexFunc(p.Checks, func(c Check) bool { return c.Name == name })].run(ctx, sh)
}

// complete names a step and clips its text. An error, which means that the step could not be judged, overrides it.
func (p *Plan) complete(name string, step Step, err error) Step {
	if errors.Is(err, context.DeadlineExceeded) {
		step = Step{Status: Timeout, Problem: fmt.Sprintf("no answer within %v", p.Timeout)}
	} else if err != nil {
		step = failure(err.Error())
	}
	step.Name, step.Problem, step.Found = name, text.Clip(step.Problem, maxProblem), text.Clip(step.Found, maxFound)
	return step
}
