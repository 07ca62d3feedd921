package inventory

import (
	"errors"
	"fmt"
	"net/netip"
	"slices"
	"strings"
	"unicode"
)

func splitLoosely(line string) []string {
	return splitOutsideRanges(line, func(r rune) bool { return unicode.IsSpace(r) || strings.ContainsRune(`,;|"`, r) })
}

// parseList reads lines of "ADDRESS NAME [ALIAS...]", of "NAME ADDRESS", or of
// hosts alone. The stock lines of a real hosts file list no host, and are passed over.
func parseList(text string) ([]Host, error) {
	// A text that begins with this many unreadable lines is something else.
	const maxUnreadableAtTop = 20
	var (
		hosts      []Host
		firstFault error
		anyRead    bool
		number     int
	)
	for line := range strings.Lines(text) {
		number++
		line, _, _ = strings.Cut(line, "#")
		line = strings.TrimSpace(line)
		fields := splitLoosely(line)
		if !anyRead && isListHeader(fields) {
			hosts, firstFault = nil, nil // what stood above it was a title
			continue
		}
		entries, fault := listEntries(line, fields, lineName(number))
		anyRead = anyRead || len(entries) > 0
		if fault != nil {
			hosts = append(hosts, flawedHost("", lineName(number), fault))
			if firstFault == nil {
				firstFault = atLine(number, fault)
			}
		}
		for _, e := range entries {
			var err error
			hosts, err = e.appendTo(hosts)
			if err != nil {
				return nil, err
			}
		}
		if len(hosts) > maxHosts {
			return nil, atLine(number, errTooMany)
		}
		if !anyRead && len(hosts) == maxUnreadableAtTop {
			break
		}
	}
	if !anyRead {
		return nil, firstFault
	}
	return hosts, nil
}

// listEntries reads one line of a list.
func listEntries(line string, fields []string, origin string) ([]entry, error) {
	addresses := 0
	for _, field := range fields {
		if looksLikeAddress(field) {
			addresses++
		}
	}
	switch {
	case len(fields) <= 1 || addresses == len(fields) || addresses == 0 && areHostNames(fields):
		return hostsAlone(fields, origin), nil
	case addresses == 0:
		return nil, fmt.Errorf(`%.80q is neither a host, nor "ADDRESS NAME", nor a header with columns such as "name" and "address"`, line)
	case len(fields) == 2 && looksLikeAddress(fields[1]):
		return []entry{{origin: origin, name: fields[0], address: fields[1]}}, nil
	case len(fields) > 2 && (!looksLikeAddress(fields[0]) || strings.ContainsAny(line, ",;|")):
		return nil, errors.New(`more than two columns need a header, such as "name,address,port"`)
	}
	if addr, err := netip.ParseAddr(fields[0]); err == nil && IsStock(addr, fields[1]) {
		return nil, nil
	}
	return []entry{{origin: origin, address: fields[0], name: fields[1], aliases: fields[2:]}}, nil
}

// hostsAlone reads words of the form [user@]host[:port].
func hostsAlone(words []string, origin string) []entry {
	entries := make([]entry, len(words))
	for i, word := range words {
		user, name, port := splitDestination(word)
		entries[i] = entry{origin: origin, user: user, name: name, port: port}
	}
	return entries
}

// areHostNames tells several hosts on a line from a title, or a name and a
// remark: each has a letter, and also a digit, a dot or a range.
func areHostNames(words []string) bool {
	for _, word := range words {
		if !strings.ContainsFunc(word, unicode.IsLetter) || !strings.ContainsAny(word, "0123456789.[") {
			return false
		}
	}
	return true
}

// looksLikeAddress is true of mistyped addresses too, so that a flaw blames the
// right field, and of addresses with ranges or a port.
func looksLikeAddress(s string) bool {
	if isAddress(s) {
		return true
	}
	beforeRange, _, _ := strings.Cut(s, "[")
	return strings.Count(beforeRange, ":") > 1 || strings.Contains(s, ".") && strings.Trim(s, "0123456789./[]:,-") == ""
}

// isListHeader recognises "NAME  IP" above aligned columns, and "Hostname" above
// one column. A word that could well be a host, such as "server", is no heading.
func isListHeader(fields []string) bool {
	const oneColumn = "fqdn hostname hostnames hostnamefqdn dnsname host hosts name names servername servers nodes " +
		"ip ips ipaddress ipaddresses address addresses"
	if len(fields) == 0 || slices.ContainsFunc(fields, looksLikeAddress) {
		return false
	}
	return headingsOf(fields).hasNameAndAddress() || headingsOf([]string{strings.Join(fields, "")}).column(oneColumn) == 0
}

// IsStock reports whether operating systems ship this pair in their hosts file.
func IsStock(addr netip.Addr, name string) bool {
	name = strings.Replace(strings.ToLower(name), "ipv6-", "ip6-", 1) // SUSE's spelling
	switch addr.WithZone("").String() {
	case "127.0.0.1", "::1", "fe80::1":
		return slices.Contains([]string{
			"localhost", "localhost.localdomain", "localhost4", "localhost4.localdomain4",
			"localhost6", "localhost6.localdomain6", "localhost.my.domain", "ip6-localhost", "ip6-loopback",
		}, name)
	case "fe00::":
		return name == "ip6-localnet"
	case "ff00::":
		return name == "ip6-mcastprefix"
	case "ff02::1":
		return name == "ip6-allnodes"
	case "ff02::2":
		return name == "ip6-allrouters"
	case "ff02::3":
		return name == "ip6-allhosts"
	case "255.255.255.255":
		return name == "broadcasthost"
	}
	return false
}
