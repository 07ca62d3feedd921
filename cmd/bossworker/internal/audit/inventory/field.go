package inventory

import (
	"errors"
	"fmt"
	"net"
	"net/netip"
	"slices"
	"strconv"
	"strings"
	"unicode"

	"golang.org/x/net/idna"
)

// record is a host as the inventory spells it.
type record struct {
	name, address, port, user, jump, skip string
}

func (r record) host(line int) (Host, error) {
	name, err := parseName(r.name)
	if err != nil {
		return Host{}, atLine(line, err)
	}
	h := Host{Name: name, User: r.user, Line: line, Skip: parseSkip(r.skip)}
	var bad [4]error
	h.Address, bad[0] = parseAddress(r.address)
	h.Port, bad[1] = parsePort(r.port)
	h.Jump, bad[2] = ParseJump(r.jump)
	bad[3] = CheckUser(r.user)
	for _, err := range bad {
		if err != nil {
			return Host{}, atLine(line, fmt.Errorf("%s: %w", name, err))
		}
	}
	return h, nil
}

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
	if !plain(name, ".-") || len(name) > 253 || slices.ContainsFunc(strings.Split(name, "."), badLabel) {
		return "", fmt.Errorf("%.80q is not a host name", s)
	}
	return name, nil
}

// parseAddress also takes a prefix length, as PostgreSQL's inet and IPAM exports have.
func parseAddress(s string) (netip.Addr, error) {
	if s == "" {
		return netip.Addr{}, errors.New("the address is missing")
	}
	addr, err := netip.ParseAddr(strings.TrimSuffix(strings.TrimPrefix(s, "["), "]"))
	if prefix, notPrefix := netip.ParsePrefix(s); notPrefix == nil {
		addr, err = prefix.Addr(), nil
	}
	addr = addr.Unmap()
	switch {
	case err != nil && strings.Contains(err.Error(), "leading zero"):
		return addr, fmt.Errorf("the address %.80q has leading zeros, which some programs read as octal; remove them", s)
	case err != nil || addr.Zone() != "" && !plain(addr.Zone(), ".-"):
		return addr, fmt.Errorf("%.80q is not an IP address", s)
	case addr.IsUnspecified() || addr.IsMulticast() || addr == netip.AddrFrom4([4]byte{255, 255, 255, 255}):
		return addr, fmt.Errorf("%s is not the address of one host", addr)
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

func parseSkip(s string) []string {
	steps := strings.FieldsFunc(strings.ToLower(s), func(r rune) bool {
		return unicode.IsSpace(r) || strings.ContainsRune(`,;|+/{}"`, r) // braces: a PostgreSQL array
	})
	if len(steps) == 0 {
		return nil
	}
	slices.Sort(steps)
	return slices.Compact(steps)
}

// Hop is a jump host. User and Port are zero where the ssh configuration decides.
type Hop struct {
	User, Host string
	Port       int
}

// ParseJump reads ssh's ProxyJump syntax: [user@]host[:port], with commas
// between several. The hop nearest to us comes first.
func ParseJump(s string) ([]Hop, error) {
	if s == "" || strings.EqualFold(s, "none") {
		return nil, nil
	}
	var hops []Hop
	for part := range strings.SplitSeq(s, ",") {
		var hop Hop
		host := strings.TrimPrefix(strings.TrimSpace(part), "ssh://")
		if at := strings.LastIndexByte(host, '@'); at >= 0 {
			hop.User, host = host[:at], host[at+1:]
		}
		var badPort, badName error
		if name, port, err := net.SplitHostPort(host); err == nil {
			host = name
			hop.Port, badPort = parsePort(port)
		}
		hop.Host, badName = parseName(host)
		if errors.Join(badPort, badName, CheckUser(hop.User)) != nil {
			return nil, fmt.Errorf("%.80q is not a jump host; write [user@]host[:port]", s)
		}
		hops = append(hops, hop)
	}
	return hops, nil
}
