// Package inventory reads a list of hosts in any of the forms that operators
// keep one: a table, a list of names or addresses, or an Ansible inventory.
//
// Every field of a Host is validated here, so that it can be put on an ssh
// command line or into a remote script without becoming an option or code. A
// value that fails validation is left out, and becomes a Flaw of its host.
package inventory

import (
	"errors"
	"fmt"
	"net/netip"
	"strings"
)

const maxHosts = 250_000

var errTooMany = fmt.Errorf("there are more than %d hosts; audit them in parts", maxHosts)

// errNeedsAnsible means that a text is an inventory that only Ansible can read.
var errNeedsAnsible = errors.New("an inventory in one of Ansible's own formats")

// Inventory is the hosts in their listed order, or Ansible's in order of name.
type Inventory struct {
	Hosts []Host
	// Warnings is what Ansible said while it read the inventory, if anything.
	Warnings string
	// ansibleGroups names all of Ansible's groups, including those without hosts.
	ansibleGroups []string
}

// Host is one name at one address. A dual-stack machine is two Hosts.
type Host struct {
	// Name is a valid host name or address, unless the host has a flaw that says
	// otherwise. It is then only safe to show.
	Name string
	// Target is the name or address that Ansible connects to, if that is not Name.
	Target string
	// Address is not valid if the inventory gives none.
	Address netip.Addr
	// Resolved is set if DNS supplied Address, to all of the name's addresses.
	Resolved []netip.Addr
	// Twin is the machine's address in the other IP family, if that is listed too.
	Twin netip.Addr
	// Aliases are the further names on its line of a hosts-style list.
	Aliases []string
	Login   Login
	Jump    []Hop
	// SSHConfig is the file that Ansible gives to ssh -F. It is never passed on,
	// since such a file can run commands.
	SSHConfig string
	// Skip names the steps, in lower case, that do not apply to this host.
	Skip   []string
	Groups []string
	// Origin is the line, argument or variable that gives the host its address.
	Origin string
	Flaws  []Flaw
}

// Login is how to log in to a machine. The ssh configuration decides what is zero.
type Login struct {
	User     string
	Port     int
	KeyFiles []string
	// IdentitiesOnly keeps ssh from offering the other keys of an agent.
	IdentitiesOnly bool
}

// Hop is a machine to log in to: a jump host, or the host itself.
type Hop struct {
	Host  string
	Login Login
}

// Flaw is something wrong with a host's entry.
type Flaw struct {
	// Text begins with the line or the variable.
	Text string
	// LoginOnly marks a connection setting, which matters only if there is a login.
	LoginOnly bool
}

// DNSName is the name that the host should have in DNS, or "" if it is known
// only by its address.
func (h Host) DNSName() string {
	names := h.Names()
	if len(names) == 0 {
		return ""
	}
	return names[len(names)-1]
}

// Names are all that the inventory calls the host, apart from addresses and aliases.
func (h Host) Names() []string {
	var names []string
	for _, name := range []string{h.Name, h.Target} {
		if name != "" && !isAddress(name) {
			names = append(names, name)
		}
	}
	return names
}

// addFlaw records err, unless it is nil.
func (h *Host) addFlaw(origin string, err error) {
	if err != nil {
		h.Flaws = append(h.Flaws, Flaw{Text: origin + ": " + err.Error()})
	}
}

// addLoginFlaw is addFlaw for a connection setting.
func (h *Host) addLoginFlaw(origin string, err error) {
	if err != nil {
		h.Flaws = append(h.Flaws, Flaw{Text: origin + ": " + err.Error(), LoginOnly: true})
	}
}

// parse recognises the form of a whole inventory, and reads it.
func parse(text, source string) (Inventory, error) {
	if strings.HasPrefix(strings.TrimSpace(text), "{") {
		return parseAnsibleJSON(text)
	}
	hosts, err := parseTableOrList(text, source)
	return Inventory{Hosts: hosts}, err
}

func parseTableOrList(text, source string) ([]Host, error) {
	uncommented := withoutComments(text, "")
	if t, found := findTable(uncommented, source, headings.hasNameAndAddress); found {
		return t.hosts()
	}
	if looksLikeAnsible(text) {
		return nil, errNeedsAnsible
	}
	if t, found := findTable(uncommented, source, headings.hasNameOrAddress); found {
		return t.hosts()
	}
	hosts, listErr := parseList(text)
	if listErr == nil && !anyFlawed(hosts) {
		return hosts, nil
	}
	if t, found := findTable(withoutComments(text, commentedHeader(text)), source, headings.hasNameAndAddress); found {
		return t.hosts()
	}
	return hosts, listErr
}

func anyFlawed(hosts []Host) bool {
	for _, h := range hosts {
		if len(h.Flaws) > 0 {
			return true
		}
	}
	return false
}

func lineName(number int) string { return fmt.Sprint("line ", number) }

// lineError is a fault that makes a whole inventory unreadable. Unlike the
// errors of package input, it does not name the file yet.
type lineError struct{ error }

func atLine(line int, err error) error { return lineError{fmt.Errorf("line %d: %w", line, err)} }
