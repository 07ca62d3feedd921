package inventory

import (
	"fmt"
	"net/netip"
	"slices"
	"strings"
)

// identity is what the entries of one Host have in common.
type identity struct {
	name string
	ipv6 bool
}

// reconcile merges the entries that list one host twice, and pairs the two
// addresses of dual-stack hosts. Entries that contradict each other become flaws
// of all their hosts, since any of them may be the wrong one.
func reconcile(listed []Host) []Host {
	byName := make(map[identity]int, len(listed))
	hosts := listed[:0]
	for _, h := range listed {
		id := identity{strings.ToLower(h.Name), h.Address.Is6()}
		if i, seen := byName[id]; seen {
			hosts[i].merge(h)
			continue
		}
		if i, seen := byName[identity{id.name, !id.ipv6}]; seen {
			hosts[i].Twin, h.Twin = h.Address, hosts[i].Address
		}
		byName[id] = len(hosts)
		hosts = append(hosts, h)
	}
	markSharedAddresses(hosts)
	return hosts
}

// merge takes in a further entry for the same host. A host may be listed once
// for each of its groups.
func (h *Host) merge(again Host) {
	for _, group := range again.Groups {
		if !slices.Contains(h.Groups, group) {
			h.Groups = append(slices.Clip(h.Groups), group)
		}
	}
	if !h.Address.IsValid() && again.Address.IsValid() {
		h.Address, h.Origin = again.Address, again.Origin
	}
	switch {
	case len(h.Flaws) >= maxFlaws:
	case len(again.Flaws) > 0:
		h.Flaws = append(h.Flaws, again.Flaws...)
	case again.Address.IsValid() && again.Address != h.Address:
		h.addFlaw(again.Origin, fmt.Errorf("the address is %s, but %s on %s", again.Address, h.Address, h.Origin))
	case fmt.Sprint(h.Login, h.Jump, h.Skip) != fmt.Sprint(again.Login, again.Jump, again.Skip):
		h.addFlaw(again.Origin, fmt.Errorf("the port, user, jump host or steps to skip differ from those on %s", h.Origin))
	}
}

// maxFlaws is as many as a finding has room to show for one host.
const maxFlaws = 10

func markSharedAddresses(hosts []Host) {
	// Hosts behind NAT or different jump hosts may share an address.
	type endpoint struct {
		address netip.Addr
		port    int
		jump    string
	}
	byEndpoint := make(map[endpoint]*Host, len(hosts))
	for i := range hosts {
		h := &hosts[i]
		if !h.Address.IsValid() || slices.ContainsFunc(h.Flaws, func(f Flaw) bool { return !f.LoginOnly }) {
			continue
		}
		end := endpoint{h.Address, h.Login.Port, fmt.Sprint(h.Jump)}
		first := byEndpoint[end]
		if first == nil {
			byEndpoint[end] = h
			continue
		}
		h.addFlaw(h.Origin, sharedWith(first))
		if len(first.Flaws) < maxFlaws {
			first.addFlaw(first.Origin, sharedWith(h))
		}
	}
}

func sharedWith(other *Host) error {
	return fmt.Errorf("%s is also the address of %s (%s)", other.Address, other.Name, other.Origin)
}
