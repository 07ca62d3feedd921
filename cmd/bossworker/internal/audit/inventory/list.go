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
	return strings.FieldsFunc(line, func(r rune) bool { return unicode.IsSpace(r) || strings.ContainsRune(`,;|"`, r) })
}

// parseList reads lines of "ADDRESS NAME [ALIAS...]" or "NAME ADDRESS". The
// stock lines of a real hosts file list no host, and are passed over.
func parseList(text string) ([]Host, error) {
	var hosts []Host
	number := 0
	for line := range strings.Lines(text) {
		number++
		line, _, _ = strings.Cut(line, "#")
		fields := splitLoosely(line)
		if len(fields) == 0 || len(hosts) == 0 && isListHeader(fields) {
			continue
		}
		if addr, err := netip.ParseAddr(fields[0]); err == nil && len(fields) > 1 && IsStock(addr, fields[1]) {
			continue
		}
		if len(hosts) == 0 && !slices.ContainsFunc(fields, looksLikeAddress) {
			return nil, atLine(number, fmt.Errorf(`%.80q is neither "ADDRESS NAME" nor a header with columns such as "name" and "address"`,
				strings.TrimSpace(line)))
		}
		if len(fields) > 2 && (!looksLikeAddress(fields[0]) || strings.ContainsAny(line, ",;|")) {
			return nil, atLine(number, errors.New(`more than two columns need a header, such as "name,address,port"`))
		}
		h, err := listedHost(fields, number)
		if err != nil {
			return nil, err
		}
		if hosts = append(hosts, h); len(hosts) > maxHosts {
			return nil, atLine(number, errTooMany)
		}
	}
	return hosts, nil
}

func listedHost(fields []string, line int) (Host, error) {
	if len(fields) == 1 {
		fields = append(fields, "")
	}
	r := record{name: fields[0], address: fields[1]}
	if looksLikeAddress(fields[0]) {
		r = record{name: fields[1], address: fields[0]}
	}
	h, err := r.host(line)
	if err != nil {
		return h, err
	}
	for _, field := range fields[2:] {
		alias, err := parseName(field)
		if err != nil {
			return h, atLine(line, err)
		}
		h.Aliases = append(h.Aliases, alias)
	}
	return h, nil
}

// looksLikeAddress is true of mistyped addresses too, so that the error blames the right field.
func looksLikeAddress(s string) bool {
	return isAddress(s) || strings.Count(s, ":") > 1 || strings.Contains(s, ".") && strings.Trim(s, "0123456789./") == ""
}

func isListHeader(fields []string) bool {
	return !slices.ContainsFunc(fields, looksLikeAddress) && headingsOf(fields).complete()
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
