// Package audit checks that hosts are what an inventory says.
//
// Each host passes through a chain of three tasks: dns, ping and ssh. The last
// takes all remaining steps over one login. A host's first failed step ends its
// visit.
package audit

import (
	"context"
	"fmt"
	"net/netip"
	"slices"
	"strings"
	"time"

	"github.com/bossworker/bossworker/cmd/bossworker/internal/audit/inventory"
	"github.com/bossworker/bossworker/cmd/bossworker/internal/audit/login"
	"github.com/bossworker/bossworker/cmd/bossworker/internal/audit/probe"
)

// The built-in steps. The first three are also the tasks of the chain.
const (
	DNS      = "dns"
	Ping     = "ping"
	SSH      = "ssh"
	Hostname = "hostname"
	Getent   = "getent"
	Hosts    = "hosts"
)

// BuiltIn lists the built-in steps in the order that they are taken.
var BuiltIn = []string{DNS, Ping, SSH, Hostname, Getent, Hosts}

// Check is a step of the user's: a command that must exit with 0.
type Check struct{ Name, Command string }

// Plan is what to do with each host.
type Plan struct {
	// Steps names the steps in order, checks included. See SetSteps.
	Steps  []string
	Checks []Check
	// Timeout is for each step; zero is none.
	Timeout  time.Duration
	Resolver probe.Resolver
	Login    login.Settings
	// Allowed holds what a hosts file may have besides the stock lines and the host's own.
	Allowed Entries
}

// SetSteps chooses built-in steps, and adds checks given as NAME=COMMAND. Steps
// that need a login bring the ssh step with them.
func (p *Plan) SetSteps(chosen, checks []string) error {
	wanted := map[string]bool{}
	for _, step := range chosen {
		step = strings.ToLower(strings.TrimSpace(step))
		if !slices.Contains(BuiltIn, step) {
			return fmt.Errorf("--steps: no step is called %q; choose from %s", step, strings.Join(BuiltIn, ", "))
		}
		wanted[step] = true
	}
	wanted[SSH] = wanted[SSH] || wanted[Hostname] || wanted[Getent] || wanted[Hosts] || len(checks) > 0
	p.Steps = slices.DeleteFunc(slices.Clone(BuiltIn), func(step string) bool { return !wanted[step] })
	for _, check := range checks {
		name, command, _ := strings.Cut(check, "=")
		if name == "" || strings.Trim(strings.ToLower(name), "abcdefghijklmnopqrstuvwxyz0123456789_.-") != "" || strings.TrimSpace(command) == "" {
			return fmt.Errorf("--check %q: write NAME=COMMAND, with a name of letters, digits, '_', '.' and '-'", check)
		}
		if p.knows(name) {
			return fmt.Errorf("--check: there is already a step called %q", name)
		}
		p.Steps, p.Checks = append(p.Steps, name), append(p.Checks, Check{name, command})
	}
	if len(p.Steps) == 0 {
		return fmt.Errorf("--steps: choose at least one of %s", strings.Join(BuiltIn, ", "))
	}
	return nil
}

func (p *Plan) knows(step string) bool {
	return slices.ContainsFunc(slices.Concat(BuiltIn, p.Steps), func(known string) bool { return strings.EqualFold(known, step) })
}

// UnknownSkips describes each word in the hosts' steps to skip that names no
// step. It is no error, since it may name a check of another run.
func (p *Plan) UnknownSkips(hosts []inventory.Host) (notes []string) {
	seen := map[string]bool{}
	for _, h := range hosts {
		for _, step := range h.Skip {
			if !seen[step] && !p.knows(step) {
				notes = append(notes, fmt.Sprintf("line %d skips %q, which is no step of this run", h.Line, step))
			}
			seen[step] = true
		}
	}
	return notes
}

// applies reports whether the step is to be taken for this host.
func (p *Plan) applies(step string, h inventory.Host) bool {
	if !slices.Contains(p.Steps, step) || slices.Contains(h.Skip, strings.ToLower(step)) {
		return false
	}
	if nameless(h) && (step == DNS || step == Hostname || step == Getent) {
		return false
	}
	return taskOf(step) != SSH || !slices.Contains(h.Skip, SSH)
}

// nameless is true of a host that the inventory knows only by its address.
func nameless(h inventory.Host) bool {
	_, err := netip.ParseAddr(h.Name)
	return err == nil
}

func taskOf(step string) string {
	if step == DNS || step == Ping {
		return step
	}
	return SSH
}

// Ready finds the faults of this machine that would make every host look broken.
func (p *Plan) Ready(ctx context.Context, hosts []inventory.Host) error {
	ctx, cancel := login.Within(ctx, p.backstop(1))
	defer cancel()
	for _, ipv4 := range []bool{true, false} {
		i := slices.IndexFunc(hosts, func(h inventory.Host) bool { return h.Address.Is4() == ipv4 && p.applies(Ping, h) })
		if i < 0 {
			continue
		}
		if err := probe.CanPing(ctx, hosts[i].Address); err != nil {
			return err
		}
	}
	if slices.ContainsFunc(hosts, func(h inventory.Host) bool { return p.applies(SSH, h) }) {
		_, err := login.NewClient(ctx, p.Login)
		return err
	}
	return nil
}

// backstop is a time by which so many steps are surely over, or zero if they have no timeout.
func (p *Plan) backstop(steps int) time.Duration {
	if p.Timeout <= 0 {
		return 0
	}
	return time.Duration(min(float64(steps)*float64(p.Timeout), 1<<62)) + 5*time.Second
}
