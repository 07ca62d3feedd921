// Package inventory reads a list of hosts in any of the forms that operators
// keep one: a table, a hosts-style list or Ansible's JSON.
//
// Every field of a Host is validated here, so that it can be put on an ssh
// command line or into a remote script without becoming an option or code.
package inventory

import (
	"errors"
	"fmt"
	"io"
	"net/netip"
	"slices"
	"strings"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

// MaxSize is the largest inventory that Read accepts, in bytes.
const MaxSize = 256 << 20

// Host is one name at one address. A dual-stack machine is two Hosts.
type Host struct {
	Name    string
	Address netip.Addr
	// Twin is the machine's address in the other IP family, if that is listed too.
	Twin netip.Addr
	// Aliases are the further names on its line of a hosts-style list.
	Aliases []string
	// Port, User and Jump are zero where the ssh configuration decides.
	Port int
	User string
	Jump []Hop
	// Skip names the steps, in lower case, that do not apply to this host.
	Skip []string
	// Line is where the inventory lists it.
	Line int
}

// Read parses a whole inventory. It returns at least one host, or an error
// that names the first bad line. Exact repeats count once.
func Read(r io.Reader) ([]Host, error) {
	text, err := ReadText(r)
	if err != nil {
		return nil, err
	}
	hosts, err := parse(text)
	if err != nil {
		return nil, err
	}
	if len(hosts) == 0 {
		return nil, errors.New("no hosts are listed")
	}
	return withoutRepeats(hosts)
}

// ReadText returns the text of a file with every line end as "\n". Code fences,
// which come along with text copied from a wiki, become empty lines.
func ReadText(r io.Reader) (string, error) {
	data, err := io.ReadAll(io.LimitReader(transform.NewReader(r, unicode.BOMOverride(transform.Nop)), MaxSize+1))
	if err != nil {
		return "", err
	}
	if len(data) > MaxSize {
		return "", fmt.Errorf("larger than %d MiB", MaxSize>>20)
	}
	text := strings.NewReplacer("\r\n", "\n", "\r", "\n").Replace(string(data))
	var kept strings.Builder
	kept.Grow(len(text))
	for line := range strings.Lines(text) {
		if strings.HasPrefix(line, "```") {
			line = "\n"
		}
		kept.WriteString(line)
	}
	return kept.String(), nil
}

func parse(text string) ([]Host, error) {
	switch start := strings.TrimSpace(text); {
	case strings.HasPrefix(start, "{"):
		return parseAnsible(text)
	case strings.HasPrefix(start, "PK\x03\x04"):
		return nil, errors.New("this is a workbook or a zip file; save the sheet as CSV")
	}
	if t, ok := findTable(text); ok {
		return t.hosts()
	}
	return parseList(text)
}

func atLine(line int, err error) error { return fmt.Errorf("line %d: %w", line, err) }

// withoutRepeats drops exact repeats, pairs the two addresses of dual-stack
// hosts, and refuses lines that contradict each other.
func withoutRepeats(listed []Host) ([]Host, error) {
	type identity struct {
		name string
		ipv4 bool
	}
	// Hosts behind NAT or different jump hosts may share an address.
	type endpoint struct {
		address netip.Addr
		port    int
		jump    string
	}
	byName := make(map[identity]int, len(listed))
	byEndpoint := make(map[endpoint]int, len(listed))
	hosts := listed[:0]
	for _, h := range listed {
		id := identity{strings.ToLower(h.Name), h.Address.Is4()}
		if i, seen := byName[id]; seen {
			if err := contradiction(hosts[i], h); err != nil {
				return nil, atLine(h.Line, err)
			}
			continue
		}
		end := endpoint{h.Address, h.Port, fmt.Sprint(h.Jump)}
		if i, seen := byEndpoint[end]; seen {
			return nil, atLine(h.Line, fmt.Errorf("%s has the address %s, which line %d gives to %s",
				h.Name, h.Address, hosts[i].Line, hosts[i].Name))
		}
		if i, seen := byName[identity{id.name, !id.ipv4}]; seen {
			hosts[i].Twin, h.Twin = h.Address, hosts[i].Address
		}
		byName[id], byEndpoint[end] = len(hosts), len(hosts)
		hosts = append(hosts, h)
	}
	return hosts, nil
}

func contradiction(first, again Host) error {
	if first.Address != again.Address {
		return fmt.Errorf("%s has the address %s, but %s on line %d", again.Name, again.Address, first.Address, first.Line)
	}
	if first.Port != again.Port || first.User != again.User ||
		!slices.Equal(first.Jump, again.Jump) || !slices.Equal(first.Skip, again.Skip) {
		return fmt.Errorf("%s has another port, user, jump host or steps to skip on line %d", again.Name, first.Line)
	}
	return nil
}
