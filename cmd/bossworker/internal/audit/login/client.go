// Package login runs commands on a host, one by one, over a single login
// through the system's ssh, which alone honours all of a user's configuration.
package login

import (
	"cmp"
	"context"
	"slices"
	"strconv"
	"strings"
	"sync"

	"github.com/bossworker/bossworker/cmd/bossworker/internal/audit/inventory"
	"github.com/bossworker/bossworker/cmd/bossworker/internal/text"
)

// JumpHandshakes is how many logins may be under way through one jump host. By
// default sshd begins to drop connections at ten.
const JumpHandshakes = 8

// Settings apply to every login.
type Settings struct {
	// ConfigFile takes the place of the user's and the system's, if set.
	ConfigFile string
	// User is for hosts that have none of their own.
	User string
	// AcceptNewKeys records the keys of unknown hosts. A changed key is always refused.
	AcceptNewKeys bool
}

// Client opens sessions, and keeps their handshakes within JumpHandshakes. It
// remembers what it has read of the ssh configuration. It is safe for concurrent use.
type Client struct {
	settings Settings
	// rerouted holds patterns for the names that the configuration may send elsewhere.
	rerouted []string
	// refusals holds the *Failure of each path of jump hosts that turned us away.
	// Trying it again for every host behind it would get this machine banned.
	refusals sync.Map

	mu    sync.Mutex
	hops  map[inventory.Hop]*hopLookup
	gates map[string]chan struct{}
}

// NewClient fails if ssh is missing or rejects its configuration.
func NewClient(ctx context.Context, s Settings) (*Client, error) {
	c := &Client{settings: s, hops: map[inventory.Hop]*hopLookup{}, gates: map[string]chan struct{}{}}
	var err error
	c.rerouted, err = c.reroutedNames(ctx)
	return c, err
}

// destination ends a command line. Inventory has validated every part.
func (c *Client) destination(hop inventory.Hop) []string {
	var args []string
	if c.settings.ConfigFile != "" {
		args = append(args, "-F", c.settings.ConfigFile)
	}
	if hop.User != "" {
		args = append(args, "-l", hop.User)
	}
	if hop.Port != 0 {
		args = append(args, "-p", strconv.Itoa(hop.Port))
	}
	return append(args, "--", hop.Host)
}

// dial returns the arguments that reach target through the jump hosts, with
// what no configuration may override: nothing is asked, shared or forwarded.
func (c *Client) dial(target inventory.Hop, jumps []inventory.Hop, options ...string) []string {
	strict := "yes"
	if c.settings.AcceptNewKeys {
		strict = "accept-new"
	}
	options = append(options, "BatchMode=yes", "StrictHostKeyChecking="+strict, "UpdateHostKeys=no", "CheckHostIP=no",
		"NoHostAuthenticationForLocalhost=no", "ControlPath=none", "ClearAllForwardings=yes", "ForwardAgent=no",
		"ForwardX11=no", "Tunnel=no", "PermitLocalCommand=no", "RemoteCommand=none", "RequestTTY=no")
	if last := len(jumps) - 1; last >= 0 {
		// ProxyJump would not hand these options to the jump host's ssh. Only at
		// level INFO does that say why it could not go on.
		proxy := "ProxyCommand=ssh -W '[%h]:%p'"
		for _, word := range c.dial(jumps[last], jumps[:last], "LogLevel=INFO") {
			proxy += " " + text.Quote(escapeTokens(word))
		}
		options = append(options, proxy)
	}
	var args []string
	for _, option := range options {
		args = append(args, "-o", option)
	}
	return append(args, c.destination(target)...)
}

// arguments dials the name, so that the user's Host rules apply, but connects to the address.
func (c *Client) arguments(h inventory.Host, r route) []string {
	args := c.dial(r.target, r.jumps, "LogLevel=ERROR", "HostName="+escapeTokens(h.Address.String()), "HostKeyAlias="+r.keyName)
	return append(args, "exec sh")
}

func escapeTokens(s string) string { return strings.ReplaceAll(s, "%", "%%") }

func (c *Client) hopTo(h inventory.Host) inventory.Hop {
	return inventory.Hop{User: cmp.Or(h.User, c.settings.User), Host: h.Name, Port: h.Port}
}

// enter takes a place at each of the named gates, and returns the call that gives them back.
func (c *Client) enter(ctx context.Context, names []string) (leave func(), err error) {
	var held []chan struct{}
	leave = func() {
		for _, gate := range held {
			<-gate
		}
	}
	// One order for all, or two routes could each hold what the other waits for.
	for _, name := range slices.Compact(slices.Sorted(slices.Values(names))) {
		c.mu.Lock()
		gate := c.gates[name]
		if gate == nil {
			gate = make(chan struct{}, JumpHandshakes)
			c.gates[name] = gate
		}
		c.mu.Unlock()
		select {
		case gate <- struct{}{}:
			held = append(held, gate)
		case <-ctx.Done():
			leave()
			return nil, ctx.Err()
		}
	}
	return leave, nil
}
