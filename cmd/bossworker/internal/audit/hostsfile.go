package audit

import (
	"fmt"
	"net/netip"
	"slices"
	"strings"

	"github.com/bossworker/bossworker/cmd/bossworker/internal/audit/inventory"
)

// Entries is a set of hosts-file entries: each an address and one name.
type Entries map[string]bool

func entry(addr netip.Addr, name string) string {
	return addr.Unmap().String() + " " + strings.TrimSuffix(strings.ToLower(name), ".")
}

// splitEntry takes one line of a hosts file apart. A line that is blank or a comment has no fields.
func splitEntry(line string) (fields []string, addr netip.Addr, ok bool) {
	line, _, _ = strings.Cut(line, "#")
	fields = strings.Fields(line)
	if len(fields) < 2 {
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
	// A login by name alone leaves us without the host's address.
	if h.Address.IsValid() && addr != h.Address && addr != h.Twin && !slices.Contains(h.Resolved, addr) && !isSelf(addr) {
		return false
	}
	return nameless(h) || isAmong(name, h.Names()) || isAmong(name, h.Aliases)
}

// isSelf is true of the loopback addresses that installers give a host's own
// name: Debian uses 127.0.1.1, and cloud-init also 127.0.0.1 and ::1.
func isSelf(addr netip.Addr) bool {
	return addr == netip.AddrFrom4([4]byte{127, 0, 1, 1}) || addr == netip.AddrFrom4([4]byte{127, 0, 0, 1}) || addr == netip.IPv6Loopback()
}

// onlySelf is true of an answer that came from such an entry, which hides what DNS says.
func onlySelf(addrs []netip.Addr) bool {
	return len(addrs) > 0 && !slices.ContainsFunc(addrs, func(addr netip.Addr) bool { return !isSelf(addr) })
}
