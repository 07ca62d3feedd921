package inventory

import (
	"errors"
	"fmt"

	"github.com/bossworker/bossworker/cmd/bossworker/internal/text"
)

// entry is a row of a table or a list, as the inventory spells it. Its name and
// address may have ranges.
type entry struct {
	origin                                        string
	name, address, port, user, jump, skip, groups string
	aliases                                       []string
}

// appendTo adds the entry's hosts. The only error is that there are too many.
func (e entry) appendTo(hosts []Host) ([]Host, error) {
	names, addresses, err := e.expand()
	if errors.Is(err, errTooMany) || len(hosts)+max(len(names), 1) > maxHosts {
		return nil, lineError{fmt.Errorf("%s: %w", e.origin, errTooMany)}
	}
	if err != nil {
		h := flawedHost(e.name, e.origin, err)
		h.Groups = splitWords(e.groups)
		return append(hosts, h), nil
	}
	for i, name := range names {
		hosts = append(hosts, e.host(name, addresses[i]))
	}
	return hosts, nil
}

// expand returns an address for each name. They are empty if the entry has none.
func (e entry) expand() (names, addresses []string, err error) {
	names, err = expand(e.name)
	if err != nil {
		return nil, nil, err
	}
	if e.address == "" {
		return names, make([]string, len(names)), nil
	}
	addresses, err = expand(e.address)
	if err == nil && len(addresses) != len(names) {
		err = fmt.Errorf("the names count %d, and the addresses %d", len(names), len(addresses))
	}
	return names, addresses, err
}

func (e entry) host(name, address string) Host {
	h := newHost(name, e.origin)
	h.Skip, h.Groups = parseSkip(e.skip), splitWords(e.groups)
	if address != "" {
		h.setAddress(e.origin, address)
	}
	h.addFlaw(e.origin, h.Login.setPort(e.port))
	h.addFlaw(e.origin, h.Login.setUser(e.user))
	var err error
	h.Jump, err = ParseJump(e.jump)
	h.addFlaw(e.origin, err)
	for _, written := range e.aliases {
		alias, err := parseName(written)
		if err != nil {
			h.addFlaw(e.origin, err)
			break
		}
		h.Aliases = append(h.Aliases, alias)
	}
	return h
}

// newHost gives a host whose name is an address that address too.
func newHost(name, origin string) Host {
	if looksLikeAddress(name) {
		address, err := parseAddress(name)
		if err != nil {
			return flawedHost(name, origin, err)
		}
		return Host{Name: address.String(), Address: address, Origin: origin}
	}
	valid, err := parseName(name)
	if err != nil {
		return flawedHost(name, origin, err)
	}
	return Host{Name: valid, Origin: origin}
}

// flawedHost stands in the results for an entry that names no usable host.
func flawedHost(written, origin string, flaw error) Host {
	h := Host{Name: text.Line(text.Clip(written, 80)), Origin: origin}
	if written == "" {
		h.Name = "(" + origin + ")"
	}
	h.addFlaw(origin, flaw)
	return h
}

func (h *Host) setAddress(origin, written string) {
	var err error
	h.Address, err = parseAddress(written)
	h.addFlaw(origin, err)
}

// setPort keeps an earlier value, as ssh does with its options. So does setUser.
func (l *Login) setPort(written string) error {
	port, err := parsePort(written)
	if l.Port == 0 {
		l.Port = port
	}
	return err
}

func (l *Login) setUser(user string) error {
	err := CheckUser(user)
	if err == nil && l.User == "" {
		l.User = user
	}
	return err
}

func (l *Login) addKeyFile(written string) error {
	path, err := parseKeyFile(written)
	if err == nil {
		l.KeyFiles = append(l.KeyFiles, path)
	}
	return err
}
