// Package login runs commands on a host, one by one, over a single login
// through the system's ssh, which alone honours all of a user's configuration.
//
// ssh is given the host's name, as a user would give it, but must connect to the
// inventory's address. See route for how the two are kept apart.
package login

import (
	"context"
	"strconv"
	"strings"
	"sync"

	"github.com/bossworker/bossworker/cmd/bossworker/internal/audit/inventory"
	"github.com/bossworker/bossworker/cmd/bossworker/internal/text"
)

// Settings apply to every login.
type Settings struct {
	// ConfigFile takes the place of the user's and the system's, if set.
	ConfigFile string
	// User is for hosts that have none of their own.
	User string
	// AcceptNewKeys records the keys of unknown hosts. A changed key is always refused.
	AcceptNewKeys bool
	// Connector is a command that calls Connect with its last argument.
	Connector []string
}

// Client opens sessions, and keeps their handshakes within JumpHandshakes. It
// remembers what it has read of the ssh configuration. It is safe for concurrent use.
type Client struct {
	settings   Settings
	config     *config
	knownHosts knownHosts
	handshakes handshakeLimiter
	// refusals holds the *Failure of each path of jump hosts that turned us away.
	// Trying it again for every host behind it would get this machine banned.
	refusals sync.Map
}

// NewClient fails if ssh is missing or rejects its configuration.
func NewClient(ctx context.Context, s Settings) (*Client, error) {
	config, err := readConfig(ctx, s.ConfigFile)
	return &Client{settings: s, config: config}, err
}

// destination ends a command line. Package inventory has validated every part.
func destination(configFile string, hop inventory.Hop) []string {
	var args []string
	if configFile != "" {
		args = append(args, "-F", configFile)
	}
	if hop.Login.User != "" {
		args = append(args, "-l", hop.Login.User)
	}
	if hop.Login.Port != 0 {
		args = append(args, "-p", strconv.Itoa(hop.Login.Port))
	}
	for _, path := range hop.Login.KeyFiles {
		args = append(args, "-o", `IdentityFile="`+path+`"`) // unlike -i, this expands %h
	}
	if hop.Login.IdentitiesOnly {
		args = append(args, "-o", "IdentitiesOnly=yes")
	}
	return append(args, "--", hop.Host)
}

// loginArguments adds to the options what no configuration may override: nothing
// is asked, shared or forwarded.
func (c *Client) loginArguments(target inventory.Hop, options ...string) []string {
	strict := "yes"
	if c.settings.AcceptNewKeys {
		strict = "accept-new"
	}
	options = append(options, "BatchMode=yes", "StrictHostKeyChecking="+strict, "UpdateHostKeys=no", "CheckHostIP=no",
		"NoHostAuthenticationForLocalhost=no", "ControlPath=none", "ClearAllForwardings=yes", "ForwardAgent=no",
		"ForwardX11=no", "Tunnel=no", "PermitLocalCommand=no", "RemoteCommand=none", "RequestTTY=no")
	var args []string
	for _, option := range options {
		args = append(args, "-o", option)
	}
	return append(args, destination(c.settings.ConfigFile, target)...)
}

// throughJumpHosts is a ProxyCommand that leads to host, which may be ssh's token
// %h. ProxyJump would not hand our options to the jump host's ssh.
func (c *Client) throughJumpHosts(jumps []inventory.Hop, host string) string {
	last := len(jumps) - 1
	options := []string{"LogLevel=INFO"} // only at that level does ssh say why it could not go on
	if last > 0 {
		options = append(options, "ProxyCommand="+c.throughJumpHosts(jumps[:last], "%h"))
	}
	return "ssh -W '[" + host + "]:%p' " + proxyWords(c.loginArguments(jumps[last], options...))
}

// proxyWords quotes words for a ProxyCommand, which passes through ssh and then a shell.
func proxyWords(words []string) string {
	quoted := make([]string, len(words))
	for i, word := range words {
		quoted[i] = text.Quote(escapeTokens(word))
	}
	return strings.Join(quoted, " ")
}

func escapeTokens(s string) string { return strings.ReplaceAll(s, "%", "%%") }

// arguments is the whole command line for a login.
func (c *Client) arguments(r route) []string {
	options := append([]string{"LogLevel=ERROR"}, r.options...)
	return append(c.loginArguments(r.target, options...), "exec sh")
}
