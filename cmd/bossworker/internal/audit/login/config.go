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
	"strings"
	"sync"
	"unicode"

	"github.com/bossworker/bossworker/client"
	"github.com/bossworker/bossworker/cmd/bossworker/internal/audit/inventory"
)

// evaluated is what "ssh -G" says of a destination, by lower-case keyword.
type evaluated map[string]string

// config is what we know of the ssh configuration. Only ssh evaluates it. We scan
// its files just to learn for which hosts that second process is needed.
type config struct {
	file string
	// defaults holds for the hosts that special does not match.
	defaults evaluated
	// special has patterns for the names whose route or files the configuration
	// might set. They may match too much, but never too little.
	special []string
	// named has the patterns of all Host lines, other than "*".
	named []string
	// jumpHosts holds a *jumpHostEntry for each jump host, by its printed Hop.
	jumpHosts sync.Map
}

type jumpHostEntry struct {
	mu     sync.Mutex
	values evaluated
}

func readConfig(ctx context.Context, file string) (*config, error) {
	c := &config{file: file}
	// An address, which ssh never looks up, whatever CanonicalizeHostname says.
	// It is reserved for documentation, so no Host line is about it.
	values, log, err := c.evaluate(ctx, inventory.Hop{Host: "2001:db8::"}, "-v")
	if err != nil {
		return nil, err
	}
	c.defaults = evaluated{}
	for _, keyword := range knownHostsKeywords {
		c.defaults[keyword] = values[keyword]
	}
	for _, line := range lines(log) {
		_, name, found := strings.Cut(line, "Reading configuration data ")
		if !found {
			continue
		}
		text, err := os.ReadFile(name)
		if err != nil {
			c.special = append(c.special, "*")
		}
		c.scan(string(text))
	}
	return c, nil
}

func (c *config) scan(text string) {
	routeKeywords := append([]string{"hostname", "port", "hostkeyalias", "proxyjump", "proxycommand", "canonicalizehostname"}, knownHostsKeywords...)
	block := []string{"*"}
	for _, line := range lines(strings.ToLower(text)) {
		words := strings.FieldsFunc(line, func(r rune) bool { return unicode.IsSpace(r) || strings.ContainsRune(`="'`, r) })
		switch {
		case len(words) == 0 || words[0][0] == '#' || words[0] == "controlpath":
		case words[0] == "host":
			block = words[1:]
			c.named = append(c.named, slices.DeleteFunc(slices.Clone(block), func(p string) bool { return p == "*" })...)
		case words[0] == "match":
			block = []string{"*"}
			if slices.Contains(words, "host") || slices.Contains(words, "exec") {
				c.special = append(c.special, "*")
			}
		case slices.Contains(routeKeywords, words[0]) || strings.Contains(line, "%"): // a token such as %h
			c.special = append(c.special, block...)
			block = nil
		}
	}
}

// anyMatches is true of a pattern that we cannot read, since ssh might.
func anyMatches(patterns []string, name string) bool {
	name = strings.ToLower(name)
	return slices.ContainsFunc(patterns, func(pattern string) bool {
		matched, err := path.Match(pattern, name)
		return matched || err != nil
	})
}

// evaluate runs "ssh -G", which does not connect. It also returns ssh's stderr.
func (c *config) evaluate(ctx context.Context, hop inventory.Hop, flags ...string) (evaluated, string, error) {
	cmd := client.Command(ctx, "ssh", slices.Concat([]string{"-G"}, flags, destination(c.file, hop))...)
	var stderr bytes.Buffer
	cmd.Stderr = &stderr
	out, err := cmd.Output()
	if _, rejected := errors.AsType[*exec.ExitError](err); rejected {
		said := slices.DeleteFunc(lines(stderr.String()), func(line string) bool {
			return strings.HasPrefix(line, "debug") || strings.HasPrefix(line, "OpenSSH_")
		})
		return nil, "", fmt.Errorf("ssh rejects its configuration: %s", cmp.Or(append(said, err.Error())...))
	}
	if err != nil {
		return nil, "", fmt.Errorf("cannot run ssh: %w", err)
	}
	values := evaluated{}
	for _, line := range lines(string(out)) {
		keyword, value, _ := strings.Cut(line, " ")
		values[keyword] = value
	}
	return values, stderr.String(), nil
}

// evaluateJumpHost remembers only a success: a failure may be the end of one caller's ctx.
func (c *config) evaluateJumpHost(ctx context.Context, hop inventory.Hop) (values evaluated, err error) {
	stored, _ := c.jumpHosts.LoadOrStore(fmt.Sprint(hop), &jumpHostEntry{})
	entry := stored.(*jumpHostEntry)
	entry.mu.Lock()
	defer entry.mu.Unlock()
	if entry.values == nil {
		entry.values, _, err = c.evaluate(ctx, hop)
	}
	return entry.values, err
}

// lines returns the lines of s that are not blank, trimmed.
func lines(s string) (kept []string) {
	for line := range strings.Lines(s) {
		if trimmed := strings.TrimSpace(line); trimmed != "" {
			kept = append(kept, trimmed)
		}
	}
	return kept
}
