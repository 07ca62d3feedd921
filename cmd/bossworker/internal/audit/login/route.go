package login

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path"
	"slices"
	"strconv"
	"strings"
	"sync"
	"unicode"

	"github.com/bossworker/bossworker/client"
	"github.com/bossworker/bossworker/cmd/bossworker/internal/audit/inventory"
)

const maxJumps = 6

// route is the way to a host.
type route struct {
	target inventory.Hop
	jumps  []inventory.Hop
	// keyName is what known_hosts calls the host after a plain "ssh NAME".
	keyName string
	// gates names each machine that the handshake passes through.
	gates []string
}

// configured is what "ssh -G" says of a destination, by lower-case keyword.
type configured map[string]string

func (c *Client) route(ctx context.Context, h inventory.Host) (route, error) {
	r := route{target: c.hopTo(h), jumps: h.Jump}
	var conf configured
	if slices.ContainsFunc(c.rerouted, func(pattern string) bool { return matches(pattern, h.Name) }) {
		var err error
		if conf, _, err = c.ask(ctx, r.target); err != nil {
			return r, err
		}
		// Setting HostName hides the host from "Match host" rules, so keep what they gave.
		r.target.User = conf["user"]
		r.target.Port, _ = strconv.Atoi(conf["port"])
	}
	r.keyName = cmp.Or(conf["hostname"], h.Name)
	if r.target.Port != 0 && r.target.Port != 22 {
		r.keyName = fmt.Sprintf("[%s]:%d", r.keyName, r.target.Port)
	}
	r.keyName = strings.ToLower(cmp.Or(conf["hostkeyalias"], r.keyName))

	// The nearest jump host may have jump hosts of its own.
	for unseen := h.Jump; ; {
		for _, hop := range slices.Backward(unseen) {
			var err error
			if conf, err = c.askOnce(ctx, hop); err != nil {
				return r, err
			}
			r.gates = append(r.gates, conf["hostname"]+" "+conf["port"])
		}
		var err error
		if unseen, err = inventory.ParseJump(conf["proxyjump"]); err != nil {
			return r, fmt.Errorf("ProxyJump: %w", err)
		}
		if len(unseen) == 0 {
			break
		}
		if r.jumps = slices.Concat(unseen, r.jumps); len(r.jumps) > maxJumps {
			return r, fmt.Errorf("ProxyJump leads through more than %d hosts", maxJumps)
		}
	}
	if proxy := conf["proxycommand"]; proxy != "" {
		r.gates = append(r.gates, proxy)
	}
	if len(r.jumps) > maxJumps {
		return r, fmt.Errorf("more than %d jump hosts", maxJumps)
	}
	return r, nil
}

func matches(pattern, name string) bool {
	ok, err := path.Match(pattern, strings.ToLower(name))
	return ok || err != nil
}

// ask has ssh evaluate its configuration, without connecting. It also returns ssh's stderr.
func (c *Client) ask(ctx context.Context, hop inventory.Hop, flags ...string) (configured, string, error) {
	cmd := client.Command(ctx, "ssh", slices.Concat([]string{"-G"}, flags, c.destination(hop))...)
	var stderr bytes.Buffer
	cmd.Stderr = &stderr
	out, err := cmd.Output()
	if _, rejected := errors.AsType[*exec.ExitError](err); rejected {
		said := slices.DeleteFunc(lines(stderr.String()), func(line string) bool {
			return strings.HasPrefix(line, "debug") || strings.HasPrefix(line, "OpenSSH_")
		})
		return nil, "", fmt.Errorf("ssh rejects its configuration: %s", cmp.Or(append(said, err.Error())...))
	} else if err != nil {
		return nil, "", fmt.Errorf("cannot run ssh: %w", err)
	}
	conf := configured{}
	for _, line := range lines(string(out)) {
		keyword, value, _ := strings.Cut(line, " ")
		conf[keyword] = value
	}
	return conf, stderr.String(), nil
}

type hopLookup struct {
	sync.Mutex
	conf configured
}

// askOnce remembers only a success: a failure may be the end of one caller's ctx.
func (c *Client) askOnce(ctx context.Context, hop inventory.Hop) (conf configured, err error) {
	c.mu.Lock()
	lookup := cmp.Or(c.hops[hop], &hopLookup{})
	c.hops[hop] = lookup
	c.mu.Unlock()
	lookup.Lock()
	defer lookup.Unlock()
	if lookup.conf == nil {
		lookup.conf, _, err = c.ask(ctx, hop)
	}
	return lookup.conf, err
}

// reroutedNames finds the names whose port, key name or jump host the
// configuration might set. Only these cost a second ssh process to find out, so
// the patterns may match too much, but never too little.
func (c *Client) reroutedNames(ctx context.Context) ([]string, error) {
	// An address, which ssh never looks up, whatever CanonicalizeHostname says.
	_, log, err := c.ask(ctx, inventory.Hop{Host: "127.0.0.1"}, "-v")
	if err != nil {
		return nil, err
	}
	var patterns []string
	for _, line := range lines(log) {
		if _, file, ok := strings.Cut(line, "Reading configuration data "); ok {
			text, err := os.ReadFile(file)
			if err != nil {
				text = []byte("HostName unknown")
			}
			patterns = append(patterns, reroutedIn(string(text))...)
		}
	}
	return patterns, nil
}

func reroutedIn(config string) (patterns []string) {
	block := []string{"*"}
	for _, line := range lines(strings.ToLower(config)) {
		words := strings.FieldsFunc(line, func(r rune) bool { return unicode.IsSpace(r) || strings.ContainsRune(`="'`, r) })
		if len(words) == 0 {
			continue
		}
		switch words[0] {
		case "host":
			block = words[1:]
		case "match":
			block = []string{"*"}
		case "hostname", "port", "hostkeyalias", "proxyjump", "proxycommand", "canonicalizehostname":
			patterns, block = append(patterns, block...), nil
		}
	}
	return patterns
}

// lines returns the lines of s that are not blank, trimmed.
func lines(s string) (kept []string) {
	for line := range strings.Lines(s) {
		if line = strings.TrimSpace(line); line != "" {
			kept = append(kept, line)
		}
	}
	return kept
}
