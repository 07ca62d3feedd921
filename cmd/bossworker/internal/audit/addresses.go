package audit

import (
	"context"
	"errors"
	"net/netip"
	"slices"
	"strings"

	"github.com/bossworker/bossworker/cmd/bossworker/internal/audit/inventory"
	"github.com/bossworker/bossworker/cmd/bossworker/internal/audit/probe"
	"github.com/bossworker/bossworker/cmd/bossworker/internal/text"
)

// checkDNS compares the host's address with its name's, or finds the address if it has none.
func (p *Plan) checkDNS(ctx context.Context, h *inventory.Host) (Step, error) {
	if !h.Address.IsValid() {
		return p.findAddress(ctx, h)
	}
	addrs, err := p.Resolver.Lookup(ctx, h.DNSName(), h.Address.Is4())
	if onlySelf(addrs) && !slices.Contains(addrs, h.Address) && p.Resolver.Server == "" {
		// The name is this machine's.
		if upstream, exists := probe.Upstream(); exists {
			addrs, err = upstream.Lookup(ctx, h.DNSName(), h.Address.Is4())
		}
	}
	if errors.Is(err, probe.ErrNoRecord) {
		return noAddress("the name has no", *h), nil
	}
	return compareAddresses("the name resolves to another address", *h, addrs), err
}

// findAddress gives the host the first address of its name, IPv4 if it has one.
func (p *Plan) findAddress(ctx context.Context, h *inventory.Host) (Step, error) {
	v4, err := p.Resolver.Lookup(ctx, h.DNSName(), true)
	if err != nil && !errors.Is(err, probe.ErrNoRecord) {
		return Step{}, err
	}
	v6, err := p.Resolver.Lookup(ctx, h.DNSName(), false)
	addrs := slices.Concat(v4, v6)
	if len(addrs) == 0 && errors.Is(err, probe.ErrNoRecord) {
		return noAddress("the name has no", *h), nil
	}
	if len(addrs) == 0 {
		return Step{}, err
	}
	h.Address, h.Resolved = addrs[0], addrs
	return Step{Status: OK, Found: joinAddresses(addrs)}, nil
}

func noAddress(problem string, h inventory.Host) Step {
	switch {
	case h.Address.Is4():
		return Step{Status: Failed, Problem: problem + " IPv4 address", Expected: h.Address.String()}
	case h.Address.Is6():
		return Step{Status: Failed, Problem: problem + " IPv6 address", Expected: h.Address.String()}
	}
	return failure(problem + " address")
}

// compareAddresses accepts any address for a host whose own is not known.
func compareAddresses(problem string, h inventory.Host, addrs []netip.Addr) Step {
	if !h.Address.IsValid() {
		return Step{Status: OK, Found: joinAddresses(addrs)}
	}
	found := slices.ContainsFunc(addrs, func(addr netip.Addr) bool { return addr == h.Address.WithZone("") || slices.Contains(h.Resolved, addr) })
	return comparison(found, problem, h.Address.String(), joinAddresses(addrs))
}

func joinAddresses(addrs []netip.Addr) string {
	texts := make([]string, len(addrs))
	for i, addr := range addrs {
		texts[i] = addr.String()
	}
	return strings.Join(texts, " ")
}

func checkGetent(ctx context.Context, sh shell, h inventory.Host) (Step, error) {
	const problem, notFound = "the host resolves its name to another address", 2
	// "getent hosts" would show only one family, and not always the one that we want.
	database := "ahosts"
	if h.Address.Is4() {
		database = "ahostsv4"
	} else if h.Address.Is6() {
		database = "ahostsv6"
	}
	query := database + " " + text.Quote(h.DNSName()) + " 2>&1"
	reply, err := sh.Run(ctx, "getent "+query)
	if err != nil || reply.Status != 0 && reply.Status != notFound {
		return commandFailure("getent", reply), err
	}
	addrs := addressesIn(reply.Output)
	if len(addrs) == 0 {
		return noAddress("the host resolves its name to no", h), nil
	}
	step := compareAddresses(problem, h, addrs)
	if step.Status == OK || !onlySelf(addrs) {
		return step, nil
	}
	// That stock line is no fault, but it hides what the host's DNS says.
	reply, err = sh.Run(ctx, "getent -s dns "+query)
	inDNS := slices.DeleteFunc(addressesIn(reply.Output), func(a netip.Addr) bool { return isSelf(a) || a.Is4() != h.Address.Is4() })
	if len(inDNS) == 0 {
		return comparison(true, "", h.Address.String(), step.Found+" (the stock entry for a host's own name)"), err
	}
	return compareAddresses(problem, h, inDNS), err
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
