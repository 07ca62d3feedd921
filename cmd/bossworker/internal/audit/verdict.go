package audit

import (
	"errors"
	"slices"
	"strings"

	"github.com/bossworker/bossworker/client"
	"github.com/bossworker/bossworker/cmd/bossworker/internal/audit/inventory"
)

const cancelled = "cancelled"

// Verdict is the outcome for one host.
type Verdict struct {
	Host inventory.Host
	// Status is that of the first step that did not pass. It is OK only if every
	// step that applies was taken, and there was at least one.
	Status string
	// Steps has an entry for each step of the plan, after Inventory if that failed.
	Steps []Step
}

// Judge turns the result of a chain into the verdict on its host.
func (p *Plan) Judge(r client.Result[Progress, Progress]) Verdict {
	v := Verdict{Host: r.In.Host, Status: r.Status().String()}
	taken := r.Out.Steps
	if r.Out.Host.Address.IsValid() {
		v.Host.Address = r.Out.Host.Address // which DNS may have supplied
	}
	stop, stopped := errors.AsType[*client.JobError](r.Err)
	if flaws := p.flaws(v.Host); len(flaws) > 0 {
		step := Step{Status: Failed, Problem: "the host's entry cannot be used", Found: strings.Join(flaws, "\n")}
		v.Steps = append(v.Steps, p.complete(Inventory, step, nil))
	} else if stopped && len(taken) == 0 {
		taken = p.stepsUpTo(stop, v.Host)
	}
	for _, name := range p.Steps {
		step := Step{Name: name, Status: Skipped}
		if i := slices.IndexFunc(taken, func(s Step) bool { return s.Name == name }); i >= 0 {
			step = taken[i]
		} else if !p.applies(name, v.Host) {
			step.Status = Off
		}
		v.Steps = append(v.Steps, step)
	}
	if failed := v.FailedSteps(); len(failed) > 0 {
		v.Status = failed[0].Status
	} else if v.Status == OK && len(taken) == 0 {
		v.Status = Skipped
	}
	return v
}

// stepsUpTo tells what is known of an audit that was stopped from outside, and so
// has no output: it had passed the tasks before the one that it ended in.
func (p *Plan) stepsUpTo(stop *client.JobError, h inventory.Host) (steps []Step) {
	for _, task := range Tasks[:slices.Index(Tasks, stop.Task)+1] {
		switch {
		case !p.applies(task, h):
		case task != stop.Task:
			steps = append(steps, Step{Name: task, Status: OK})
		case stop.Status == client.StatusCancelled || stop.Status == client.StatusSkipped:
			steps = append(steps, Step{Name: task, Status: stop.Status.String()})
		default:
			steps = append(steps, Step{Name: task, Status: stop.Status.String(), Problem: stop.Message})
		}
	}
	return steps
}

// FailedSteps returns the steps to blame. One that was stopped from outside is not among them.
func (v Verdict) FailedSteps() []Step {
	var failed []Step
	for _, step := range v.Steps {
		if !slices.Contains([]string{OK, Off, Skipped, cancelled}, step.Status) {
			failed = append(failed, step)
		}
	}
	return failed
}

// Label is the host's name, marked if this is the IPv6 half of a dual-stack host.
func Label(h inventory.Host) string {
	if h.Twin.Is4() {
		return h.Name + "/ipv6"
	}
	return h.Name
}

// Summary describes the step in one line, unless the host's text has several.
func (s Step) Summary() string {
	switch {
	case s.Problem == "":
		return s.Found
	case s.Found == "":
		return s.Problem
	case s.Expected == "":
		return s.Problem + ": " + s.Found
	}
	return s.Problem + ": expected " + s.Expected + ", found " + s.Found
}
