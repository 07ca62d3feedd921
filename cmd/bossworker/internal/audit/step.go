package audit

import (
	"context"
	"errors"
	"fmt"
	"net/netip"
	"slices"
	"strings"

	"github.com/bossworker/bossworker/cmd/bossworker/internal/audit/inventory"
	"github.com/bossworker/bossworker/cmd/bossworker/internal/audit/login"
	"github.com/bossworker/bossworker/cmd/bossworker/internal/audit/probe"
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

func (p *Plan) checkDNS(ctx context.Context, h inventory.Host) (Step, error) {
	addrs, err := p.Resolver.Lookup(ctx, h.Name, h.Address.Is4())
	if errors.Is(err, probe.ErrNoRecord) {
		return noAddress("the name has no", h), nil
	}
	return compareAddresses("the name resolves to another address", h, addrs), err
}

func noAddress(problem string, h inventory.Host) Step {
	family := " IPv6 address"
	if h.Address.Is4() {
		family = " IPv4 address"
	}
	return Step{Status: Failed, Problem: problem + family, Expected: h.Address.String()}
}

func compareAddresses(problem string, h inventory.Host, addrs []netip.Addr) Step {
	found := make([]string, len(addrs))
	for i, addr := range addrs {
		found[i] = addr.String()
	}
	return comparison(slices.Contains(addrs, h.Address.WithZone("")), problem, h.Address.String(), strings.Join(found, " "))
}

func checkHostname(ctx context.Context, sh shell, h inventory.Host) (Step, error) {
	reply, err := sh.Run(ctx, "hostname 2>/dev/null || uname -n 2>&1")
	if err != nil || reply.Status != 0 {
		return commandFailure("hostname", reply), err
	}
	found := strings.TrimSpace(reply.Output)
	return comparison(sameHost(found, h.Name), "the host has another name", h.Name, found), nil
}

func commandFailure(command string, reply login.Reply) Step {
	return Step{Status: Failed, Problem: fmt.Sprintf("%s exited with %d", command, reply.Status), Found: strings.TrimSpace(reply.Output)}
}

// sameHost reports whether two names are equal, or one is a shorter form of the other.
func sameHost(a, b string) bool {
	a, b = bareName(a)+".", bareName(b)+"."
	return a != "." && !strings.ContainsAny(a+b, " \t\n") && (strings.HasPrefix(a, b) || strings.HasPrefix(b, a))
}

// bareName also drops the domains that installers invent for a host without one.
func bareName(name string) string {
	name = strings.TrimSuffix(strings.ToLower(name), ".")
	return strings.TrimSuffix(name, ".localdomain")
}

func checkGetent(ctx context.Context, sh shell, h inventory.Host) (Step, error) {
	const problem, notFound = "the host resolves its name to another address", 2
	// "getent hosts" would show only one family, and not always the one that we want.
	query := " ahostsv6 " + text.Quote(h.Name) + " 2>&1"
	if h.Address.Is4() {
		query = strings.Replace(query, "v6", "v4", 1)
	}
	reply, err := sh.Run(ctx, "getent"+query)
	if err != nil || reply.Status != 0 && reply.Status != notFound {
		return commandFailure("getent", reply), err
	}
	addrs := addressesIn(reply.Output)
	if len(addrs) == 0 {
		return noAddress("the host resolves its name to no", h), nil
	}
	if slices.Contains(addrs, h.Address) || !slices.Equal(addrs, []netip.Addr{probe.DebianSelf}) {
		return compareAddresses(problem, h, addrs), nil
	}
	// That stock line is no fault, but it hides what the host's DNS says.
	reply, err = sh.Run(ctx, "getent -s dns"+query)
	behind := slices.DeleteFunc(addressesIn(reply.Output), func(a netip.Addr) bool { return a == probe.DebianSelf || a.Is4() != h.Address.Is4() })
	if len(behind) == 0 {
		return comparison(true, "", h.Address.String(), probe.DebianSelf.String()+" (Debian's entry for a host's own name)"), err
	}
	return compareAddresses(problem, h, behind), err
}

// addressesIn returns the distinct addresses that begin the lines of getent's output.
func addressesIn(output string) (addrs []netip.Addr) {
	for line := range strings.Lines(output) {
		if fields := strings.Fields(line); len(fields) > 0 {
			if addr, err := netip.ParseAddr(fields[0]); err == nil {
				addrs = append(addrs, addr.Unmap().WithZone(""))
			}
		}
	}
	slices.SortFunc(addrs, netip.Addr.Compare)
	return slices.Compact(addrs)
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

// verdict completes a step. An error, which means that the step could not be judged, overrides it.
func (p *Plan) verdict(name string, step Step, err error) Step {
	if errors.Is(err, context.DeadlineExceeded) {
		step = Step{Status: Timeout, Problem: fmt.Sprintf("no answer within %v", p.Timeout)}
	} else if err != nil {
		step = failure(err.Error())
	}
	step.Name, step.Problem, step.Found = name, text.Clip(step.Problem, maxProblem), text.Clip(step.Found, maxFound)
	return step
}
