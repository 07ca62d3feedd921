package login

import (
	"cmp"
	"context"
	"fmt"
	"net/netip"
	"slices"
	"strconv"
	"strings"

	"github.com/bossworker/bossworker/cmd/bossworker/internal/audit/inventory"
)

const (
	maxJumps    = 6
	defaultPort = 22
)

// route is the way to a host.
//
// ssh has two ways to connect to another address than that of the name it is
// given. A ProxyCommand changes nothing else, but costs a process. HostName is
// free, but the address then takes the name's place in tokens such as %h, in Match
// rules and in the search for the host's key. HostKeyAlias puts the name back for
// keys and certificates, though only on port 22. So HostName is used where none
// of that matters, which is for most hosts.
type route struct {
	target inventory.Hop
	jumps  []inventory.Hop
	// options are for ssh's -o.
	options []string
	// names are all that ssh may call the host, in lower case. The first is the
	// one under which it would look for the host's key.
	names []string
	// jumpHosts identifies each machine that the handshake passes through.
	jumpHosts []string
}

func (c *Client) route(ctx context.Context, h inventory.Host) (route, error) {
	r := route{target: inventory.Hop{Host: c.nameToDial(h), Login: h.Login}, jumps: h.Jump}
	r.target.Login.User = cmp.Or(h.Login.User, c.settings.User)
	values, port := c.config.defaults, cmp.Or(h.Login.Port, defaultPort)
	special := anyMatches(c.config.special, r.target.Host)
	if special {
		var err error
		values, _, err = c.config.evaluate(ctx, r.target)
		if err != nil {
			return r, err
		}
		port, _ = strconv.Atoi(values["port"])
	}
	if err := c.addJumpHosts(ctx, &r, values); err != nil {
		return r, err
	}
	for _, name := range []string{values["hostkeyalias"], values["hostname"], r.target.Host, h.Name, h.Target} {
		r.addName(name)
	}
	if h.Address.IsValid() {
		r.addName(h.Address.String())
	}

	var alias string
	if values["hostkeyalias"] == "" {
		alias = c.knownHosts.aliasFor(values, r.names, port)
	}
	address := escapeTokens(h.Address.String())
	switch {
	case len(r.jumps) > 0 && !h.Address.IsValid():
		r.setProxy(c.throughJumpHosts(r.jumps, "%h"), values)
	case len(r.jumps) > 0:
		r.setProxy(c.throughJumpHosts(r.jumps, address), values)
	case !h.Address.IsValid() || cmp.Or(values["hostname"], r.target.Host) == h.Address.String():
		// ssh finds the host by itself.
	case values["proxycommand"] != "":
		r.setProxy(strings.NewReplacer("%%", "%%", "%h", address).Replace(values["proxycommand"]), values)
	case needsConnector(special, port, h.Login, values):
		endpoint := netip.AddrPortFrom(h.Address, uint16(port)).String()
		r.setProxy(proxyWords(append(slices.Clone(c.settings.Connector), endpoint)), values)
		r.options = append(r.options, "ProxyUseFdpass=yes")
	default:
		r.options = append(r.options, "HostName="+address)
		alias = cmp.Or(alias, values["hostkeyalias"], keyName(r.names[0], port))
	}
	if alias != "" {
		r.options = append(r.options, "HostKeyAlias="+alias)
	}
	return r, nil
}

// nameToDial is what the user's own tools give to ssh, and so what the Host rules
// are written for. Ansible gives it ansible_host. If that is an address, the name
// serves better, unless only the address has a rule.
func (c *Client) nameToDial(h inventory.Host) string {
	if h.Target == "" {
		return h.Name
	}
	if h.Target == h.DNSName() || anyMatches(c.config.named, h.Target) && !anyMatches(c.config.named, h.Name) {
		return h.Target
	}
	return h.Name
}

// needsConnector reports whether HostName could change the outcome of a direct login.
func needsConnector(special bool, port int, login inventory.Login, values evaluated) bool {
	if values["bindaddress"] != "" || values["bindinterface"] != "" {
		return false // only ssh's own socket follows these
	}
	return special || port != defaultPort || strings.Contains(strings.Join(login.KeyFiles, ""), "%")
}

func (r *route) setProxy(command string, values evaluated) {
	r.options = append(r.options, "ProxyCommand="+command)
	if values["canonicalizehostname"] == "true" && values["proxyjump"]+values["proxycommand"] == "" {
		r.options = append(r.options, "CanonicalizeHostname=always") // or our proxy would turn it off
	}
}

func (r *route) addName(name string) {
	name = strings.ToLower(name)
	if name != "" && !slices.Contains(r.names, name) {
		r.names = append(r.names, name)
	}
}

// isHost reports whether a name in one of ssh's messages, perhaps as [NAME]:PORT, is the host's.
func (r *route) isHost(name string) bool {
	if bracketed, _, hasPort := strings.Cut(name, "]:"); hasPort {
		name = strings.TrimPrefix(bracketed, "[")
	}
	return slices.Contains(r.names, strings.ToLower(name))
}

// addJumpHosts follows the configuration from the host's values towards us: the
// nearest jump host may have jump hosts of its own.
func (c *Client) addJumpHosts(ctx context.Context, r *route, values evaluated) error {
	for unseen := r.jumps; len(r.jumps) <= maxJumps; {
		var err error
		for _, hop := range slices.Backward(unseen) {
			values, err = c.config.evaluateJumpHost(ctx, hop)
			if err != nil {
				return err
			}
			r.jumpHosts = append(r.jumpHosts, values["hostname"]+" "+values["port"])
		}
		unseen, err = inventory.ParseJump(values["proxyjump"])
		if err != nil {
			return fmt.Errorf("ProxyJump: %w", err)
		}
		if len(unseen) == 0 {
			if proxy := values["proxycommand"]; proxy != "" {
				r.jumpHosts = append(r.jumpHosts, proxy)
			}
			return nil
		}
		r.jumps = slices.Concat(unseen, r.jumps)
	}
	return fmt.Errorf("the way leads through more than %d jump hosts", maxJumps)
}
