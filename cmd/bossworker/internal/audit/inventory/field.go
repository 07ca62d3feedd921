package inventory

import (
	"errors"
	"fmt"
	"net/netip"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"unicode"

	"golang.org/x/net/idna"
)

// plain reports whether s is made of ASCII letters, digits, underscores and the
// given punctuation, and does not begin with that punctuation.
func plain(s, punctuation string) bool {
	for i, c := range []byte(s) {
		word := c == '_' || '0' <= c && c <= '9' || 'a' <= c|0x20 && c|0x20 <= 'z'
		if !word && (i == 0 || strings.IndexByte(punctuation, c) < 0) {
			return false
		}
	}
	return s != ""
}

func parseName(s string) (string, error) {
	if s == "" {
		return "", errors.New("the name is missing")
	}
	if addr, err := parseAddress(s); err == nil {
		return addr.String(), nil
	}
	name := s
	if !plain(name, ".-") {
		// DNS and ssh know an international name by its ASCII form.
		if ascii, err := idna.Lookup.ToASCII(name); err == nil {
			name = ascii
		}
	}
	name = strings.TrimSuffix(name, ".")
	badLabel := func(label string) bool { return label == "" || len(label) > 63 }
	if !plain(name, ".-") || len(name) > maxNameLength || slices.ContainsFunc(strings.Split(name, "."), badLabel) {
		return "", fmt.Errorf("%.80q is not a host name", s)
	}
	return name, nil
}

// parseAddress also takes a prefix length, as PostgreSQL's inet and IPAM exports have.
func parseAddress(s string) (netip.Addr, error) {
	addr, err := netip.ParseAddr(strings.TrimSuffix(strings.TrimPrefix(s, "["), "]"))
	if prefix, notPrefix := netip.ParsePrefix(s); notPrefix == nil {
		// In a network of one or two addresses, the first is a host's.
		if prefix == prefix.Masked() && prefix.Bits() < prefix.Addr().BitLen()-1 {
			return netip.Addr{}, fmt.Errorf("%s is a network; list its hosts with a range, as in 10.0.0.[1-254]", prefix)
		}
		addr, err = prefix.Addr(), nil
	}
	addr = addr.Unmap()
	switch {
	case err != nil && strings.Contains(err.Error(), "leading zero"):
		return netip.Addr{}, fmt.Errorf("the address %.80q has leading zeros, which some programs read as octal; remove them", s)
	case err != nil || addr.Zone() != "" && !plain(addr.Zone(), ".-"):
		return netip.Addr{}, fmt.Errorf("%.80q is not an IP address", s)
	case addr.IsUnspecified() || addr.IsMulticast() || addr == netip.AddrFrom4([4]byte{255, 255, 255, 255}):
		return netip.Addr{}, fmt.Errorf("%s is not the address of one host", addr)
	}
	return addr, nil
}

func isAddress(s string) bool {
	_, err := parseAddress(s)
	return err == nil
}

// parsePort takes 22.0 too, which a column of numbers with gaps becomes in many exports.
func parsePort(s string) (int, error) {
	if s == "" {
		return 0, nil
	}
	f, err := strconv.ParseFloat(strings.Replace(s, ",0", ".0", 1), 64)
	grouped := len(s) > 4 && strings.ContainsAny(s[len(s)-4:][:1], ".,") && !strings.ContainsAny(s, "eE") // 22.000
	if err != nil || grouped || f < 1 || f > 65535 || f != float64(int(f)) {
		return 0, fmt.Errorf("%.80q is not a port", s)
	}
	return int(f), nil
}

// CheckUser refuses a login name that ssh, or a command in its configuration,
// could take for anything else. The empty name is allowed.
func CheckUser(s string) error {
	if s != "" && !plain(s, `.-@\+`) {
		return fmt.Errorf("%.80q is not a user name", s)
	}
	return nil
}

// parseKeyFile takes a path that can stand between double quotes in ssh's
// configuration, where "${NAME}" would read our environment.
func parseKeyFile(path string) (string, error) {
	if path == "" || strings.ContainsAny(path, `"\$`) || strings.ContainsFunc(path, unicode.IsControl) {
		return "", fmt.Errorf("%.80q is not a usable path for a key file", path)
	}
	// Ansible goes by $HOME, and ssh by the password database.
	rest, inHome := strings.CutPrefix(path, "~/")
	if home, err := os.UserHomeDir(); inHome && err == nil {
		return filepath.Join(home, rest), nil
	}
	return path, nil
}

// splitWords reads a cell that lists steps or groups. Braces are a PostgreSQL array's.
func splitWords(s string) []string {
	words := strings.FieldsFunc(s, func(r rune) bool { return unicode.IsSpace(r) || strings.ContainsRune(`,;|+/{}"`, r) })
	if len(words) == 0 {
		return nil
	}
	slices.Sort(words)
	return slices.Compact(words)
}

func parseSkip(s string) []string { return splitWords(strings.ToLower(s)) }

// ParseJump reads ssh's ProxyJump syntax: [user@]host[:port], with commas
// between several. The hop nearest to us comes first.
func ParseJump(s string) ([]Hop, error) {
	if s == "" || strings.EqualFold(s, "none") {
		return nil, nil
	}
	var hops []Hop
	for part := range strings.SplitSeq(s, ",") {
		user, host, port := splitDestination(strings.TrimPrefix(strings.TrimSpace(part), "ssh://"))
		name, badName := parseName(host)
		number, badPort := parsePort(port)
		if errors.Join(badName, badPort, CheckUser(user)) != nil {
			return nil, fmt.Errorf("%.80q is not a jump host; write [user@]host[:port]", s)
		}
		hops = append(hops, Hop{Host: name, Login: Login{User: user, Port: number}})
	}
	return hops, nil
}

// splitDestination takes [user@]host[:port] apart. The host may have ranges, or be an IPv6 address.
func splitDestination(s string) (user, host, port string) {
	host = s
	if at := strings.LastIndexByte(s, '@'); at >= 0 {
		user, host = s[:at], s[at+1:]
	}
	parts := splitOutsideRanges(host, func(r rune) bool { return r == ':' })
	if len(parts) == 2 && parts[0]+":"+parts[1] == host {
		return user, parts[0], parts[1]
	}
	return user, host, ""
}
