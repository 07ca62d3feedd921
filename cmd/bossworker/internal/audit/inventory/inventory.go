// Package inventory reads a list of hosts in any of the forms that operators
// keep one: a table, a hosts-style list or Ansible's JSON.
//
// Every field of a Host is validated here, so that it can be put on an ssh
// command line or into a remote script without becoming an option or code.
package inventory

import (
	"bufio"
	"errors"
	"fmt"
	"io"
	"net/netip"
	"slices"
	"strings"

	"github.com/bossworker/bossworker/cmd/bossworker/internal/input"
)

const (
	// maxSize is in bytes. Ansible's JSON may have kilobytes of variables for each host.
	maxSize  = 256 << 20
	maxLines = 10_000_000
	maxHosts = 250_000
)

var errTooMany = fmt.Errorf("there are more than %d hosts; audit them in parts", maxHosts)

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

// Read is ReadText and Parse.
func Read(r io.Reader, source string) ([]Host, error) {
	text, err := ReadText(r, source)
	if err != nil {
		return nil, err
	}
	return Parse(text, source)
}

// Parse takes a whole inventory, which its errors call source. It returns at
// least one host, or an error that names the first bad line. Exact repeats count once.
func Parse(text, source string) ([]Host, error) {
	hosts, err := parse(text, source)
	if err == nil {
		hosts, err = withoutRepeats(hosts)
	}
	if _, ours := errors.AsType[lineError](err); ours {
		return nil, fmt.Errorf("%s: %w", source, err)
	} else if err != nil {
		return nil, err
	}
	if len(hosts) == 0 {
		return nil, fmt.Errorf("%s lists no hosts", source)
	}
	return hosts, nil
}

// ReadText returns the text of a file with every line end as "\n". Code fences,
// which come along with text copied from a wiki, become empty lines.
func ReadText(r io.Reader, source string) (string, error) {
	buffered := bufio.NewReader(r)
	if start, _ := buffered.Peek(4); string(start) == "PK\x03\x04" {
		return "", fmt.Errorf("%s is a workbook or a zip file; save the sheet as CSV", source)
	}
	var (
		// One buffer would be copied as it grew, and take four times the size.
		chunks []string
		chunk  []byte
		size   int
	)
	lines := input.NewLines(buffered, source)
	for line, ok := lines.Next(); ok; line, ok = lines.Next() {
		if !strings.HasPrefix(line, "```") {
			chunk = append(chunk, line...)
		}
		if chunk = append(chunk, '\n'); len(chunk) >= 1<<20 {
			chunks, chunk = append(chunks, string(chunk)), chunk[:0]
		}
		if size += len(line) + 1; size > maxSize || lines.Number() > maxLines {
			return "", fmt.Errorf("%s is larger than %d MiB or %d million lines", source, maxSize>>20, maxLines/1_000_000)
		}
	}
	return strings.Join(append(chunks, string(chunk)), ""), lines.Err()
}

func parse(text, source string) ([]Host, error) {
	if strings.HasPrefix(strings.TrimSpace(text), "{") {
		return parseAnsible(text)
	}
	if t, ok := findTable(withoutComments(text, ""), source); ok {
		return t.hosts()
	}
	hosts, err := parseList(text)
	if err != nil {
		if t, ok := findTable(withoutComments(text, commentedHeader(text)), source); ok {
			return t.hosts()
		}
	}
	return hosts, err
}

// commentedHeader returns a line at the top that looks like a comment, but may be
// the header: "#,name,ip" or "# name,ip,port".
func commentedHeader(text string) string {
	const top = 1000
	number := 0
	for line := range strings.Lines(text) {
		if number++; number > top {
			break
		}
		if isComment(line) {
			if _, isHeader := findTable(line, ""); isHeader {
				return line
			}
		}
	}
	return ""
}

// withoutComments empties the comment lines, except those equal to kept.
func withoutComments(text, kept string) string {
	if !strings.Contains(text, "#") {
		return text
	}
	var rest strings.Builder
	rest.Grow(len(text))
	for line := range strings.Lines(text) {
		if isComment(line) && line != kept {
			line = "\n"
		}
		rest.WriteString(line)
	}
	return rest.String()
}

// isComment is false of a row that begins with a number such as "#12".
func isComment(line string) bool {
	rest, marked := strings.CutPrefix(strings.TrimSpace(line), "#")
	afterDigits := strings.TrimLeft(rest, "0123456789")
	return marked && (afterDigits == rest || strings.IndexAny(afterDigits, ",;\t|") != 0)
}

// lineError is a fault on a line of the inventory.
type lineError struct{ error }

func atLine(line int, err error) error { return lineError{fmt.Errorf("line %d: %w", line, err)} }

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
