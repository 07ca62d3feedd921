package inventory

import (
	"fmt"
	"path"
	"regexp"
	"slices"
	"strings"
	"unicode"
)

// Limit returns the hosts that the patterns select, or all if there are none.
// As in Ansible, a host must match one of the plain patterns, all that begin
// with & and none that begins with !. A pattern that matches no group and no
// host is an error: a typing mistake must not pass for a healthy fleet.
func (inv Inventory) Limit(lists []string) ([]Host, error) {
	if len(lists) == 0 {
		return inv.Hosts, nil
	}
	byOperator := map[string][]matcher{}
	for _, pattern := range splitPatterns(lists) {
		operator := ""
		if pattern[0] == '!' || pattern[0] == '&' {
			operator = pattern[:1]
		}
		m, err := newMatcher(pattern[len(operator):])
		if err != nil {
			return nil, fmt.Errorf("--limit %q: %w", pattern, err)
		}
		if !slices.ContainsFunc(inv.ansibleGroups, m) && !slices.ContainsFunc(inv.Hosts, m.matchesHost) {
			return nil, fmt.Errorf("--limit %q matches no group and no host", pattern)
		}
		byOperator[operator] = append(byOperator[operator], m)
	}
	var selected []Host
	for _, h := range inv.Hosts {
		matches := func(m matcher) bool { return m.matchesHost(h) }
		misses := func(m matcher) bool { return !m.matchesHost(h) }
		included := len(byOperator[""]) == 0 || slices.ContainsFunc(byOperator[""], matches)
		if included && !slices.ContainsFunc(byOperator["&"], misses) && !slices.ContainsFunc(byOperator["!"], matches) {
			selected = append(selected, h)
		}
	}
	if len(selected) == 0 || len(byOperator) == 0 {
		return nil, fmt.Errorf("--limit %q leaves no hosts", strings.Join(lists, ","))
	}
	return selected, nil
}

// splitPatterns separates at commas and spaces, and at colons as Ansible does
// where there is no comma.
func splitPatterns(lists []string) []string {
	var patterns []string
	for _, list := range lists {
		colons := !strings.Contains(list, ",") && !isAddress(strings.TrimLeft(list, "!&"))
		patterns = append(patterns, splitOutsideRanges(list, func(r rune) bool { return r == ',' || unicode.IsSpace(r) || colons && r == ':' })...)
	}
	return patterns
}

// matcher tests the name of a host or a group.
type matcher func(name string) bool

func newMatcher(pattern string) (matcher, error) {
	if pattern == "all" {
		pattern = "*"
	}
	if expression, isRegexp := strings.CutPrefix(pattern, "~"); isRegexp {
		compiled, err := regexp.Compile("^(?:" + expression + ")")
		if err != nil {
			return nil, err
		}
		return compiled.MatchString, nil
	}
	expanded, err := expand(strings.ToLower(pattern))
	if err != nil {
		return nil, err
	}
	exact := map[string]bool{}
	var globs []string
	for _, name := range expanded {
		if strings.ContainsAny(name, "*?") {
			globs = append(globs, name)
		} else {
			exact[name] = true
		}
	}
	return func(name string) bool {
		name = strings.ToLower(name)
		return exact[name] || slices.ContainsFunc(globs, func(glob string) bool {
			matched, _ := path.Match(glob, name) // a bad pattern matches nothing, which is reported
			return matched
		})
	}, nil
}

func (m matcher) matchesHost(h Host) bool {
	return m(h.Name) || slices.ContainsFunc(h.Groups, m) || h.Address.IsValid() && m(h.Address.String())
}
