// Package audit checks that hosts are what an inventory says.
//
// Each host passes through a chain of three tasks: dns, ping and ssh. The last
// takes all remaining steps over one login. A failure up to the hostname step
// ends a host's audit, since the machine may be another one. After that, every
// step is taken.
package audit

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"strconv"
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

// Inventory is the step at which a host with a flawed entry fails. No other host has it.
const Inventory = "inventory"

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
	Timeout time.Duration
	// FailFast ends a host's audit at its first failure, whichever step that is.
	FailFast bool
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
				notes = append(notes, fmt.Sprintf("%s skips %q, which is no step of this run", h.Name, step))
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
func nameless(h inventory.Host) bool { return h.DNSName() == "" }

// flaws lists what is wrong with a host's entry, as far as this plan needs the entry.
func (p *Plan) flaws(h inventory.Host) []string {
	var texts []string
	for _, flaw := range h.Flaws {
		if !flaw.LoginOnly || p.applies(SSH, h) {
			texts = append(texts, flaw.Text)
		}
	}
	if h.SSHConfig != "" && p.Login.ConfigFile == "" && p.applies(SSH, h) {
		texts = append(texts, fmt.Sprintf("its ssh arguments have -F %.80q; if you trust that file, give it as --ssh-config", h.SSHConfig))
	}
	return texts
}

// IsFlawed reports whether the host will fail at the Inventory step.
func (p *Plan) IsFlawed(h inventory.Host) bool { return len(p.flaws(h)) > 0 }

func taskOf(step string) string {
	if step == DNS || step == Ping {
		return step
	}
	return SSH
}

// Settings are what decides the outcome for a host, besides its own entry. A job
// log resumes only the runs that had the same.
func (p *Plan) Settings() []string {
	settings := []string{p.Resolver.Server, p.Login.ConfigFile, p.Login.User}
	for _, check := range p.Checks {
		settings = append(settings, check.Name+"="+check.Command)
	}
	return append(settings, slices.Sorted(maps.Keys(p.Allowed))...)
}

// LogRow identifies a host in a job log, so that one whose entry has changed is checked again.
func LogRow(h inventory.Host) []string {
	row := []string{h.Name, h.Target, h.Address.String(), strings.Join(h.Aliases, " "), strings.Join(h.Skip, " ")}
	for _, hop := range append([]inventory.Hop{{Login: h.Login}}, h.Jump...) {
		row = append(row, hop.Host, hop.Login.User, strconv.Itoa(hop.Login.Port), strings.Join(hop.Login.KeyFiles, "\n"))
	}
	return row
}

// Ready finds the faults of this machine that would make every host look broken.
func (p *Plan) Ready(ctx context.Context, hosts []inventory.Host) error {
	ctx, cancel := login.Within(ctx, p.timeLimit(1))
	defer cancel()
	for _, ipv4 := range []bool{true, false} {
		needed := slices.ContainsFunc(hosts, func(h inventory.Host) bool { return h.Address.Is6() != ipv4 && p.applies(Ping, h) })
		if !needed {
			continue
		}
		if err := probe.CanPing(ctx, ipv4); err != nil {
			return err
		}
	}
	if slices.ContainsFunc(hosts, func(h inventory.Host) bool { return p.applies(SSH, h) }) {
		_, err := login.NewClient(ctx, p.Login)
		return err
	}
	return nil
}

// timeLimit is a time by which so many steps are surely over, or zero if they have no timeout.
func (p *Plan) timeLimit(steps int) time.Duration {
	if p.Timeout <= 0 {
		return 0
	}
	return time.Duration(min(float64(steps)*float64(p.Timeout), 1<<62)) + 5*time.Second
}
