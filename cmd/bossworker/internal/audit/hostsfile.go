package audit

import (
	"fmt"
	"net/netip"
	"slices"
	"strings"

	"github.com/bossworker/bossworker/cmd/bossworker/internal/audit/inventory"
	"github.com/bossworker/bossworker/cmd/bossworker/internal/audit/probe"
)

// Entries is a set of hosts-file entries: each an address and one name.
type Entries map[string]bool

func entry(addr netip.Addr, name string) string {
	return addr.Unmap().String() + " " + strings.TrimSuffix(strings.ToLower(name), ".")
}

// splitEntry takes one line of a hosts file apart. A line that is blank or a comment has no fields.
func splitEntry(line string) (fields []string, addr netip.Addr, ok bool) {
	line, _, _ = strings.Cut(line, "#")
	if fields = strings.Fields(line); len(fields) < 2 {
		return fields, addr, false
	}
	addr, err := netip.ParseAddr(fields[0])
	return fields, addr, err == nil
}

// ParseEntries reads text in the form of a hosts file.
func ParseEntries(text string) (Entries, error) {
	entries, number := Entries{}, 0
	for line := range strings.Lines(text) {
		number++
		fields, addr, ok := splitEntry(line)
		if len(fields) == 0 {
			continue
		} else if !ok {
			return nil, fmt.Errorf(`line %d: %.80q is not "ADDRESS NAME..."`, number, strings.TrimSpace(line))
		}
		for _, name := range fields[1:] {
			entries[entry(addr, name)] = true
		}
	}
	return entries, nil
}

// beyond returns, as "+ ADDRESS NAME..." lines, what a host's file has that is
// neither stock, the host's own, nor among the allowed entries.
func (allowed Entries) beyond(file string, h inventory.Host) (extra []string) {
	for line := range strings.Lines(file) {
		fields, addr, ok := splitEntry(line)
		if ok {
			names := slices.DeleteFunc(fields[1:], func(name string) bool {
				return inventory.IsStock(addr, name) || isOwn(addr, name, h) || allowed[entry(addr, name)]
			})
			if len(names) == 0 {
				continue
			}
			fields = fields[:1+len(names)]
		}
		if len(fields) > 0 {
			extra = append(extra, "+ "+strings.Join(fields, " "))
		}
	}
	return extra
}

// isOwn accepts the host's names at its addresses, and at the loopback addresses that installers use.
func isOwn(addr netip.Addr, name string, h inventory.Host) bool {
	if !slices.Contains([]netip.Addr{h.Address, h.Twin, probe.DebianSelf, netip.AddrFrom4([4]byte{127, 0, 0, 1}), netip.IPv6Loopback()}, addr) {
		return false
	}
	return nameless(h) || sameHost(name, h.Name) ||
		slices.ContainsFunc(h.Aliases, func(alias string) bool { return sameHost(name, alias) })
}
