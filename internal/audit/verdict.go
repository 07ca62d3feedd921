package audit

import (
	"slices"

	"github.com/bossworker/bossworker/internal/audit/inventory"
)

const cancelled = "cancelled"

// Verdict is the outcome for one host.
type Verdict struct {
	Host inventory.Host
	// Status is that of the first step that did not pass. It is OK only if every
	// step that applies was taken, and there was at least one.
	Status string
	// Steps has an entry for each step of the plan.
	Steps []Step
}

// FailedStep returns the step to blame. A host that was not checked to the end has none.
func (v Verdict) FailedStep() (Step, bool) {
	i := slices.IndexFunc(v.Steps, func(s Step) bool { return !slices.Contains([]string{OK, Off, Skipped, cancelled}, s.Status) })
	if i < 0 {
		return Step{}, false
	}
	return v.Steps[i], true
}

// Label is the host's name, marked if this is the IPv6 half of a dual-stack host.
func (v Verdict) Label() string {
	if v.Host.Twin.Is4() {
		return v.Host.Name + "/ipv6"
	}
	return v.Host.Name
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
